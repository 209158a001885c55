"""Averages between two logged steps."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from sheeprl.nn.device import Tensors


class Means:
    """A mean per tag. A value that is not finite, as from a skipped update, is left out.

    Values that come together are summed by one kernel on their device, and read only when they are needed.
    """

    def __init__(self) -> None:
        self.sums: dict[str, tuple[float, float]] = {}  # total, count
        self.unread: dict[tuple[str, ...], Tensor] = {}  # [2, tags]

    def add(self, values: Tensors) -> None:
        tags, stacked = tuple(values), torch.stack(list(values.values()))
        if tags not in self.unread:
            # Going on from the sums so far rounds as an unbroken run does.
            self.unread[tags] = torch.tensor([self.sums.pop(tag, (0.0, 0.0)) for tag in tags]).T.to(stacked.device)
        self.unread[tags] += torch.stack([stacked.nan_to_num(0, 0, 0), stacked.isfinite()])

    def add_numbers(self, tag: str, values: Sequence[float]) -> None:
        if values:
            total, count = self.sums.get(tag, (0.0, 0.0))
            self.sums[tag] = total + sum(values), count + len(values)

    def take(self) -> dict[str, float]:
        """The means since the last call."""
        sums, self.sums = self.state_dict(), {}
        return {tag: total / count if count else math.nan for tag, (total, count) in sums.items()}

    def state_dict(self) -> dict[str, tuple[float, float]]:
        while self.unread:
            tags, sums = self.unread.popitem()
            for tag, (total, count) in zip(tags, sums.T.tolist(), strict=True):
                earlier = self.sums.get(tag, (0.0, 0.0))
                self.sums[tag] = earlier[0] + total, earlier[1] + count
        return dict(self.sums)

    def load_state_dict(self, state: dict[str, tuple[float, float]]) -> None:
        self.sums, self.unread = dict(state), {}
