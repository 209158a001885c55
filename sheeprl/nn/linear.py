"""Linear layers on [N, inputs]. Each takes an optional term to add, so that a layer on [x, y] is a sum of two."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from sheeprl.nn import one_hot
from sheeprl.nn.cpu import is_float32_cpu
from sheeprl.nn.one_hot import OneHot


class Linear(nn.Module):
    """x @ weight + bias."""

    def __init__(self, weight: Tensor, bias: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight)
        self.outputs = weight[..., 0, :].numel()
        self.bias = nn.Parameter(torch.zeros(self.outputs)) if bias else None
        self.tape: _Tape | None = None

    def forward(self, x: Any, plus: Tensor | None = None) -> Tensor:
        if self.tape is not None:
            return self.multiply(x, self.weight.detach(), _add(self.tape.record(x), plus))
        return self.multiply(x, self.weight, _add(self.bias, plus))

    def multiply(self, x: Any, weight: Tensor, plus: Tensor | None) -> Tensor:
        return x @ weight if plus is None else torch.addmm(plus, x, weight)

    def weight_gradient(self, inputs: list[Any], grad: Tensor) -> Tensor:
        return torch.cat(inputs).T @ grad


class OneHotLinear(Linear):
    """A linear layer on a `OneHot`."""

    def multiply(self, x: OneHot, weight: Tensor, plus: Tensor | None) -> Tensor:
        if x.index is None:
            return super().multiply(x.dense, weight, plus)
        rows = one_hot.lookup(x, weight)
        return rows if plus is None else rows + plus

    def weight_gradient(self, inputs: list[OneHot], grad: Tensor) -> Tensor:
        if inputs[0].index is None:
            return super().weight_gradient([z.dense for z in inputs], grad)
        index = torch.cat([z.index for z in inputs])  # type: ignore[misc]
        return one_hot.lookup_weight_gradient(index, grad, len(self.weight))


class BlockLinear(Linear):
    """A block-diagonal layer, [N, inputs] -> [N, blocks, outputs per block].

    Its weight is [blocks, inputs per block, outputs per block]. The result stays block by block in memory.
    """

    def multiply(self, x: Tensor, weight: Tensor, plus: Tensor | None) -> Tensor:
        x = self._by_block(x)
        product = torch.bmm(x, weight) if plus is None else torch.baddbmm(self._by_block(plus), x, weight)
        return product.transpose(0, 1)

    def weight_gradient(self, inputs: list[Tensor], grad: Tensor) -> Tensor:
        return torch.bmm(self._by_block(torch.cat(inputs)).mT, self._by_block(grad))

    def _by_block(self, x: Tensor) -> Tensor:
        return x.view(-1, len(self.weight), x.shape[-1] // len(self.weight)).transpose(0, 1)


@contextmanager
def one_weight_gradient(modules: Iterable[nn.Module], steps: int, like: Tensor) -> Iterator[None]:
    """For a scan that calls the modules' layers once a step, on `len(like)` rows.

    Each layer's weight gradient becomes one large product after the scan, in place of a small product and a pass over
    the whole weight at every step.
    """
    wanted = torch.is_grad_enabled() and is_float32_cpu(like)
    layers = [layer for module in modules for layer in module.modules() if isinstance(layer, Linear) and wanted]
    for layer in layers:
        layer.tape = _Tape(layer, steps, len(like))
    try:
        yield
    finally:
        for layer in layers:
            layer.tape = None


class _Tape:
    """Keeps a layer's inputs, and hands out its bias as a term whose gradient is that of the layer's output."""

    def __init__(self, layer: Linear, steps: int, rows: int) -> None:
        self.inputs: list[Any] = []
        self.terms = _AllSteps.apply(layer.weight, layer.bias, layer, self.inputs, (steps, rows)).unbind()

    def record(self, x: Any) -> Tensor:
        self.inputs.append(x.detach())
        return self.terms[len(self.inputs) - 1]


class _AllSteps(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, bias: Tensor | None, layer: Linear, inputs: list[Any], shape: tuple[int, int]
    ) -> Tensor:
        ctx.layer, ctx.inputs = layer, inputs
        return (weight.new_zeros(layer.outputs) if bias is None else bias.clone()).expand(*shape, -1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad = grad.flatten(0, 1)
        bias_grad = None if ctx.layer.bias is None else grad.sum(0)
        return ctx.layer.weight_gradient(ctx.inputs, grad), bias_grad, None, None, None


def _add(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    return b if a is None else a if b is None else a + b
