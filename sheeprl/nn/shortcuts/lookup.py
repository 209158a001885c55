"""One-hot vectors kept as indices, which a linear layer reads by summing rows of its weight."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sheeprl.nn.shortcuts import products

MIN_CLASSES = 16  # below this the dense product is as fast


@dataclass(frozen=True)
class IndexedOneHot:
    """Stands for an [N, S x C] tensor of S one-hot vectors per row, and has the few methods of one that are needed."""

    index: Tensor  # [N, S]: the places of the ones
    width: int  # S x C
    probs: Tensor | None = None  # [N, S x C]: receives the straight-through gradient

    def __getitem__(self, rows: slice) -> "IndexedOneHot":
        return IndexedOneHot(self.index[rows], self.width, None if self.probs is None else self.probs[rows])

    def detach(self) -> "IndexedOneHot":
        return IndexedOneHot(self.index, self.width)

    def split(self, rows: int) -> list["IndexedOneHot"]:
        indices = self.index.split(rows)
        probs = [None] * len(indices) if self.probs is None else self.probs.split(rows)
        return [IndexedOneHot(index, self.width, part) for index, part in zip(indices, probs, strict=True)]

    def to_dense(self) -> Tensor:
        ones = torch.zeros(len(self.index), self.width).scatter_(1, self.index, 1.0)
        return ones if self.probs is None else ones + (self.probs - self.probs.detach())


def concatenate(parts: list[IndexedOneHot]) -> IndexedOneHot:
    """Parts without a gradient of their own may be among them."""
    index, width = torch.cat([part.index for part in parts]), parts[0].width
    if all(part.probs is None for part in parts):
        return IndexedOneHot(index, width)
    probs = [torch.zeros(len(part.index), width) if part.probs is None else part.probs for part in parts]
    return IndexedOneHot(index, width, torch.cat(probs))


def multiply(z: IndexedOneHot, weight: Tensor) -> Tensor:
    """z @ weight as a sum of S rows: C times less arithmetic than the product."""
    if not torch.is_grad_enabled():
        return F.embedding_bag(z.index, weight.detach(), mode="sum")
    rows = _Lookup.apply(z.index, weight)
    # Two nodes, so that a backward pass that wants one of the gradients does not pay for the other.
    return rows if z.probs is None else rows + products.into_input(z.probs, weight)


def weight_gradient(index: Tensor, grad: Tensor, width: int) -> Tensor:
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
        return None, weight_gradient(ctx.saved_tensors[0], grad, ctx.width)
