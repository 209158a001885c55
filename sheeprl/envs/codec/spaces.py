"""Walking nested Gymnasium spaces and their values."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces

Place = tuple[str | int, ...]  # the keys and positions that lead to a leaf


def leaves(space: Space, place: Place = ()) -> Iterator[tuple[Place, Space]]:
    if isinstance(space, spaces.Dict):
        for key, part in space.spaces.items():
            yield from leaves(part, (*place, key))
    elif isinstance(space, spaces.Tuple):
        for position, part in enumerate(space.spaces):
            yield from leaves(part, (*place, position))
    else:
        yield place, space


def at(value: Any, place: Place) -> Any:
    for step in place:
        value = value[step]
    return value


def to_array(value: Any) -> np.ndarray:
    """An array from what a loosely written env gives: a list, a scalar, or a tensor on any device."""
    return np.asarray(value.detach().cpu().numpy() if hasattr(value, "detach") else value)


def integer_ranges(space: spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary) -> tuple[list[int], list[int]]:
    """The least value, and the number of values, of each element."""
    if isinstance(space, spaces.MultiBinary):
        bits = int(np.prod(space.shape))
        return [0] * bits, [2] * bits
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(space.start).tolist(), np.ravel(counts).tolist()


def one_hot(classes: np.ndarray, counts: tuple[int, ...]) -> np.ndarray:
    """One one-hot vector per class index, laid end to end."""
    vector = np.zeros(sum(counts), np.float32)
    vector[np.cumsum(counts, dtype=int) - np.array(counts, int) + classes.astype(int)] = 1
    return vector
