"""One part of an observation, and how it becomes a uint8 image or a float32 vector."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium import Space, spaces

from sheeprl.envs.codec import images
from sheeprl.envs.codec.spaces import Place, at, integer_ranges, one_hot, to_array
from sheeprl.errors import UserError

READABLE = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Mismatch(UserError):
    """An observation is not what its space says."""

    def __init__(self, finding: str) -> None:
        super().__init__(finding)
        self.finding = finding

    def __str__(self) -> str:
        return (
            f"The env breaks its declared observation_space: {self.finding}. "
            "Make the space and what reset() and step() return agree."
        )


class NotFinite(ValueError):
    """An env gave NaN or infinity."""


@dataclass(frozen=True)
class Field:
    key: str
    place: Place
    given_shape: tuple[int, ...]

    def read(self, observation: Any) -> np.ndarray:
        try:
            value = to_array(at(observation, self.place))
        except (LookupError, TypeError, ValueError) as error:
            raise self.mismatch(f"cannot be read from this {type(observation).__name__} ({error!r})") from error
        if value.dtype.kind not in "biuf":
            raise self.mismatch(f"is not numeric ({value.dtype})")
        if value.shape != self.given_shape and value.squeeze().shape != tuple(n for n in self.given_shape if n != 1):
            raise self.mismatch(f"has shape {value.shape}, not {self.given_shape}")
        if value.dtype.kind == "f" and not (np.abs(value) <= np.finfo(np.float32).max).all():
            raise NotFinite(f"the observation {self.key!r} is NaN or infinite")
        return value.reshape(self.given_shape)

    def mismatch(self, how: str) -> Mismatch:
        return Mismatch(f"{self.key!r} {how}")


@dataclass(frozen=True)
class VectorField(Field):
    """Numbers are flattened as they are. Each element of a Discrete or MultiDiscrete becomes one-hot."""

    starts: tuple[int, ...] = ()
    counts: tuple[int, ...] = ()

    @classmethod
    def of(cls, key: str, place: Place, space: Space) -> Self:
        assert space.shape is not None
        starts, counts = (
            integer_ranges(space) if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) else ([], [])
        )
        return cls(key, place, tuple(map(int, space.shape)), tuple(starts), tuple(counts))

    @property
    def size(self) -> int:
        return sum(self.counts) or math.prod(self.given_shape)

    def encode(self, observation: Any) -> np.ndarray:
        values = self.read(observation).ravel()
        if not self.counts:
            return values.astype(np.float32)
        classes = values - np.array(self.starts)
        if np.any((classes < 0) | (classes >= self.counts)):
            raise self.mismatch(f"is {values.tolist()}, outside {list(self.counts)} values from {list(self.starts)}")
        return one_hot(classes, self.counts)

    def describe(self) -> str:
        return f"{self.key}: {self.given_shape} as a {'one-hot ' if self.counts else ''}vector of {self.size}"


@dataclass(frozen=True)
class ImageField(Field):
    layout: str
    black: float
    white: float
    side: int
    grayscale: bool

    @classmethod
    def of(cls, key: str, place: Place, space: Space, side: int, grayscale: bool) -> Self:
        shape = tuple(map(int, space.shape or ()))
        layout = images.layout_of(shape)
        if layout is None or not isinstance(space, spaces.Box | spaces.MultiBinary):
            raise UserError(f"{key!r} is {space}, which cannot be read as an image. List it in algo.mlp_keys.encoder.")
        black, white = (space.low.min(), space.high.max()) if isinstance(space, spaces.Box) else (0, 1)
        if not -np.inf < black < white < np.inf:
            raise UserError(f"{key!r} needs finite bounds to be read as an image. Or list it in algo.mlp_keys.encoder.")
        return cls(key, place, shape, layout, float(black), float(white), side, grayscale)

    @property
    def channels(self) -> int:
        size = dict(zip(self.layout, self.given_shape, strict=True))
        colours = size.get("C", 1)
        return size.get("N", 1) * (1 if self.grayscale and colours == 3 else colours)

    def encode(self, observation: Any) -> np.ndarray:
        pixels = self.read(observation)
        if pixels.dtype != np.uint8 or (self.black, self.white) != (0, 255):
            pixels = np.rint((pixels - self.black) * (255 / (self.white - self.black))).clip(0, 255).astype(np.uint8)
        return images.to_screen(pixels, self.layout, self.side, self.grayscale)

    def describe(self) -> str:
        return f"{self.key}: {self.given_shape} {self.layout} as a {self.side}x{self.side}x{self.channels} image"
