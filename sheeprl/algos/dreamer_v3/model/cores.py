"""The sequence model, h' = f(h, z, a), of each recipe.

`latent` and `action` project z and a. They stand apart so that a scan can project all its actions at once, and can
put the initial state in z's place after the projection.
"""

import torch
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.state import StateSize
from sheeprl.nn.factory import LayerFactory
from sheeprl.nn.gru import gate
from sheeprl.nn.linear import OneHotLinear
from sheeprl.nn.shortcuts import block_diagonal


class Core(nn.Module):
    latent: OneHotLinear
    action: nn.Module


class DenseCore(Core):
    """2023: a block on [z, a], then a GRU with a norm."""

    def __init__(self, layers: LayerFactory, size: StateSize, actions: int, units: int) -> None:
        super().__init__()
        self.latent = layers.one_hot_linear(size.z, units, size.z + actions)
        self.action = layers.linear(actions, units, size.z + actions)
        self.activate = layers.activate(units)
        self.gates = layers.linear(size.h + units, 3 * size.h)
        self.norm = layers.norm(3 * size.h)

    def forward(self, h: Tensor, latent: Tensor, action: Tensor) -> Tensor:
        x = self.activate(latent + action)
        return gate(h, self.norm(self.gates(torch.cat([h, x], -1))).float())


class BlockCore(Core):
    """2025: h is cut into slices, each with its own weights and a shared summary of h, z and a."""

    def __init__(self, layers: LayerFactory, size: StateSize, actions: int, units: int, blocks: int) -> None:
        super().__init__()
        self.latent = layers.one_hot_linear(size.z, units, bias=True)
        self.activate_latent = layers.activate(units)
        self.action = layers.blocks(actions, units, 1)
        self.recurrent = layers.blocks(size.h, units, 1)
        # Appending the summary to every slice of a block-diagonal layer is the same as a dense layer beside it.
        fan_in = size.h + blocks * 3 * units
        self.from_summary = layers.linear(3 * units, size.h, fan_in, bias=False)
        self.from_slices = layers.block_linear(size.h, size.h, blocks, fan_in)
        self.activate = layers.activate(size.h)
        self.gates = layers.block_linear(size.h, 3 * size.h, blocks)
        self.blocks = blocks

    def forward(self, h: Tensor, latent: Tensor, action: Tensor) -> Tensor:
        summary = torch.cat([self.recurrent(h), self.activate_latent(latent), action], -1)
        if block_diagonal.pays_for(h) and self.gates.bias is not None:
            x = self.from_summary(summary, plus=self.from_slices.bias)
            x = self.activate(block_diagonal.add_product_(x, h, self.from_slices.weight))
            return block_diagonal.gated(h, x, self.gates.weight, self.gates.bias)
        x = self.activate(self.from_summary(summary, plus=self.from_slices(h).flatten(1)))
        return gate(h.unflatten(1, (self.blocks, -1)), self.gates(x).float()).flatten(1)
