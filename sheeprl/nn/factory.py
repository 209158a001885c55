"""Building layers and MLPs with one recipe's initial weights, norm and activation."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sheeprl.nn.layers import BlockLinear, Linear, OneHotLinear
from sheeprl.nn.shortcuts import products

_STD_AFTER_CUT = 0.87962566  # of a unit normal cut at two sigma


def cut_normal(shape: tuple[int, ...], variance: float) -> Tensor:
    """A normal cut at two sigma, with this variance after the cut."""
    sigma = math.sqrt(variance) / _STD_AFTER_CUT
    return nn.init.trunc_normal_(torch.empty(shape), std=sigma, a=-2 * sigma, b=2 * sigma)


def uniform(shape: tuple[int, ...], variance: float) -> Tensor:
    limit = math.sqrt(3 * variance)
    return torch.empty(shape).uniform_(-limit, limit)


@dataclass(frozen=True)
class LayerFactory:
    """Makes layers with a recipe's norm, activation and initialization."""

    norm: Callable[[int], nn.Module]
    activation: Callable[[], nn.Module]
    bias: bool  # in layers that a norm follows
    variance: Callable[[int, int], float]  # of a weight, from its fan in and fan out
    output_weight: Callable[[tuple[int, ...], float], Tensor]

    def weight(self, shape: tuple[int, ...], fan_in: int, fan_out: int) -> Tensor:
        return cut_normal(shape, self.variance(fan_in, fan_out))

    def linear(self, inputs: int, outputs: int, fan_in: int | None = None, bias: bool | None = None) -> Linear:
        """`fan_in` is the width of the whole input, where this layer reads only a part of it."""
        weight = self.weight((inputs, outputs), fan_in or inputs, outputs)
        return Linear(weight, self.bias if bias is None else bias)

    def one_hot_linear(self, inputs: int, outputs: int, fan_in: int | None = None, bias: bool = False) -> OneHotLinear:
        return OneHotLinear(self.weight((inputs, outputs), fan_in or inputs, outputs), bias)

    def block_linear(self, inputs: int, outputs: int, blocks: int, fan_in: int | None = None) -> BlockLinear:
        weight = self.weight((blocks, inputs // blocks, outputs // blocks), fan_in or inputs, outputs)
        return BlockLinear(weight, self.bias)

    def output(self, inputs: int, outputs: int, scale: float = 1.0) -> Linear:
        return Linear(scale * self.output_weight((inputs, outputs), self.variance(inputs, outputs)), bias=True)

    def activate(self, units: int) -> nn.Sequential:
        """A norm and an activation, which follow the linear layer in a block."""
        return nn.Sequential(self.norm(units), self.activation())

    def blocks(self, inputs: int, units: int, count: int) -> nn.Sequential:
        layers: list[nn.Module] = []
        for width in [inputs, *[units] * count][:count]:
            layers += [self.linear(width, units), *self.activate(units)]
        return nn.Sequential(*layers)

    def rest_of_mlp(self, units: int, blocks: int, outputs: int, scale: float = 1.0) -> nn.Sequential:
        """An MLP of this many blocks, less its first linear layer."""
        hidden = self.blocks(units, units, blocks - 1)
        return nn.Sequential(*self.activate(units), *hidden, self.output(units, outputs, scale))


class EnsembleMLP(nn.Module):
    """[N, inputs] -> [members, N, outputs]. The members share no weight, so their norms have none."""

    def __init__(self, layers: LayerFactory, members: int, inputs: int, units: int, blocks: int, outputs: int) -> None:
        super().__init__()
        shapes = list(zip([inputs, *[units] * blocks], [*[units] * blocks, outputs], strict=True))
        self.weights = nn.ParameterList(layers.weight((members, *shape), *shape) for shape in shapes)
        # Random ones keep the members apart at an input of zeros too.
        self.biases = nn.ParameterList(layers.weight((members, 1, shape[1]), *shape) for shape in shapes)
        self.activation = layers.activation()

    def forward(self, x: Tensor) -> Tensor:
        (first, *weights), (bias, *biases) = self.weights, self.biases
        x = products.multiply(x.expand(len(first), -1, -1), first, bias)
        for weight, bias in zip(weights, biases, strict=True):
            x = products.multiply(self.activation(F.layer_norm(x, x.shape[-1:], eps=1e-3)), weight, bias)
        return x.float()
