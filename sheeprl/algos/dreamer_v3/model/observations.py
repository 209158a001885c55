"""Images as the networks see them. Acting, learning and the decoder's targets all come through here."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sheeprl.envs.codec.fields import ImageField
from sheeprl.envs.rows import observation_key
from sheeprl.nn.device import Tensors

_LEAST_SIDE = 4


def pixels(rows: Tensors, fields: Sequence[ImageField]) -> Tensor:
    """The images, joined along their channels and still uint8."""
    parts = [rows[observation_key(field.key)] for field in fields]
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)


def scaled(pixels: Tensor) -> Tensor:
    return pixels.float().div_(255).sub_(0.5)


def unscaled(image: Tensor) -> Tensor:
    return ((image + 0.5) * 255).round().clamp(0, 255).to(torch.uint8)


def halvings(side: int) -> int:
    """How many stages bring an image down to 4x4, or to 6x6 from a side of 96."""
    return (side // _LEAST_SIDE).bit_length() - 1
