"""One-hot vectors that a layer can read by summing rows of its weight."""

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from sheeprl.nn.categorical import draw, straight_through
from sheeprl.nn.cpu import is_float32_cpu

MIN_CLASSES_FOR_LOOKUP = 16  # below this the dense product is as fast


class OneHot(NamedTuple):
    """S one-hot vectors of C classes per row, in whichever form multiplies faster on the device.

    With `index` None, `dense` holds the vectors. Otherwise `index` holds the places of the ones, and `dense`, if
    there is one, only receives the straight-through gradient.
    """

    index: Tensor | None  # type: ignore[assignment]  # [N, S], in range(S * C)
    dense: Tensor | None  # [N, S * C]

    def map(self, function: Callable[[Tensor], Tensor]) -> "OneHot":
        return OneHot(*(None if part is None else function(part) for part in self))

    def detach(self) -> "OneHot":
        return self.map(Tensor.detach) if self.index is None else OneHot(self.index, None)

    def split(self, rows: int) -> list["OneHot"]:
        parts = (repeat(None) if part is None else part.split(rows) for part in self)
        return [OneHot(*pair) for pair in zip(*parts, strict=False)]

    def to_dense(self, width: int) -> Tensor:
        """The vectors themselves, [N, S * C], without gradient."""
        if self.index is not None:
            return torch.zeros(len(self.index), width, device=self.index.device).scatter_(1, self.index, 1.0)
        assert self.dense is not None
        return self.dense.detach()


def sample_one_hot(probs: Tensor, uniform: Tensor | None) -> OneHot:
    """Draw from [N, S, C] probabilities, with straight-through gradients. Without noise, take the mode."""
    _, latents, classes = probs.shape
    drawn = draw(probs, uniform)
    if classes < MIN_CLASSES_FOR_LOOKUP or not is_float32_cpu(probs):
        return OneHot(None, straight_through(probs, drawn).flatten(1))
    index = drawn + torch.arange(0, latents * classes, classes)
    return OneHot(index, probs.flatten(1) if probs.requires_grad else None)


def concatenate(parts: Sequence[OneHot]) -> OneHot:
    """Join rows. Parts without a gradient of their own may be among them."""
    index = None if parts[0].index is None else torch.cat([part.index for part in parts])  # type: ignore[misc]
    like = next((part.dense for part in parts if part.dense is not None), None)
    if like is None:
        return OneHot(index, None)
    return OneHot(index, torch.cat([torch.zeros_like(like) if part.dense is None else part.dense for part in parts]))


def lookup(z: OneHot, weight: Tensor) -> Tensor:
    """z @ weight as a sum of S rows: C times less arithmetic than the product."""
    assert z.index is not None
    if not torch.is_grad_enabled():
        return F.embedding_bag(z.index, weight.detach(), mode="sum")
    rows = _Lookup.apply(z.index, weight)
    # Two nodes, so that a backward pass that wants one of the gradients does not pay for the other.
    return rows if z.dense is None else rows + _IntoProbabilities.apply(z.dense, weight.detach())


def lookup_weight_gradient(index: Tensor, grad: Tensor, width: int) -> Tensor:
    """z.T @ grad. Sorting the ones by place turns it into another lookup, which beats the stock backward."""
    places, order = index.flatten().int().sort(stable=True)
    starts = torch.searchsorted(places, torch.arange(width, dtype=torch.int32))
    return F.embedding_bag(order // index.shape[1], grad.contiguous(), starts, mode="sum")


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, index: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(index)
        ctx.width = len(weight)
        return F.embedding_bag(index, weight.detach(), mode="sum")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, lookup_weight_gradient(ctx.saved_tensors[0], grad, ctx.width)


class _IntoProbabilities(torch.autograd.Function):
    """Zero, with the gradient of `probs @ weight`."""

    @staticmethod
    def forward(ctx: Any, probs: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(weight)
        return weight.new_zeros(weight.shape[1]).expand(len(probs), -1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad @ ctx.saved_tensors[0].T, None
