"""Several categorical choices of unequal size, whose classes lie one after another in [N, classes] tensors."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sheeprl.nn import categorical


class Choices(nn.Module):
    """Probabilities are padded to one [N, choices, most classes] grid, so that one kernel serves all the choices."""

    slots: Tensor
    exists: Tensor
    places: Tensor

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        self.count, self.classes, self.padded = len(sizes), sum(sizes), len(set(sizes)) > 1
        exists = torch.arange(max(sizes, default=0)) < torch.tensor(sizes, dtype=torch.long).unsqueeze(-1)
        self.register_buffer("exists", exists, persistent=False)
        self.register_buffer("slots", (exists.flatten().cumsum(0) - 1).view_as(exists), persistent=False)
        self.register_buffer("places", exists.flatten().nonzero().flatten(), persistent=False)

    def allowed(self, legal: Tensor | None) -> Tensor:
        """On the grid. A choice with no legal class is left free."""
        if legal is None:
            return self.exists
        allowed = self._grid(legal) & self.exists
        return allowed | (self.exists & ~allowed.any(-1, keepdim=True))

    def probabilities(self, logits: Tensor, unimix: float = 0.0, legal: Tensor | None = None) -> Tensor:
        if not self.padded and legal is None:
            return categorical.mixed_softmax(self._grid(logits), unimix)
        allowed = self.allowed(legal)
        probs = self._grid(logits).masked_fill(~allowed, -math.inf).softmax(-1)
        return (1 - unimix) * probs + unimix * allowed / allowed.sum(-1, keepdim=True)

    def one_hot(self, probs: Tensor, drawn: Tensor) -> Tensor:
        """[N, classes], with straight-through gradients."""
        one_hot = categorical.straight_through(probs, drawn).flatten(1)
        return one_hot[:, self.places] if self.padded else one_hot

    def log_prob(self, probs: Tensor, one_hot: Tensor) -> Tensor:
        """[N], summed over the choices."""
        return (self._grid(one_hot) * categorical.log(probs) * self.exists).sum((-2, -1))

    def _grid(self, x: Tensor) -> Tensor:
        """Columns after the classes are left out."""
        return x[:, self.slots] if self.padded else x[:, : self.classes].unflatten(1, self.exists.shape)
