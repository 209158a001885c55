"""The model state, and the layers that read it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sheeprl.config.algo import Network
from sheeprl.nn import one_hot
from sheeprl.nn.factory import LayerFactory
from sheeprl.nn.one_hot import OneHot
from sheeprl.nn.shortcuts.slices import in_groups


class State(NamedTuple):
    h: Tensor  # [N, recurrent size]
    z: OneHot

    def features(self) -> Tensor:
        """[h, z] as one vector per row."""
        return torch.cat([self.h, self.z.to_dense()], -1)

    def detach(self) -> "State":
        return State(self.h.detach(), self.z.detach())

    def rows(self, which: slice) -> "State":
        return State(self.h[which], self.z[which])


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


def over_steps(function: Callable[[State], Tensor], states: Sequence[State], outputs: int = 1) -> Tensor:
    """`function` of every step's rows, joined."""
    return torch.cat([function(concatenate(group)) for group in in_groups(states, states[0].h, outputs)])


class StateLinear(nn.Module):
    """A linear layer on [h, z]."""

    def __init__(self, layers: LayerFactory, size: StateSize, outputs: int, bias: bool | None = None) -> None:
        super().__init__()
        self.h = layers.linear(size.h, outputs, size.h + size.z, bias)
        self.z = layers.one_hot_linear(size.z, outputs, size.h + size.z)

    def forward(self, state: State) -> Tensor:
        return self.z(state.z, plus=self.h(state.h))


class Head(nn.Module):
    """An MLP on the state."""

    def __init__(self, layers: LayerFactory, size: StateSize, shape: Network, outputs: int, scale: float = 1.0) -> None:
        super().__init__()
        self.first = StateLinear(layers, size, shape.dense_units)
        self.rest = layers.rest_of_mlp(shape.dense_units, shape.mlp_layers, outputs, scale)

    def forward(self, state: State) -> Tensor:
        return self.rest(self.first(state)).float()
