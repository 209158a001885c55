"""An episode in the env's own terms, and a source of them.

    observations   o0   o1   o2        N + 1 rows
    actions        a0   a1             N rows; a0 is taken at o0
    rewards        r1   r2             N rows, as are terminations and truncations; r1 comes with o1

Where a space is a Dict or a Tuple, its entry is a dict or a tuple of such arrays.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from sheeprl.envs.codec.spaces import Place, nested
from sheeprl.envs.rows import Arrays
from sheeprl.errors import UserError

Episode = dict[str, Any]
KEYS = ("observations", "actions", "rewards", "terminations", "truncations")
SETTINGS = ("action_repeat", "clip_rewards")  # the keys of the env section that data remembers


class Spaces(NamedTuple):
    observations: Space
    actions: Space


class Recorded(NamedTuple):
    """An episode, or a part of a long one, with what its source knows of it."""

    place: str  # the words that point to it in a message
    episode: Episode
    layout: str
    continues: bool = False  # the part before, whose last observation is its first
    unit_actions: bool = False  # scaled from the env's bounds to [-1, 1]
    lost_terminal: bool = False  # it ended at a terminal state whose observation was not logged


class Source:
    """A read-only source of episodes, which holds one at a time."""

    name: str
    spaces: Spaces | None = None  # if it declares them
    settings: Mapping[str, Any] = {}  # those of `SETTINGS` that it knows

    def __iter__(self) -> Iterator[Recorded]:
        raise NotImplementedError


class BadEpisode(UserError):
    """A fault in one episode. The caller adds the episode's file or place to the message."""


def key_at(root: str, place: Place) -> str:
    return "/".join(map(str, (root, *place)))


def flat(value: Any, key: str = "") -> Arrays:
    """An episode's arrays under their keys in an .npz file, such as `observations/arm/0`."""
    if not isinstance(value, Mapping | tuple):
        return {} if value is None else {key: np.asarray(value)}
    parts = value.items() if isinstance(value, Mapping) else enumerate(value)
    return {k: x for step, part in parts for k, x in flat(part, key_at(key, (step,)) if key else str(step)).items()}


def unflattened(arrays: Arrays) -> Episode:
    """Undo `flat`."""
    return _with_tuples(nested({tuple(key.split("/")): array for key, array in arrays.items()}))


def _with_tuples(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    parts, positions = {key: _with_tuples(part) for key, part in value.items()}, [*map(str, range(len(value)))]
    return tuple(parts[key] for key in positions) if parts.keys() == {*positions} else parts


def each_array(function: Callable[..., Any], *values: Any) -> Any:
    """Apply a function to the arrays at each place of values that nest alike."""
    if isinstance(values[0], dict):
        return {key: each_array(function, *(value[key] for value in values)) for key in values[0]}
    if isinstance(values[0], tuple):
        return tuple(each_array(function, *parts) for parts in zip(*values, strict=True))
    return None if values[0] is None else function(*values)


def checked(episode: Episode) -> Episode:
    """Check that an episode's rows line up, and return it with rewards and flags as flat arrays."""
    arrays = flat(episode)
    steps = len(np.atleast_1d(next(iter(flat(episode["actions"], "actions").values()))))
    for key, array in arrays.items():
        _require_rows(key, array, steps)
    columns = {key: _column(key, arrays.get(key), steps) for key in KEYS[2:]}
    for key in KEYS[3:]:
        if not np.isin(columns[key], (0, 1)).all():
            raise BadEpisode(f"{key} has other values than 0 and 1. Save the flag that step() gave.")
        if len(early := np.flatnonzero(columns[key][:-1])):
            raise BadEpisode(
                f"{key} is set at step {early[0]}, before the last of {steps}. Save each episode by itself, from its "
                "reset to its end."
            )
        columns[key] = columns[key].astype(bool)
    return episode | columns


def _require_rows(key: str, array: np.ndarray, steps: int) -> None:
    rows, observed = len(array) if array.ndim else "no", key.startswith("observations")
    if observed and rows != steps + 1:
        raise BadEpisode(
            f"{key} has {rows} rows for {steps} actions, and needs {steps + 1}. Save the observation that reset() "
            "gave, and then the one that each step() gave."
        )
    if not observed and rows != steps:
        raise BadEpisode(f"{key} has {rows} rows for {steps} actions. Save one row for each step().")
    if array.dtype.kind == "f" and len(bad := np.argwhere(~(np.abs(array) <= np.finfo(np.float32).max))):
        raise BadEpisode(f"{key} is NaN or infinite in row {bad[0][0]}. Mend that row, or leave the episode out.")


def _column(key: str, array: np.ndarray | None, steps: int) -> np.ndarray:
    if array is None or array.size != steps or array.dtype.kind not in "biuf":
        found = "nested" if array is None else f"{array.dtype} of shape {array.shape}"
        raise BadEpisode(f"{key} is {found}. Save one number for each step().")
    return array.ravel()
