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
    x: Tensor | None = None  # [N, vector size], in a model that carries the vector observation

    def features(self) -> Tensor:
        """[h, z] as one vector per row."""
        return torch.cat([self.h, self.z.to_dense()], -1)

    def detach(self) -> "State":
        return State._make(None if part is None else part.detach() for part in self)

    def rows(self, which: slice) -> "State":
        return State._make(None if part is None else part[which] for part in self)


class StateSize(NamedTuple):
    h: int
    latents: int
    classes: int
    x: int = 0

    @property
    def z(self) -> int:
        return self.latents * self.classes


def concatenate(states: Sequence[State]) -> State:
    if len(states) == 1:
        return states[0]
    h, z, x = zip(*states, strict=True)
    return State(torch.cat(h), one_hot.concatenate(z), None if x[0] is None else torch.cat(x))


def over_steps(function: Callable[[State], Tensor], states: Sequence[State], outputs: int = 1) -> Tensor:
    """`function` of every step's rows, joined."""
    return torch.cat([function(concatenate(group)) for group in in_groups(states, states[0].h, outputs)])


class StateLinear(nn.Module):
    """A linear layer on [h, z], and on x where the state has one."""

    def __init__(self, layers: LayerFactory, size: StateSize, outputs: int, bias: bool | None = None) -> None:
        super().__init__()
        fan_in = size.h + size.z + size.x
        self.h = layers.linear(size.h, outputs, fan_in, bias)
        self.z = layers.one_hot_linear(size.z, outputs, fan_in)
        self.x = layers.linear(size.x, outputs, fan_in, bias=False) if size.x else None

    def forward(self, state: State) -> Tensor:
        latent = self.z(state.z, plus=self.h(state.h))
        return latent if self.x is None else self.x(state.x, plus=latent)


class Head(nn.Module):
    """An MLP on the state."""

    def __init__(self, layers: LayerFactory, size: StateSize, shape: Network, outputs: int, scale: float = 1.0) -> None:
        super().__init__()
        self.first = StateLinear(layers, size, shape.dense_units)
        self.rest = layers.rest_of_mlp(shape.dense_units, shape.mlp_layers, outputs, scale)

    def forward(self, state: State) -> Tensor:
        return self.rest(self.first(state)).float()
