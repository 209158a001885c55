"""Averages between two logged steps."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from sheeprl.nn.platform import Tensors


class Means(Metric):
    """The mean of each of several tags. All go through one kernel, and stay on their device until computed.

    A value that is not finite, as from a skipped update, is left out.
    """

    totals: Tensor
    counts: Tensor

    def __init__(self) -> None:
        super().__init__(sync_on_compute=False, compute_with_cache=False)
        self.tags: list[str] = []
        self.add_state("totals", torch.zeros(()))
        self.add_state("counts", torch.zeros(()))

    def update(self, values: Tensors) -> None:
        self.tags = list(values)
        stacked = torch.stack(list(values.values()))
        self.totals = self.totals.to(stacked.device) + stacked.nan_to_num(0, 0, 0)
        self.counts = self.counts.to(stacked.device) + stacked.isfinite()

    def compute(self) -> dict[str, float]:
        return dict(zip(self.tags, (self.totals / self.counts).tolist(), strict=True))

    def take(self) -> dict[str, float]:
        """The means since the last call."""
        means = self.compute() if self.tags else {}
        self.reset()
        self.tags = []
        return means

    def snapshot(self) -> dict[str, Any]:
        return {"tags": self.tags, "totals": self.totals, "counts": self.counts}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.tags, self.totals, self.counts = snapshot["tags"], snapshot["totals"], snapshot["counts"]
        self._update_count = len(self.tags)
