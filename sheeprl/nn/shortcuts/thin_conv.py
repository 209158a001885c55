"""The 4x4 convolution of stride 2 and its transpose, for a CPU and a large image of only a few channels.

Each one's input gradient is the other. Torch's transpose leaves most vector lanes idle when it writes few channels.
Images are [N, channels, height, width], channels-last in memory, and the weight is [small's channels, large's, 4, 4].
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

from sheeprl.nn.shortcuts import switch

_FEW_CHANNELS = 8


def suits_thin_conv(x: Tensor, large_channels: int) -> bool:
    return large_channels <= _FEW_CHANNELS and switch.pays_for("thin_conv", x)


class Halve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, large: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(large, weight)
        return _halve(large, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor]:
        large, weight = ctx.saved_tensors
        return _double(grad, weight) if ctx.needs_input_grad[0] else None, _weight_gradient(large, weight, grad)


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, small: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(small, weight)
        return _double(small, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        small, weight = ctx.saved_tensors
        return _halve(grad, weight), _weight_gradient(grad, weight, small)


def _halve(large: Tensor, weight: Tensor) -> Tensor:
    return F.conv2d(large, weight, stride=2, padding=1)


def _double(small: Tensor, weight: Tensor) -> Tensor:
    """A plain convolution writes each 2x2 block of pixels as one pixel of four times the channels."""
    (rows, inputs, height, width), outputs = small.shape, weight.shape[1]
    taps = weight.reshape(inputs, outputs, 2, 2, 2, 2).flip(2, 4).permute(3, 5, 1, 0, 2, 4).flatten(0, 2)
    blocks = F.conv2d(small, taps, padding=1).permute(0, 2, 3, 1).unflatten(3, (2, -1))
    lines = blocks.transpose(2, 3).reshape(rows, 2 * height + 2, 2 * width + 2, outputs)
    return lines[:, 1:-1, 1:-1].contiguous().permute(0, 3, 1, 2)  # the blocks overhang by a pixel on each side


def _weight_gradient(large: Tensor, weight: Tensor, small: Tensor) -> Tensor:
    return conv2d_weight(large, weight.shape, small, stride=2, padding=1)
