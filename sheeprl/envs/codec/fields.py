"""One part of an observation, and how it becomes a uint8 image or a vector of floats."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
from gymnasium import Space, spaces

from sheeprl.envs.codec import images
from sheeprl.envs.codec.spaces import Batch, Place, at, integer_ranges, one_hot, to_array, whole_numbers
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
    """One array of an observation, and where in the observation it is."""

    key: str
    place: Place
    given_shape: tuple[int, ...]
    given_dtype: str | None = field(default=None, compare=False, kw_only=True)  # None before format 3

    def read(self, observation: Any, batch: Batch = ()) -> np.ndarray:
        shape = (*batch, *self.given_shape)
        try:
            value = to_array(at(observation, self.place))
        except (LookupError, TypeError, ValueError) as error:
            raise self.mismatch(f"cannot be read from this {type(observation).__name__} ({error!r})") from error
        if value.dtype.kind not in "biuf":
            raise self.mismatch(f"is not numeric ({value.dtype})")
        if value.shape != shape and value.squeeze().shape != tuple(n for n in shape if n != 1):
            raise self.mismatch(f"has shape {value.shape}, not {shape}")
        if value.dtype.kind == "f" and not (np.abs(value) <= np.finfo(np.float32).max).all():
            raise NotFinite(f"the observation {self.key!r} is NaN or infinite")
        return value.reshape(shape)

    def mismatch(self, how: str) -> Mismatch:
        return Mismatch(f"{self.key!r} {how}")


@dataclass(frozen=True)
class VectorField(Field):
    """Numbers are flattened as they are. Each element of a Discrete or MultiDiscrete becomes one-hot."""

    starts: tuple[int, ...] = ()
    counts: tuple[int, ...] = ()
    dtype: Literal["float32", "float64"] = field(default="float32", compare=False)  # in rows

    @classmethod
    def of(cls, key: str, place: Place, space: Space, precise: bool) -> Self:
        """A `precise` row keeps a small signal on a large offset, whatever dtype the space declares."""
        assert space.shape is not None
        starts, counts = (
            integer_ranges(space) if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) else ([], [])
        )
        shape, dtype = tuple(map(int, space.shape)), "float64" if precise and not counts else "float32"
        return cls(key, place, shape, tuple(starts), tuple(counts), dtype, given_dtype=str(space.dtype))  # type: ignore[arg-type]

    @property
    def size(self) -> int:
        return sum(self.counts) or math.prod(self.given_shape)

    def encode(self, observation: Any, batch: Batch = ()) -> np.ndarray:
        values = self.read(observation, batch).reshape(*batch, -1)
        if not self.counts:
            return values.astype(self.dtype)
        classes = values - np.array(self.starts)
        if (outside := ((classes < 0) | (classes >= self.counts) | (classes % 1 != 0)).any(-1)).any():
            raise self.mismatch(
                f"is {values[outside][0].tolist()}, outside {list(self.counts)} values from {list(self.starts)}"
            )
        return one_hot(classes, self.counts)

    def decode(self, vector: np.ndarray) -> Any:
        """The env's form of a vector, or of a batch of them."""
        if self.counts:
            classes = [part.argmax(-1) for part in np.split(vector, np.cumsum(self.counts)[:-1], -1)]
            vector = np.add(self.starts, np.stack(classes, -1))
        elif self.given_dtype == "float32":
            vector = vector.astype(np.float32)
        return vector.reshape((*vector.shape[:-1], *self.given_shape))[()]

    def space(self) -> Space:
        if self.counts:
            return whole_numbers(self.starts, self.counts, self.given_shape)
        dtype = "float32" if self.given_dtype == "float32" else self.dtype
        return spaces.Box(-np.inf, np.inf, self.given_shape, np.dtype(dtype).type)

    def describe(self) -> str:
        return f"{self.key}: {self.given_shape} as a {'one-hot ' if self.counts else ''}vector of {self.size}"


@dataclass(frozen=True)
class ImageField(Field):
    """An image, which is stored as a square of bytes with its channels last."""

    layout: str
    black: float
    white: float
    side: int
    grayscale: bool

    @classmethod
    def of(cls, key: str, place: Place, space: Space, side: int, grayscale: bool, order: str | None) -> Self:
        shape = tuple(map(int, space.shape or ()))
        layout = images.layout_of(shape, order)
        if layout is None or not isinstance(space, spaces.Box | spaces.MultiBinary):
            raise UserError(f"{key!r} is {space}, which cannot be read as an image. List it in algo.mlp_keys.encoder.")
        black, white = (space.low.min(), space.high.max()) if isinstance(space, spaces.Box) else (0, 1)
        if not -np.inf < black < white < np.inf:
            raise UserError(f"{key!r} needs finite bounds to be read as an image. Or list it in algo.mlp_keys.encoder.")
        return cls(key, place, shape, layout, float(black), float(white), side, grayscale, given_dtype=str(space.dtype))

    @property
    def channels(self) -> int:
        size = dict(zip(self.layout, self.given_shape, strict=True))
        colours = size.get("C", 1)
        return size.get("N", 1) * (1 if self.grayscale and colours == 3 else colours)

    @property
    def is_lossless(self) -> bool:
        """Whether the stored image holds exactly what the env gave."""
        same_size = all(n == self.side for axis, n in zip(self.layout, self.given_shape, strict=True) if axis in "HW")
        return same_size and math.prod(self.given_shape) == self.side**2 * self.channels and self.holds_bytes

    @property
    def holds_bytes(self) -> bool:
        return (self.black, self.white) == (0, 255)

    def space(self) -> Space:
        """The env's own image space if nothing is lost, and else that of the stored image."""
        return spaces.Box(
            0, 255, self.given_shape if self.is_lossless else (self.side, self.side, self.channels), np.uint8
        )

    def misfit(self, pixels: np.ndarray) -> str | None:
        """How pixels are on another scale than the declared one, so that they would turn black or white."""
        low, high, slack = pixels.min(), pixels.max(), (self.white - self.black) / 2
        if (
            low < self.black - slack
            or high > self.white + slack
            or (self.holds_bytes and high <= 1 and (pixels % 1).any())
        ):
            return f"goes from {low:g} to {high:g}, and the env's images from {self.black:g} to {self.white:g}"
        return None

    def encode(self, observation: Any, batch: Batch = ()) -> np.ndarray:
        pixels = self.read(observation, batch)
        if pixels.dtype != np.uint8 or not self.holds_bytes:
            if misfit := self.misfit(pixels):
                raise self.mismatch(misfit)
            pixels = np.rint((pixels - self.black) * (255 / (self.white - self.black))).clip(0, 255).astype(np.uint8)
        return images.to_screen(pixels, self.layout, self.side, self.grayscale)

    def decode(self, screen: np.ndarray) -> np.ndarray:
        """The env's form of an image, or of a batch of them."""
        if screen.ndim > 3:
            return np.stack([self.decode(one) for one in screen])
        pixels = images.from_screen(screen, self.layout, self.given_shape)
        if self.holds_bytes:
            return pixels
        return (self.black + pixels / 255 * (self.white - self.black)).astype(np.float32)

    def describe(self) -> str:
        return f"{self.key}: {self.given_shape} {self.layout} as a {self.side}x{self.side}x{self.channels} image"
