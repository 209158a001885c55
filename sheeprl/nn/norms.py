"""Norms over the last axis."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sheeprl.nn.shortcuts import norms, switch


class Norm(nn.Module):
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
        if norms.suits_packing(x):
            return norms.packed_layer_norm(x, weight, bias, self.eps)
        return F.layer_norm(x, weight.shape, weight, bias, self.eps)


class RMSNorm(Norm):
    """In float32, with a learned scale and no shift."""

    def forward(self, x: Tensor) -> Tensor:
        (weight,) = (self.weight,) if self.tape is None else next(self.tape)
        if x.is_cpu and switch.is_on() and not torch.compiler.is_compiling():
            return norms.rms_norm(x, weight, self.eps)
        return F.rms_norm(x.float(), weight.shape, weight, self.eps)
