"""Watching for updates that were skipped because their gradient was not finite."""

import logging
from typing import Any

import torch
from torch import Tensor

from sheeprl.errors import RunError
from sheeprl.nn.device import fetch

log = logging.getLogger(__name__)

MAX_SKIPS_IN_A_ROW = 100  # far more than a float16 loss scale needs to settle


class SkippedUpdates:
    """Counts on the device. Only a check asks for the numbers."""

    def __init__(self, device: torch.device) -> None:
        self.counts = torch.zeros(2, device=device)  # in all, and in a row
        self.total = self.in_a_row = 0
        self.earlier = fetch(self.counts)

    def add(self, skipped: Tensor) -> None:
        self.counts += skipped
        self.counts[1] *= skipped

    def check(self) -> None:
        self.earlier = fetch(self.counts)
        self.check_earlier()

    def check_earlier(self) -> None:
        """The counts as they were at the last check, which need no wait for the updates since."""
        self.total, self.in_a_row = map(int, self.earlier())
        self.earlier = fetch(self.counts)
        if self.total:
            log.warning("An update was skipped, as its gradient was not finite. Grads/skipped logs how often.")
        if self.in_a_row >= MAX_SKIPS_IN_A_ROW:
            raise RunError(
                f"The gradient has not been finite for {self.in_a_row} updates in a row, so the run stops with its "
                "checkpoints as they are. Resume one with lower learning rates or fabric.precision=32, and check "
                "the size of the env's observations and rewards."
            )

    def state_dict(self) -> dict[str, Any]:
        return {"skipped": int(self.counts[0])}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.counts[0] = state["skipped"]
