"""Working through many rows a slice at a time, so that each layer finds its input in the cache."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from sheeprl.nn import torch_internals
from sheeprl.nn.shortcuts import switch

CACHED_FLOATS = 2**16  # an activation of this size stays in cache from one layer to the next
_CACHED_IMAGE_FLOATS = 2**20  # the same for conv stacks, whose kernels need more work per call
_LEAST_IMAGES = 64  # each call copies the weights into another layout, which in a wide stack costs more than the cache
IMAGE_FLOATS = 2**23  # the most, for memory's sake


def in_groups(steps: Sequence[Any], like: Tensor, units: int) -> list[Sequence[Any]]:
    """Consecutive steps, each with the rows of `like`, in groups to pass through layers this wide."""
    size = max(1, CACHED_FLOATS // (len(like) * max(like.shape[1], units))) if _pays(like) else len(steps)
    return [steps[start : start + size] for start in range(0, len(steps), size)]


def in_bundles(tensors: Sequence[Any]) -> Iterator[tuple[list[Any], slice]]:
    """Consecutive tensors to work on as one, and their place among the numbers of all."""
    bundle, start, end = [], 0, 0
    for tensor in tensors:
        bundle.append(tensor)
        end += tensor.numel()
        if tensor is tensors[-1] or (_pays(tensor) and end - start >= CACHED_FLOATS):
            yield bundle, slice(start, end)
            bundle, start = [], end


def in_slices(function: Callable[[Tensor], Tensor], x: Tensor, floats_per_row: int) -> Tensor:
    """`function(x)`, a few rows at a time, given the size of its largest activation."""
    if not _pays(x):
        return function(x)
    return torch.cat([function(rows) for rows in x.split(_images_at_once(floats_per_row))])


def summed_in_slices(
    loss: Callable[[Tensor, Tensor], Tensor], x: Tensor, target: Tensor, weights: Sequence[Tensor], floats_per_row: int
) -> Tensor:
    """`loss(x, target)`, which sums over rows and uses `weights`.

    Each slice is back-propagated at once, so its activations are still in cache and are never all in memory.
    """
    if not _pays(x) or not x.requires_grad:
        return loss(x, target)
    return _SummedInSlices.apply(loss, _images_at_once(floats_per_row), x, target, *weights)


def _images_at_once(floats_per_row: int) -> int:
    wanted = max(_LEAST_IMAGES, _CACHED_IMAGE_FLOATS // floats_per_row)
    return max(1, min(wanted, IMAGE_FLOATS // floats_per_row))


def _pays(x: Tensor) -> bool:
    return x.is_cpu and switch.is_on("slices")


class _SummedInSlices(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, loss: Callable[..., Tensor], rows: int, x: Tensor, target: Tensor, *weights: Tensor
    ) -> Tensor:
        total, x_grads, weight_grads = torch.zeros(()), [], [torch.zeros_like(weight) for weight in weights]
        for x_rows, target_rows in zip(x.detach().split(rows), target.split(rows), strict=True):
            with torch.enable_grad():
                value = loss(x_rows.requires_grad_(), target_rows)
            x_grad, *grads = torch.autograd.grad(value, [x_rows, *weights])
            total += value
            x_grads.append(x_grad)
            torch_internals.add_each_(weight_grads, grads)
        ctx.save_for_backward(torch.cat(x_grads), *weight_grads)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x_grad, *weight_grads = (grad * saved for saved in ctx.saved_tensors)
        return None, None, x_grad, None, *weight_grads
