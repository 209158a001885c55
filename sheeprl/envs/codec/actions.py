"""The agent's action, and its translation into the env's.

The agent's action is one float32 vector: a one-hot vector for each categorical choice, then one number in [-1, 1]
for each element of a Box.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from gymnasium import Space, spaces

from sheeprl.envs.codec.spaces import integer_ranges, leaves, one_hot
from sheeprl.errors import UserError

log = logging.getLogger(__name__)

_UNBOUNDED = 2.0**52  # a bound beyond this stands for infinity


@dataclass(frozen=True)
class ActionPart:
    kind: Literal["discrete", "multi_discrete", "multi_binary", "box"]
    shape: tuple[int, ...]
    dtype: str
    low: tuple[int | float, ...]
    high: tuple[int | float, ...]

    @classmethod
    def of(cls, space: Space) -> Self:
        if isinstance(space, spaces.Box):
            return cls("box", tuple(map(int, space.shape)), str(space.dtype), *_finite_bounds(space))
        if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            raise UserError(
                f"The action space has a {type(space).__name__} part. Wrap the env so that its actions are made of "
                "Box, Discrete, MultiDiscrete and MultiBinary."
            )
        starts, counts = integer_ranges(space)
        ends = tuple(start + count - 1 for start, count in zip(starts, counts, strict=True))
        kind: Any = "multi_binary" if isinstance(space, spaces.MultiBinary) else "multi_discrete"
        kind = "discrete" if isinstance(space, spaces.Discrete) else kind
        return cls(kind, tuple(map(int, space.shape or ())), str(space.dtype), tuple(starts), ends)

    @property
    def counts(self) -> list[int]:
        """Classes of each categorical choice."""
        return [] if self.kind == "box" else [int(b - a) + 1 for a, b in zip(self.low, self.high, strict=True)]

    def decode(self, classes: Iterator[int], numbers: Iterator[float]) -> Any:
        """Take this part's share from the two streams."""
        if self.kind == "discrete":
            return self.low[0] + next(classes)
        if self.kind == "box":
            share = (np.fromiter(numbers, np.float64, len(self.low)) + 1) / 2
            values = np.clip((1 - share) * self.low + share * self.high, self.low, self.high)
            values = values if np.dtype(self.dtype).kind == "f" else np.rint(values)
        else:
            values = np.array([start + next(classes) for start in self.low])
        return values.astype(self.dtype).reshape(self.shape)


def _finite_bounds(space: spaces.Box) -> tuple[tuple[float, ...], tuple[float, ...]]:
    low, high = space.low.astype(np.float64).ravel(), space.high.astype(np.float64).ravel()
    no_low = ~space.bounded_below.ravel() | (low < -_UNBOUNDED)
    no_high = ~space.bounded_above.ravel() | (high > _UNBOUNDED)
    if no_low.any() or no_high.any():
        log.warning(
            "The action space %s is unbounded. Actions go at most 1 from the finite bound, or from 0 if there is "
            "none; declare bounds for more.",
            space,
        )
    finite_low = np.where(no_low, np.where(no_high, -1, high - 1), low)
    finite_high = np.where(no_high, np.where(no_low, 1, low + 1), high)
    return tuple(finite_low.tolist()), tuple(finite_high.tolist())


@dataclass(frozen=True)
class ActionCodec:
    parts: tuple[ActionPart, ...]
    structure: Any  # dicts and lists that nest as the space's Dicts and Tuples do, with None for each part

    @classmethod
    def of(cls, space: Space) -> Self:
        codec = cls(tuple(ActionPart.of(leaf) for _, leaf in leaves(space)), _structure(space))
        if not codec.size:
            raise UserError(f"The action space {space} is empty, so there is nothing to learn. Give the env an action.")
        return codec

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """Classes of each categorical choice."""
        return tuple(count for part in self.parts for count in part.counts)

    @cached_property
    def continuous(self) -> int:
        return sum(len(part.low) for part in self.parts if part.kind == "box")

    @property
    def size(self) -> int:
        return sum(self.counts) + self.continuous

    def decode(self, action: np.ndarray) -> Any:
        """A member of the env's action space, whatever numbers come in."""
        *choices, numbers = self._split(np.nan_to_num(action))
        streams = (int(choice.argmax()) for choice in choices), iter(numbers.clip(-1, 1))
        return _fill(self.structure, (part.decode(*streams) for part in self.parts))

    def random(self, rng: np.random.Generator, legal: np.ndarray | None) -> np.ndarray:
        scores = rng.random(sum(self.counts)) + (0 if legal is None else legal)
        classes = np.array([choice.argmax() for choice in self._split(scores)[:-1]])
        return np.append(one_hot(classes, self.counts), rng.uniform(-1, 1, self.continuous)).astype(np.float32)

    def mask_positions(self, mask_size: int) -> tuple[int, ...] | None:
        """For each class, where a mask of this size rules on it (-1: always legal). None if the size does not fit.

        A mask has an entry per class. It may also have one entry per MultiBinary bit: whether the bit may be 1.
        """
        if mask_size == sum(self.counts):
            return tuple(range(mask_size))
        ruled = [part.kind != "multi_binary" or c == 1 for part in self.parts for n in part.counts for c in range(n)]
        return tuple(np.where(ruled, np.cumsum(ruled) - 1, -1).tolist()) if sum(ruled) == mask_size else None

    def allow_some(self, legal: np.ndarray) -> np.ndarray:
        """A choice with no legal class, as on an episode's last row, is left free."""
        return np.concatenate([choice | ~choice.any() for choice in self._split(legal)[:-1]])

    def describe(self) -> str:
        choices = f"choices among {list(self.counts)}" if self.counts else ""
        return " and ".join(filter(None, (choices, f"{self.continuous} continuous" if self.continuous else "")))

    def _split(self, vector: np.ndarray) -> list[np.ndarray]:
        return np.split(vector, np.cumsum(self.counts, dtype=int))


def _structure(space: Space) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _structure(part) for key, part in space.spaces.items()}
    return [_structure(part) for part in space.spaces] if isinstance(space, spaces.Tuple) else None


def _fill(structure: Any, values: Iterator[Any]) -> Any:
    if isinstance(structure, dict):
        return {key: _fill(part, values) for key, part in structure.items()}
    return next(values) if structure is None else tuple([_fill(part, values) for part in structure])
