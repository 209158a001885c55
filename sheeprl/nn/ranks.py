"""The processes that train one agent together, and what they exchange."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from sheeprl.nn import torch_internals

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    """This process's rank among those that Fabric launched, with the collectives that training needs."""

    own: int = 0
    count: int = 1
    host_group: Any = None  # for Python values, so that sharing one never waits for a GPU

    @property
    def is_first(self) -> bool:
        return self.own == 0

    def share(self, value: T) -> list[T]:
        """Every rank's value, by rank. No rank returns before all have called it."""
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count
        _collective(dist.all_gather_object, values, value, group=self.host_group)
        return values

    def average(self, tensors: list[Tensor]) -> None:
        """Replace each tensor by its mean over the ranks, with one collective."""
        if self.count > 1 and tensors:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            _collective(dist.all_reduce, flat)
            parts = flat.div_(self.count).split([tensor.numel() for tensor in tensors])
            torch_internals.copy_each_(
                tensors, [part.view_as(tensor) for part, tensor in zip(parts, tensors, strict=True)]
            )

    def mean(self, x: Tensor) -> Tensor:
        """Over the ranks, in place."""
        self.average([x])
        return x

    def gather(self, x: Tensor) -> Tensor:
        """The ranks' tensors, joined along the first axis."""
        if self.count == 1:
            return x
        parts = [torch.empty_like(x) for _ in range(self.count)]
        _collective(dist.all_gather, parts, x.contiguous())
        return torch.cat(parts)


def _collective(function: Callable[..., Any], *args: Any, **options: Any) -> None:
    """Gloo reports a peer that has died as a plain RuntimeError."""
    try:
        function(*args, **options)
    except RuntimeError as error:
        raise dist.DistError(str(error)) from None
