"""The model state, and the layers that read it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sheeprl.config.algo import Network
from sheeprl.nn import one_hot
from sheeprl.nn.cpu import CACHED_FLOATS, is_float32_cpu
from sheeprl.nn.one_hot import OneHot
from sheeprl.nn.style import Style


class State(NamedTuple):
    h: Tensor  # [N, recurrent size]
    z: OneHot

    def detach(self) -> "State":
        return State(self.h.detach(), self.z.detach())

    def map(self, function: Callable[[Tensor], Tensor]) -> "State":
        return State(function(self.h), self.z.map(function))


class StateSize(NamedTuple):
    h: int
    latents: int
    classes: int

    @property
    def z(self) -> int:
        return self.latents * self.classes


def concatenate(states: Sequence[State]) -> State:
    if len(states) == 1:
        return states[0]
    return State(torch.cat([state.h for state in states]), one_hot.concatenate([state.z for state in states]))


def over_steps(function: Callable[[State], Tensor], states: Sequence[State], bins: int = 1) -> Tensor:
    """`function` of every step's rows, joined. On a CPU it takes only as many steps at once as stay in cache."""
    h = states[0].h
    at_once = max(1, CACHED_FLOATS // (len(h) * max(h.shape[1], bins))) if is_float32_cpu(h) else len(states)
    return torch.cat([function(concatenate(states[t : t + at_once])) for t in range(0, len(states), at_once)])


class StateLinear(nn.Module):
    """A linear layer on [h, z]."""

    def __init__(self, style: Style, size: StateSize, outputs: int, bias: bool | None = None) -> None:
        super().__init__()
        self.h = style.linear(size.h, outputs, size.h + size.z, bias)
        self.z = style.one_hot_linear(size.z, outputs, size.h + size.z)

    def forward(self, state: State) -> Tensor:
        return self.z(state.z, plus=self.h(state.h))


class Head(nn.Module):
    """An MLP on the state."""

    def __init__(self, style: Style, size: StateSize, shape: Network, outputs: int, scale: float = 1.0) -> None:
        super().__init__()
        self.first = StateLinear(style, size, shape.dense_units)
        self.rest = style.rest_of_mlp(shape.dense_units, shape.mlp_layers, outputs, scale)

    def forward(self, state: State) -> Tensor:
        return self.rest(self.first(state)).float()
