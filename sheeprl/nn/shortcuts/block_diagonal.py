"""Block-diagonal layers on many rows without a gradient, where moving the results costs as much as the products."""

import torch
from torch import Tensor

from sheeprl.nn.shortcuts import products, switch
from sheeprl.nn.shortcuts.kernels import tanh


def pays_for(x: Tensor) -> bool:
    return not torch.is_grad_enabled() and switch.pays_for("blocks", x, 2**16)


def by_block(x: Tensor, weight: Tensor) -> Tensor:
    """A view of [N, units] as [blocks, N, units per block]."""
    return x.view(-1, len(weight), x.shape[-1] // len(weight)).transpose(0, 1)


def add_product_(total: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """Each block's product goes straight into its columns of `total`."""
    for columns, inputs, block in zip(by_block(total, weight), by_block(x, weight), weight, strict=True):
        products.add_to_(columns, inputs, block)
    return total


def gated(h: Tensor, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`nn.gru.gate` of a layer on x. A block's gates stay in cache, and each is contiguous and changes in place."""
    new = h.new_empty(h.shape)
    for columns, old, inputs, shifts, block in zip(
        *(by_block(t, weight) for t in (new, h, x, bias)), weight, strict=True
    ):
        inputs, parts = inputs.contiguous(), zip(block.chunk(3, -1), shifts[0].chunk(3), strict=True)
        reset, candidate, update = (products.multiply(inputs, part, shift) for part, shift in parts)
        torch.lerp(old, tanh(reset.sigmoid_().mul_(candidate)), update.sub_(1).sigmoid_(), out=columns)
    return new
