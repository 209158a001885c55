"""Block-diagonal layers on many rows without a gradient, where moving the results costs as much as the products."""

import torch
from torch import Tensor

from sheeprl.nn.shortcuts import switch
from sheeprl.nn.shortcuts.functions import tanh


def pays_for(x: Tensor) -> bool:
    return not torch.is_grad_enabled() and switch.pays_for(x, 2**16)


def by_block(x: Tensor, weight: Tensor) -> Tensor:
    """A view of [N, units] as [blocks, N, units per block]."""
    return x.view(-1, len(weight), x.shape[-1] // len(weight)).transpose(0, 1)


def add_product_(total: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """Each block's product goes straight into its columns of `total`."""
    by_block(total, weight).baddbmm_(by_block(x, weight), weight)
    return total


def gated(h: Tensor, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`nn.gru.gate` of a layer on x. Each gate is a product of its own, so it is contiguous and changes in place."""
    parts = zip(by_block(bias, weight).chunk(3, -1), weight.chunk(3, -1), strict=True)
    reset, candidate, update = (torch.baddbmm(shift, by_block(x, weight), part) for shift, part in parts)
    proposal, new = tanh(reset.sigmoid_().mul_(candidate)), h.new_empty(h.shape)
    torch.lerp(by_block(h, weight), proposal, update.sub_(1).sigmoid_(), out=by_block(new, weight))
    return new
