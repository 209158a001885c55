"""Opening a name in `data.source` as a source of episodes, and inferring spaces where no env declares them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from sheeprl.data import minari_datasets, npz
from sheeprl.data.episode import BadEpisode, Episode, Source, Spaces, checked, flat
from sheeprl.envs.codec.spaces import as_space, whole_numbers
from sheeprl.errors import UserError

_KINDS = "Give a folder of .npz files, a Minari dataset's id or folder, or a run's folder."
_MOST_CLASSES = 1024


def open_source(name: str | Path) -> Source:
    path = Path(name).expanduser()
    if not path.exists() and minari_datasets.ID.fullmatch(str(name)):
        if not (path := minari_datasets.folder_of(str(name))).exists():
            raise UserError(
                f"There is no Minari dataset {name} in {path.parent}. Fetch it with: minari download {name}"
            )
    elif not path.exists():
        raise UserError(f"{name} does not exist. {_KINDS}")
    if folder := minari_datasets.data_folder(path):
        return minari_datasets.MinariEpisodes(str(name), folder)
    if path.suffix == ".ckpt" or any(
        next(path.glob(f"{up}*.ckpt"), None) for up in ("", "checkpoint/", "version_*/*/")
    ):
        from sheeprl.data.run_replay import RunReplay  # reading a checkpoint takes torch

        return RunReplay(path)
    if npz.files_in(path) if path.is_dir() else path.suffix.lower() == ".npz":
        return npz.NpzFiles(path)
    inner = next(path.glob("*/*.npz"), None)
    raise UserError(
        f"{name} holds no episodes. {_KINDS}" + f" There are some in {inner and inner.parent}." * bool(inner)
    )


def episodes_of(source: Source) -> Iterator[tuple[str, Episode]]:
    """The source's episodes, checked. One without a step is left out."""
    for place, episode in source:
        try:
            episode = checked(episode)
        except BadEpisode as problem:
            raise UserError(f"{place}: {problem}") from problem
        if len(episode["rewards"]):
            yield place, episode


@dataclass
class Seen:
    """The range and the kind of numbers under one key, over all rows."""

    low: np.ndarray
    high: np.ndarray
    is_whole: bool = True
    is_typed_whole: bool = True
    dtype: type = np.float32

    def add(self, rows: np.ndarray) -> None:
        if rows[0].size == self.low.size:  # the encoder names the episode that differs
            rows = rows.reshape(-1, *self.low.shape)
            self.low, self.high = np.minimum(self.low, rows.min(0)), np.maximum(self.high, rows.max(0))
            self.dtype = np.float64 if rows.dtype == np.float64 else self.dtype
            self.is_typed_whole &= rows.dtype.kind != "f"
            self.is_whole &= rows.dtype.kind != "f" or not (rows % 1).any()

    def classes(self, shape: tuple[int, ...]) -> Space | None:
        starts = np.minimum(self.low, 0).astype(int)
        counts = self.high.astype(int) - starts + 1
        return whole_numbers(starts, counts, shape) if self.is_whole and counts.max() <= _MOST_CLASSES else None

    def as_observation(self) -> Space:
        shape, top = self.low.shape, self.high.max()
        if not shape and (classes := self.classes(shape)):
            return classes
        if len(shape) > 1 and self.low.min() >= 0 and top <= 1:
            return spaces.Box(0, 1, shape)
        if len(shape) > 1 and self.low.min() >= 0 and top <= 255 and self.is_whole:
            return spaces.Box(0, 255, shape, np.uint8)
        return spaces.Box(-np.inf, np.inf, shape, self.dtype)

    def as_action(self) -> Space:
        shape = self.low.shape
        if (self.is_typed_whole or not shape) and (classes := self.classes(() if self.low.size == 1 else shape)):
            return classes
        return spaces.Box(np.array(self.low, np.float32), np.array(self.high, np.float32), shape)


def spaces_of(sources: Sequence[Source]) -> Spaces:
    """The spaces that a source declares, or else the smallest that hold all the data."""
    if declared := next((source.spaces for source in sources if source.spaces), None):
        return declared
    seen: dict[str, Seen] = {}
    first = None
    for _, episode in (pair for source in sources for pair in episodes_of(source)):
        first = first or episode
        for key, rows in flat(episode).items():
            if rows.dtype.kind in "biuf":
                seen.setdefault(key, Seen(rows[0].astype(float), rows[0].astype(float))).add(rows)
    if first is None:
        raise no_episodes(sources)

    def space(value: Any, key: str) -> Any:
        if isinstance(value, dict | tuple):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            parts = {step: space(part, f"{key}/{step}") for step, part in items}
            return parts if isinstance(value, dict) else tuple(parts.values())
        if key not in seen:
            return spaces.Text(1)
        return seen[key].as_action() if key.startswith("actions") else seen[key].as_observation()

    return Spaces(*(as_space(space(first[key], key)) for key in Spaces._fields))


def no_episodes(sources: Sequence[Source]) -> UserError:
    names = ", ".join(source.name for source in sources)
    return UserError(f"There is no episode with a step in {names}. See howto/recorded_data.md for the keys to save.")
