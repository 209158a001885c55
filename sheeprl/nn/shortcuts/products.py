"""Matrix products, which go through oneDNN on the CPUs where torch's own leave half of each core unused.

Torch gives them to MKL, which uses AVX-512 only on Intel's processors. oneDNN, which torch has for convolutions, uses
it on AMD's too. The choice rests on the CPU and the shapes alone, so a resume stays exact.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sheeprl.nn import torch_internals
from sheeprl.nn.shortcuts import switch

_CPU = torch.cpu.get_capabilities()
SUITS_CPU = (
    "AMD" in _CPU.get("cpu_name", "")
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and torch.backends.mkldnn.is_available()
    and torch_internals.onednn_linear is not None
)
_LEAST_WORK, _LEAST_SIDE = 2**21, 8  # oneDNN takes some 20 microseconds to start
_CACHED_ROWS = 1024


def multiply(x: Tensor, weight: Tensor, plus: Tensor | None = None) -> Tensor:
    """x @ weight + plus, for two matrices or two stacks of them."""
    if not pays_for(x, weight):
        return x @ weight if plus is None else (torch.addmm if x.ndim == 2 else torch.baddbmm)(plus, x, weight)
    if not torch.is_grad_enabled():
        return _multiply(x, weight, plus)
    shape = (*x.shape[:-1], weight.shape[-1])
    into_weight = _Into.apply(weight, x.detach(), weight_gradient, shape) if weight.requires_grad else None
    into_x = into_input(x, weight) if x.requires_grad else None
    return _Product.apply(x.detach(), weight.detach(), plus, into_x, into_weight)


def weight_gradient(x: Tensor, grad: Tensor) -> Tensor:
    """x.mT @ grad. oneDNN copies what is transposed, so that is the narrower side, and a few rows at a time."""
    if not pays_for(x.mT, grad):
        return x.mT @ grad
    if 2 * grad.shape[-1] < x.shape[-1] and 2 * grad.shape[-1] < x.shape[-2]:
        return weight_gradient(grad, x).mT.contiguous()
    total = None
    for rows, grad_rows in zip(x.split(_CACHED_ROWS, -2), grad.split(_CACHED_ROWS, -2), strict=True):
        total = _multiply(rows.mT, grad_rows, total)
    assert total is not None
    return total


def into_input(x: Tensor, weight: Tensor) -> Tensor:
    """Zero, through which x gets the gradient of x @ weight."""
    return _Into.apply(x, weight.detach(), _input_gradient, (*x.shape[:-1], weight.shape[-1]))


def pays_for(x: Tensor, weight: Tensor) -> bool:
    if not SUITS_CPU or torch.compiler.is_compiling():
        return False
    rows, (inputs, outputs) = x.shape[-2], weight.shape[-2:]
    large = rows * inputs * outputs >= _LEAST_WORK and min(rows, inputs, outputs) >= _LEAST_SIDE
    return large and switch.on_for("onednn", x) and x.dtype == weight.dtype == torch.float32


def _multiply(x: Tensor, weight: Tensor, plus: Tensor | None) -> Tensor:
    if x.ndim == 3:
        stack = x.new_empty(*x.shape[:-1], weight.shape[-1])
        for number, place in enumerate(stack):
            product = _multiply(x[number], weight[number], None)
            place.copy_(product) if plus is None else torch.add(product, plus[number], out=place)
        return stack
    weight = weight if weight.T.is_contiguous() else weight.contiguous()  # other strides would take a slow kernel
    bias = plus.contiguous() if plus is not None and plus.ndim == 1 else None
    product = torch_internals.onednn_linear(x, weight.T, bias, "none", [], "")
    return product if plus is None or bias is not None else product.add_(plus)


def _input_gradient(weight: Tensor, grad: Tensor) -> Tensor:
    return multiply(grad, weight.mT)


class _Into(torch.autograd.Function):
    """Zeros that stand for one factor's part in a product. A backward pass runs only the parts that it wants."""

    @staticmethod
    def forward(
        ctx: Any, factor: Tensor, other: Tensor, gradient: Callable[[Tensor, Tensor], Tensor], shape: tuple[int, ...]
    ) -> Tensor:
        ctx.save_for_backward(other)
        ctx.gradient = gradient
        return factor.new_zeros(shape[-1]).expand(shape)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.gradient(ctx.saved_tensors[0], grad), None, None, None


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, plus: Tensor | None, *parts: Tensor | None) -> Tensor:
        return _multiply(x, weight, plus)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return tuple(grad if wanted else None for wanted in ctx.needs_input_grad)
