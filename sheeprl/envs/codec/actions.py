"""The agent's action, and its translation into the env's.

The agent's action is one float32 vector: a one-hot vector for each categorical choice, then one number in [-1, 1]
for each element of a Box.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from gymnasium import Space, spaces

from sheeprl.envs.codec.spaces import Batch, Place, at, integer_ranges, leaves, one_hot, to_array, whole_numbers
from sheeprl.errors import UserError

_UNBOUNDED = 2.0**52  # a bound beyond this stands for infinity


@dataclass(frozen=True)
class ActionPart:
    """One leaf of the action space, with its bounds."""

    kind: Literal["discrete", "multi_discrete", "multi_binary", "box"]
    shape: tuple[int, ...]
    dtype: str
    low: tuple[int | float, ...]
    high: tuple[int | float, ...]
    limits: tuple[tuple[float, ...], ...] = field(default=(), compare=False)  # an env's, where they are narrower

    @classmethod
    def of(cls, space: Space, bound: float | None) -> Self:
        if isinstance(space, spaces.Box):
            return cls("box", tuple(map(int, space.shape)), str(space.dtype), *_finite_bounds(space, bound))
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

    def space(self) -> Space:
        if self.kind == "box":
            low, high = (np.reshape(bound, self.shape).astype(self.dtype) for bound in (self.low, self.high))
            return spaces.Box(low, high, self.shape, np.dtype(self.dtype).type)
        if self.kind == "multi_binary":
            return spaces.MultiBinary(self.shape)
        return whole_numbers(self.low, self.counts, self.shape)

    def covers(self, other: "ActionPart") -> bool:
        """Whether every value of `other` is also a value of this part."""
        if (self.kind == "box") != (other.kind == "box") or len(self.low) != len(other.low):
            return False
        return not self.beyond(np.array([other.low, other.high])).any()

    def sent_to(self, env: "ActionPart", unit: bool) -> "ActionPart | None":
        """This part, which came from data, in the form that an env takes. None if its values mean nothing there."""
        if len(self.low) != len(env.low):
            return None
        bounds = np.array([self.low, self.high])
        if unit:
            bounds = env.low + (bounds + 1) / 2 * np.subtract(env.high, env.low)
        low, high = map(tuple, bounds.tolist())
        if self.kind == env.kind == "box":  # a log may hold actions that its env went on to clip
            overlaps = (bounds[0] <= env.high).all() and (bounds[1] >= env.low).all()
            return replace(env, low=low, high=high, limits=(env.low, env.high)) if overlaps else None
        kind = self.kind if "box" in (self.kind, env.kind) else env.kind
        return None if env.beyond(bounds).any() else replace(env, kind=kind, low=low, high=high)

    def beyond(self, values: np.ndarray) -> np.ndarray:
        """For [N, elements], whether each lies outside its range by more than float32's rounding."""
        slack = 1e-6 * np.maximum(np.abs(self.low), np.abs(self.high))
        outside = (values < self.low - slack) | (values > self.high + slack)
        return outside if self.kind == "box" else outside | (values % 1 != 0)

    def encode(self, value: Any, batch: Batch) -> np.ndarray:
        """Its one-hot vectors, or its numbers in [-1, 1]. One beyond a Box is cut to it, as envs do."""
        values = to_array(value).astype(np.float64).reshape(*batch, len(self.low)) - self.low
        if not np.isfinite(values).all():
            raise ValueError("it is not finite")
        if self.kind == "box":
            return (2 * values / np.maximum(np.subtract(self.high, self.low), 1e-30) - 1).clip(-1, 1)
        if np.any((values < 0) | (values >= self.counts) | (values % 1 != 0)):
            raise ValueError(f"it is not whole numbers from {list(self.low)} to {list(self.high)}")
        return one_hot(values, tuple(self.counts))

    def decode(self, values: np.ndarray) -> Any:
        """From its classes, or for a Box its numbers in [-1, 1], along the last axis."""
        if self.kind == "box":
            share = (values.astype(np.float64) + 1) / 2
            values = np.clip((1 - share) * self.low + share * self.high, self.low, self.high)
            values = values.clip(self.limits[0], self.limits[1]) if self.limits else values
            values = values if np.dtype(self.dtype).kind == "f" else np.rint(values)
        else:
            values = values + self.low
        values = values.astype(self.dtype).reshape((*values.shape[:-1], *self.shape))
        return values.item() if self.kind == "discrete" and values.dtype.kind != "f" and not values.ndim else values


