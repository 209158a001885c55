"""The `Envs` of a run that learns offline."""

from pathlib import Path
from typing import Any

import numpy as np

from sheeprl.envs.batched import FinishedEpisode
from sheeprl.envs.codec import Codec
from sheeprl.envs.rows import Arrays


class NoEnvs:
    """A tick gives no row, and so only moves the clock."""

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
