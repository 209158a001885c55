"""Stand-ins for functions whose CPU kernels are slow."""

import torch
from torch import Tensor

from sheeprl.nn.shortcuts import switch

_VECTOR = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8  # floats


def tanh(x: Tensor) -> Tensor:
    """Torch leaves tanh to MKL, where it can take four times as long as a sigmoid."""
    return (2 * (2 * x).sigmoid_()).sub_(1) if switch.pays_for(x, 2**13) else x.tanh()


def softmax(logits: Tensor) -> Tensor:
    """The CPU kernel vectorises over the last axis, so a few classes are several times faster along the first."""
    if switch.is_on() and logits.is_cpu and logits.ndim == 3 and logits.shape[-1] < _VECTOR and logits.numel() >= 2**9:
        return logits.permute(2, 0, 1).softmax(0).permute(1, 2, 0).contiguous()
    return logits.softmax(-1)
