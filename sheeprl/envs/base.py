"""The interface between the trainer and its envs."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sheeprl.envs.codec import Codec
from sheeprl.envs.rows import Arrays

log = logging.getLogger(__name__)


class FinishedEpisode(NamedTuple):
    env: int  # its index on this rank
    total_reward: float
    length: int
    info: Mapping[str, float] = {}


class Envs:
    """A rank's `env.num_envs` envs, which advance together one tick at a time.

    This base class has none, and serves a run that learns offline. `EnvPool` and `VectorEnvs` do the stepping.
    """

    row: Arrays | None = None  # the newest of each env, to act on; None if every env is about to reset
    fatal: BaseException | None = None  # set once an env is beyond repair, so that the run saves and stops

    def __init__(self, codec: Codec) -> None:
        self.codec = codec  # with the dtypes and the normalizers that the first env has shown so far

    def step(self, actions: np.ndarray, policy_step: int) -> tuple[list[Arrays], list[FinishedEpisode]]:
        """Return the ticks to store, usually one, and the episodes that ended. `policy_step` is for messages."""
        return [], []

    def step_ahead(self, actions: np.ndarray) -> None:
        """Let the envs that have their own process start on the actions that the next `step` will be given."""

    @property
    def in_own_processes(self) -> bool:
        return False

    def record_videos(self, folder: Path) -> None:
        log.warning("No video is recorded of training episodes, as the run has a vector env or none.")

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Bring the envs back to where they were, as far as that is possible."""

    def close(self, grace_seconds: float = 5.0) -> None:
        """Wait this long for workers to exit, and then kill them."""
