"""The arithmetic of a recurrent state: the gates of Dreamer's GRU, and starting afresh."""

import torch
from torch import Tensor

from sheeprl.nn.shortcuts import gradients, switch
from sheeprl.nn.shortcuts.functions import tanh


def gate(h: Tensor, gates: Tensor) -> Tensor:
    """The next h. The last axis of `gates` holds the reset gate, the candidate and the update gate."""
    if switch.own_backward_for(gates):
        return gradients.Gate.apply(h, gates)
    reset, candidate, update = gates.chunk(3, -1)
    return torch.lerp(h, tanh(reset.sigmoid() * candidate), (update - 1).sigmoid_())


def restarted(x: Tensor, keep: Tensor, initial: Tensor) -> Tensor:
    """`initial` in the rows where `keep` is 0. It must be 0 in the others."""
    if switch.own_backward_for(x):
        return gradients.ScaleAndShift.apply(x, keep, initial)
    return torch.addcmul(initial, x, keep)
