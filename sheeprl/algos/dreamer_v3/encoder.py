"""The encoder, which turns images and vectors into one embedding."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from sheeprl.config.algo import Network
from sheeprl.envs.codec.fields import ImageField
from sheeprl.envs.rows import observation_key
from sheeprl.nn.device import Tensors
from sheeprl.nn.factory import LayerFactory
from sheeprl.nn.shortcuts.slices import in_slices

_LEAST_SIDE = 4
MakeConv = Callable[..., nn.Module]


def joined_images(rows: Tensors, fields: Sequence[ImageField]) -> Tensor:
    """The images, joined along their channels and still uint8."""
    parts = [rows[observation_key(field.key)] for field in fields]
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)


def centered(pixels: Tensor) -> Tensor:
    return pixels.float().div_(255).sub_(0.5)


def to_pixels(image: Tensor) -> Tensor:
    return ((image + 0.5) * 255).round().clamp(0, 255).to(torch.uint8)


def halvings(side: int) -> int:
    """How many stages bring an image down to 4x4, or to 6x6 from a side of 96."""
    return (side // _LEAST_SIDE).bit_length() - 1


def conv_blocks(layers: LayerFactory, conv: MakeConv, channels: Sequence[int]) -> list[nn.Module]:
    return [layer for a, b in pairwise(channels) for layer in (conv(layers, a, b), *layers.activate(b))]


class ImageEncoder(nn.Module):
    """Downsampling convolutions from the images to a flat embedding."""

    def __init__(
        self, layers: LayerFactory, fields: Sequence[ImageField], conv: MakeConv, channels: Sequence[int]
    ) -> None:
        super().__init__()
        side = fields[0].side
        self.fields = fields
        self.convs = nn.Sequential(*conv_blocks(layers, conv, [sum(field.channels for field in fields), *channels]))
        self.size = (side >> len(channels)) ** 2 * channels[-1]
        self.largest_activation = (side // 2) ** 2 * channels[0]

    def forward(self, rows: Tensors) -> Tensor:
        return in_slices(self.encode, joined_images(rows, self.fields), self.largest_activation)

    def encode(self, pixels: Tensor) -> Tensor:
        return self.convs(centered(pixels)).flatten(1)


class Encoder(nn.Module):
    """Concatenates the embeddings of the images and of the vectors."""

    def __init__(self, layers: LayerFactory, inputs: int, shape: Network, image: Any) -> None:
        """`image` is a module from rows to [N, image.size], or None."""
        super().__init__()
        self.image = image
        self.vector = layers.blocks(inputs, shape.dense_units, shape.mlp_layers) if inputs else None
        self.size = (image.size if image else 0) + (shape.dense_units if inputs else 0)

    def forward(self, rows: Tensors) -> Tensor:
        """N rows -> [N, size]."""
        parts = [self.image(rows)] if self.image else []
        if self.vector:
            parts.append(self.vector(rows["vector"]))
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)