def _finite_bounds(space: spaces.Box, bound: float | None) -> tuple[tuple[float, ...], tuple[float, ...]]:
    low, high = space.low.astype(np.float64).ravel(), space.high.astype(np.float64).ravel()
    no_low = ~space.bounded_below.ravel() | (low < -_UNBOUNDED)
    no_high = ~space.bounded_above.ravel() | (high > _UNBOUNDED)
    if bound is None and (no_low.any() or no_high.any()):
        raise UserError(
            f"The action space {space} is unbounded, and the agent needs a range to act in. Declare bounds, take off a "
            "ClipAction wrapper that hides them, or set env.action_bound to the largest action that is of use."
        )
    reach = bound or 0
    finite_low = np.where(no_low, np.where(no_high, 0, high) - reach, low)
    finite_high = np.where(no_high, np.where(no_low, 0, low) + reach, high)
    return tuple(finite_low.tolist()), tuple(finite_high.tolist())


@dataclass(frozen=True)
class ActionCodec:
    """Translates between the agent's flat action and the env's nested one."""

    parts: tuple[ActionPart, ...]
    structure: Any  # dicts and lists that nest as the space's Dicts and Tuples do, with None for each part

    @classmethod
    def of(cls, space: Space, bound: float | None = None) -> Self:
        """An unbounded side of a Box is put `bound` away from the other side, or from 0."""
        codec = cls(tuple(ActionPart.of(leaf, bound) for _, leaf in leaves(space)), _structure(space))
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

    @cached_property
    def places(self) -> list[Place]:
        """The path to each part within the env's action."""
        return list(_places(self.structure, ()))

    def encode(self, action: Any, batch: Batch = ()) -> np.ndarray:
        """The agent's action for one of the env's."""
        try:
            parts = [
                (part, part.encode(at(action, place), batch))
                for part, place in zip(self.parts, self.places, strict=True)
            ]
        except (LookupError, TypeError, ValueError) as error:
            raise UserError(
                f"{action!r} is not an action of this env, which has {self.describe()}: {error}."
            ) from error
        parts.sort(key=lambda pair: pair[0].kind == "box")
        return np.concatenate([values for _, values in parts], -1).astype(np.float32)

    def decode(self, action: np.ndarray) -> Any:
        """A member of the env's action space, or with a leading axis a batch of them, whatever numbers come in."""
        classes, numbers = self._classes_and_numbers(np.nan_to_num(action))
        return _fill(self.structure, (part.decode(own) for part, own in self._shares(classes, numbers.clip(-1, 1))))

    def random(self, rng: np.random.Generator, legal: np.ndarray | None, batch: Batch = ()) -> np.ndarray:
        scores = rng.random((*batch, self.size))
        scores[..., : sum(self.counts)] += 0 if legal is None else legal
        classes, numbers = self._classes_and_numbers(scores)
        return np.concatenate([one_hot(classes, self.counts), 2 * numbers - 1], -1).astype(np.float32)

    def mask_positions(self, mask_size: int) -> tuple[int, ...] | None:
        """For each class, where a mask of this size rules on it (-1: always legal). None if the size does not fit.

        A mask has an entry per class. It may also have one entry per MultiBinary bit: whether the bit may be 1.
        """
        if mask_size == sum(self.counts):
            return tuple(range(mask_size))
        ruled = [part.kind != "multi_binary" or c == 1 for part in self.parts for n in part.counts for c in range(n)]
        return tuple(np.where(ruled, np.cumsum(ruled) - 1, -1).tolist()) if sum(ruled) == mask_size else None

    def allow_some(self, legal: np.ndarray) -> np.ndarray:
        """Allow every class of a choice that has no legal one, as on an episode's last row."""
        return np.concatenate([choice | ~choice.any(-1, keepdims=True) for choice in self._split(legal)[:-1]], -1)

    def describe(self) -> str:
        choices = f"choices among {list(self.counts)}" if self.counts else ""
        return " and ".join(filter(None, (choices, f"{self.continuous} continuous" if self.continuous else "")))

    def _split(self, vector: np.ndarray) -> list[np.ndarray]:
        return np.split(vector, np.cumsum(self.counts, dtype=int), -1)

    def _classes_and_numbers(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        *choices, numbers = self._split(vector)
        return np.array([choice.argmax(-1) for choice in choices], int).reshape(
            len(choices), *vector.shape[:-1]
        ).T, numbers

    def _shares(self, classes: np.ndarray, numbers: np.ndarray) -> Iterator[tuple[ActionPart, np.ndarray]]:
        left = {False: classes, True: numbers}
        for part in self.parts:
            values, size = left[part.kind == "box"], len(part.low)
            left[part.kind == "box"] = values[..., size:]
            yield part, values[..., :size]


def _structure(space: Space) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _structure(part) for key, part in space.spaces.items()}
    return [_structure(part) for part in space.spaces] if isinstance(space, spaces.Tuple) else None


def _places(structure: Any, place: Place) -> Iterator[Place]:
    if structure is None:
        yield place
    for step, part in structure.items() if isinstance(structure, dict) else enumerate(structure or ()):
        yield from _places(part, (*place, step))


def _fill(structure: Any, values: Iterator[Any]) -> Any:
    if isinstance(structure, dict):
        return {key: _fill(part, values) for key, part in structure.items()}
    return next(values) if structure is None else tuple([_fill(part, values) for part in structure])
