"""Layers that halve or double [N, height, width, channels] images.

Channels-last is the fast layout for convolutions, and lets a norm over the last axis be one over channels.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sheeprl.nn.factory import LayerFactory
from sheeprl.nn.shortcuts import switch
from sheeprl.nn.shortcuts.thin_conv import Double, Halve, suits_thin_conv


class _Conv(nn.Module):
    kernel: int

    def __init__(self, layers: LayerFactory, inputs: int, outputs: int, last: bool = False) -> None:
        super().__init__()
        area = self.kernel**2
        initial = layers.output_weight if last else None
        shape = (outputs, inputs, self.kernel, self.kernel)
        fans = (area * inputs, area * outputs)
        self.weight = nn.Parameter(initial(shape, layers.variance(*fans)) if initial else layers.weight(shape, *fans))
        self.bias = nn.Parameter(torch.zeros(outputs)) if last or layers.bias else None

    def forward(self, x: Tensor) -> Tensor:
        y = self.convolve(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        if self.bias is None:
            return y
        # Added line by line, as a sum over pixels of a few channels each makes a slow gradient.
        return (y.flatten(2) + self.bias.to(y.dtype).repeat(y.shape[2])).view_as(y)

    def convolve(self, x: Tensor) -> Tensor:
        raise NotImplementedError


class StridedConv(_Conv):
    """4x4 convolution of stride 2."""

    kernel = 4

    def convolve(self, x: Tensor) -> Tensor:
        if suits_thin_conv(x, x.shape[1]):
            return Halve.apply(x, self.weight)
        return F.conv2d(x, self.weight, stride=2, padding=1)


class TransposedConv(_Conv):
    """4x4 transposed convolution of stride 2."""

    kernel = 4

    def convolve(self, x: Tensor) -> Tensor:
        if suits_thin_conv(x, len(self.weight)):
            return Double.apply(x, self.weight.transpose(0, 1))
        return F.conv_transpose2d(x, self.weight.transpose(0, 1), stride=2, padding=1)


class PooledConv(_Conv):
    """5x5 convolution, then 2x2 max pooling."""

    kernel = 5

    def convolve(self, x: Tensor) -> Tensor:
        return F.max_pool2d(F.conv2d(x, self.weight, padding=2), 2)


class UpsampledConv(_Conv):
    """Nearest 2x upsampling, then a 5x5 convolution.

    Taps that read the same source pixel are summed first. That makes it a 6x6 transposed convolution, with 9/25 of
    the arithmetic and no upsampled image in memory.
    """

    kernel = 5

    def convolve(self, x: Tensor) -> Tensor:
        if not switch.is_on("upsampling"):
            return F.conv2d(F.interpolate(x, scale_factor=2), self.weight, padding=2)
        summed = F.avg_pool2d(self.weight, 2, stride=1, padding=1, divisor_override=1)
        return F.conv_transpose2d(x, summed.flip(2, 3).transpose(0, 1), stride=2, padding=2)
