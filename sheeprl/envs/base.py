"""The interface between the trainer and its envs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from sheeprl.envs.codec import Codec
from sheeprl.envs.rows import Arrays


class FinishedEpisode(NamedTuple):
    env: int  # its index on this rank
    total_reward: float
    length: int
    info: Mapping[str, float] = {}


class Envs(Protocol):
    """A rank's `env.num_envs` envs, advanced together a tick at a time."""

    codec: Codec  # with the dtypes and the normalizers that the first env has shown so far
    row: Arrays | None  # the newest of each env, to act on; None if every env is about to reset

    @property
    def fatal(self) -> BaseException | None:
        """Set once an env is beyond repair. The run then saves and stops."""

    def step(self, actions: np.ndarray, policy_step: int) -> tuple[list[Arrays], list[FinishedEpisode]]:
        """The ticks to store, as a rule one, each with a row per env. `policy_step` is for messages."""

    def record_videos(self, folder: Path) -> None: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    def close(self, grace_seconds: float = 5.0) -> None: ...


class NoEnvs:
    """Stands in for the envs of a run that learns offline. A tick gives no row."""

    row: Arrays | None = None
    fatal = None

    def __init__(self, codec: Codec) -> None:
        self.codec = codec

    def step(self, actions: np.ndarray, policy_step: int) -> tuple[list[Arrays], list[FinishedEpisode]]:
        return [], []

    def record_videos(self, folder: Path) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass

    def close(self, grace_seconds: float = 5.0) -> None:
        pass
