"""Linear layers, norms and a GRU's gates. A linear layer takes a term to add, so one on [x, y] is a sum of two."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sheeprl.nn.device import product_dtype, without_autocast
from sheeprl.nn.distributions import OneHot
from sheeprl.nn.shortcuts import kernels, lookup, products, switch
from sheeprl.nn.shortcuts.kernels import packed_layer_norm, rms_norm, suits_packing, tanh
from sheeprl.nn.shortcuts.lookup import IndexedOneHot
from sheeprl.nn.shortcuts.tape import Tape


class Linear(nn.Module):
    """x @ weight + bias."""

    def __init__(self, weight: Tensor, bias: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight)
        self.outputs = weight[..., 0, :].numel()
        self.bias = nn.Parameter(torch.zeros(self.outputs)) if bias else None
        self.tape: Tape | None = None
        self.cast: Tensor | None = None

    def forward(self, x: Any, plus: Tensor | None = None) -> Tensor:
        if self.tape is not None:
            x, term = self.tape.record(x, plus)
            return self.multiply(x, self.tape.weight, term)
        return self.multiply(x, self.weight if self.cast is None else self.cast, _add(self.bias, plus))

    def multiply(self, x: Any, weight: Tensor, plus: Tensor | None) -> Tensor:
        return products.multiply(x, weight, plus)

    def weight_gradient(self, inputs: list[Any], grad: Tensor) -> Tensor:
        return products.weight_gradient(torch.cat(inputs), grad)

    @contextmanager
    def taped(self, steps: int, rows: int) -> Iterator[None]:
        """For a block that calls the layer once a step."""
        self.tape = Tape(self.weight, self.bias, (steps, rows, self.outputs), self.weight_gradient)
        try:
            yield
        finally:
            self.tape = None


class OneHotLinear(Linear):
    """A linear layer on a `OneHot`."""

    def multiply(self, x: OneHot, weight: Tensor, plus: Tensor | None) -> Tensor:
        if not isinstance(x, IndexedOneHot):
            return super().multiply(x, weight, plus)
        rows = lookup.multiply(x, weight)
        return rows if plus is None else rows.add_(plus)

    def weight_gradient(self, inputs: list[Any], grad: Tensor) -> Tensor:
        if not isinstance(inputs[0], IndexedOneHot):
            return super().weight_gradient(inputs, grad)
        return lookup.weight_gradient(torch.cat([z.index for z in inputs]), grad, len(self.weight))


class BlockLinear(Linear):
    """A block-diagonal layer, [N, inputs] -> [N, blocks, outputs per block].

    Its weight is [blocks, inputs per block, outputs per block]. The result stays block by block in memory.
    """

    def multiply(self, x: Tensor, weight: Tensor, plus: Tensor | None) -> Tensor:
        plus = None if plus is None else _by_block(plus, weight)
        return products.multiply(_by_block(x, weight), weight, plus).transpose(0, 1)

    def weight_gradient(self, inputs: list[Tensor], grad: Tensor) -> Tensor:
        return products.weight_gradient(_by_block(torch.cat(inputs), self.weight), _by_block(grad, self.weight))


@contextmanager
def cast_once(layers: Iterable[nn.Module]) -> Iterator[None]:
    """For a block that calls linear layers many times. Autocast would cast each weight at every call, and keep each."""
    linear = [layer for layer in layers if isinstance(layer, Linear) and product_dtype(layer.weight) != torch.float32]
    for layer in linear:
        layer.cast = layer.weight.to(product_dtype(layer.weight))
    try:
        yield
    finally:
        for layer in linear:
            layer.cast = None


def _by_block(x: Tensor, weight: Tensor) -> Tensor:
    """A view of [N, units] as [blocks, N, units per block]."""
    return x.view(-1, len(weight), x.shape[-1] // len(weight)).transpose(0, 1)


def _add(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    return b if a is None else a if b is None else a + b


class Norm(nn.Module):
    """It keeps its input's type, where CUDA's autocast would keep float32 copies. The kernels sum in float32."""

    def __init__(self, units: int, eps: float) -> None:
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.ones(units)), eps
        self.tape: Iterator[tuple[Tensor, ...]] | None = None

    @contextmanager
    def taped(self, steps: int, rows: int) -> Iterator[None]:
        """Each step gets its own view of the weights, so their gradients are summed once, after the last."""
        self.tape = zip(*(weight.expand(steps, -1).unbind() for weight in self.parameters()), strict=True)
        try:
            yield
        finally:
            self.tape = None


class LayerNorm(Norm):
    def __init__(self, units: int, eps: float) -> None:
        super().__init__(units, eps)
        self.bias = nn.Parameter(torch.zeros(units))

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = (self.weight, self.bias) if self.tape is None else next(self.tape)
        if x.dtype != weight.dtype:
            with without_autocast(x):
                return F.layer_norm(x, weight.shape, weight.to(x.dtype), bias.to(x.dtype), self.eps)
        if suits_packing(x):
            return packed_layer_norm(x, weight, bias, self.eps)
        return F.layer_norm(x, weight.shape, weight, bias, self.eps)


class RMSNorm(Norm):
    """With a learned scale and no shift."""

    def forward(self, x: Tensor) -> Tensor:
        (weight,) = (self.weight,) if self.tape is None else next(self.tape)
        if x.is_cpu and switch.is_on("rms_norm") and not torch.compiler.is_compiling():
            return rms_norm(x, weight, self.eps).to(x.dtype)
        with without_autocast(x):
            return F.rms_norm(x, weight.shape, weight.to(x.dtype), self.eps)


def gate(h: Tensor, gates: Tensor) -> Tensor:
    """The next h. The last axis of `gates` holds the reset gate, the candidate and the update gate."""
    if switch.own_backward_for(gates):
        return kernels.Gate.apply(h, gates)
    reset, candidate, update = gates.chunk(3, -1)
    return torch.lerp(h, tanh(reset.sigmoid() * candidate), (update - 1).sigmoid_())


def restarted(x: Tensor, keep: Tensor, initial: Tensor) -> Tensor:
    """`initial` in the rows where `keep` is 0. It must be 0 in the others."""
    if switch.own_backward_for(x):
        return kernels.ScaleAndShift.apply(x, keep, initial)
    return torch.addcmul(initial, x, keep)
