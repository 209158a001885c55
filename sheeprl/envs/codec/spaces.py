"""Walking nested Gymnasium spaces and their values."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import ArrayLike

Batch = tuple[int, ...]  # the leading axes of a value: none, or the envs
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


def over_leaves(space: Space, value_at: Callable[[Place], Any], place: Place = ()) -> Any:
    """Dicts and tuples that nest as the space does."""
    if isinstance(space, spaces.Dict):
        return {key: over_leaves(part, value_at, (*place, key)) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(over_leaves(part, value_at, (*place, position)) for position, part in enumerate(space.spaces))
    return value_at(place)


def nested(leaves: dict[Place, Any]) -> Any:
    """The dicts and tuples that hold each value at its place. A position that has none holds None."""
    if () in leaves or not leaves:
        return leaves.get(())
    steps = dict.fromkeys(place[0] for place in leaves)
    parts = {step: nested({place[1:]: x for place, x in leaves.items() if place[0] == step}) for step in steps}
    positions = [step for step in steps if isinstance(step, int)]
    return tuple(map(parts.get, range(max(positions) + 1))) if positions else parts


def as_space(nest: Any) -> Space:
    """From dicts and tuples of spaces. A position that holds None has a single value."""
    if isinstance(nest, dict):
        return spaces.Dict({key: as_space(part) for key, part in nest.items()})
    if isinstance(nest, tuple):
        return spaces.Tuple(map(as_space, nest))
    return spaces.Discrete(1) if nest is None else nest


def whole_numbers(starts: ArrayLike, counts: ArrayLike, shape: tuple[int, ...]) -> Space:
    if not shape:
        return spaces.Discrete(np.ravel(counts)[0], start=np.ravel(starts)[0])
    return spaces.MultiDiscrete(np.reshape(counts, shape), start=np.reshape(starts, shape))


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
    """One one-hot vector per class index along the last axis, laid end to end."""
    vector = np.zeros((*classes.shape[:-1], sum(counts)), np.float32)
    np.put_along_axis(vector, np.cumsum(counts, dtype=int) - np.array(counts, int) + classes.astype(int), 1, -1)
    return vector
