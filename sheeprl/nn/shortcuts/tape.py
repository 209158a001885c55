"""One weight gradient for all the steps of a scan.

A layer that is called once a step would make a small product, and a pass over its whole weight, at every step of the
backward pass. With a tape it makes one large product at the end.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sheeprl.nn.device import product_dtype
from sheeprl.nn.shortcuts import switch
from sheeprl.nn.shortcuts.kernels import AlsoInto

WeightGradient = Callable[[list[Any], Tensor], Tensor]  # from each step's input, and the gradient of all outputs
_MANY_ROWS = 512


def pays_for(x: Tensor) -> bool:
    """Given one step's rows. On a CPU, many of them are better used at once, while they are in cache."""
    return torch.is_grad_enabled() and switch.is_on("tape") and not (x.is_cpu and len(x) >= _MANY_ROWS)


class Tape:
    """Keeps a layer's inputs, and hands out its bias as a term whose gradient is that of the layer's output."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, shape: tuple[int, int, int], weight_gradient: WeightGradient
    ) -> None:
        """`shape` is that of all outputs: steps, rows, units."""
        self.inputs: list[Any] = []
        self.weight, self.has_bias = weight.detach().to(product_dtype(weight)), bias is not None
        self.terms = _AllSteps.apply(weight, bias, shape, weight_gradient, self.inputs).unbind()

    def record(self, x: Any, plus: Tensor | None) -> tuple[Any, Tensor]:
        """The input in the precision of the product, and what to add to the product at this step."""
        x = x.to(self.weight.dtype) if isinstance(x, Tensor) else x
        self.inputs.append(x.detach())
        term = self.terms[len(self.inputs) - 1]
        return x, term if plus is None else term + plus if self.has_bias else AlsoInto.apply(plus, term)


class _AllSteps(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        weight: Tensor,
        bias: Tensor | None,
        shape: tuple[int, int, int],
        weight_gradient: WeightGradient,
        inputs: list[Any],
    ) -> Tensor:
        ctx.weight_gradient, ctx.inputs = weight_gradient, inputs
        term = weight.new_zeros(shape[-1]) if bias is None else bias.clone()
        return term.to(product_dtype(weight)).expand(shape)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad = grad.flatten(0, 1)
        bias_grad = grad.sum(0) if ctx.needs_input_grad[1] else None
        return ctx.weight_gradient(ctx.inputs, grad), bias_grad, None, None, None
