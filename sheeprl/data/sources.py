"""Opening a name in `data.source` as a source of episodes, and inferring spaces where no env declares them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from sheeprl.config.schema import DataConfig, Reading
from sheeprl.config.targets import locate
from sheeprl.data import minari_datasets, tables
from sheeprl.data.episode import BadEpisode, Episode, Recorded, Source, Spaces, checked, each_array, flat
from sheeprl.data.files import Files, files_in
from sheeprl.envs.codec.spaces import as_space, whole_numbers
from sheeprl.errors import UserError

_KINDS = (
    "Give a CSV, Parquet, .npz or HDF5 file, a folder of those, a Minari dataset's id or folder, or a run's folder."
)
_MOST_CLASSES = 1024
_MOST_TABLE_CLASSES = 32  # a table has no types, and a setting with more steps than this is a quantity

Reward = Callable[[Any, Any, Any], float]


def open_source(name: str | Path, options: Reading | None = None) -> Source:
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
    if not (files := files_in(path, options := options or Reading())):
        raise UserError(f"{name} holds no episodes. {_KINDS}")
    return Files(path, files, options)


def episodes_of(source: Source, reward: Reward | None = None, with_rewards: bool = True) -> Iterator[Recorded]:
    """The source's episodes, checked, with the rewards of the function if there is one. Empty ones are left out."""
    for recorded in source:
        episode = recorded.episode
        try:
            if reward or not with_rewards:
                steps = len(episode["terminations"])
                episode = checked(episode | {"rewards": np.zeros(steps)})
            if reward:
                episode["rewards"] = np.array([_reward_at(step, episode, reward) for step in range(steps)], float)
            elif "rewards" not in episode:
                raise BadEpisode("it has no rewards. Name them in data.columns.rewards, or a function in data.reward.")
            episode = checked(episode)
        except BadEpisode as problem:
            raise UserError(f"{recorded.place}: {problem}") from problem
        if len(episode["rewards"]):
            yield recorded._replace(episode=episode)


def reward_function(options: Reading) -> Reward | None:
    return locate(options.reward, "data.reward") if options.reward else None


def _reward_at(step: int, episode: Episode, reward: Reward) -> float:
    rows = [("observations", step), ("actions", step), ("observations", step + 1)]
    value = np.asarray(reward(*(each_array(itemgetter(row), episode[key]) for key, row in rows)))
    if value.size != 1 or value.dtype.kind not in "biuf":
        raise BadEpisode(f"data.reward gave {value} for step {step}. Return one number.")
    return value.item()


def whole_episodes(parts: Iterator[Recorded]) -> Iterator[Episode]:
    """Join the parts of long episodes."""
    held: list[Episode] = []
    for part in chain(parts, [None]):
        if held and not (part and part.continues):
            yield each_array(lambda *arrays: np.concatenate(arrays), *held) if len(held) > 1 else held[0]
            held = []
        if part:
            later = {"observations": each_array(itemgetter(slice(1, None)), part.episode["observations"])}
            held.append(part.episode | later if held else part.episode)


def recorded_repeat(data: DataConfig) -> int | None:
    """The action repeat of the sources that remember one."""
    known = {name: open_source(name, data).settings.get("action_repeat") for name in data.source}
    if len(repeats := {*known.values()} - {None}) > 1:
        raise UserError(f"The sources have different action repeats: {known}. Learn from those of one.")
    return next(iter(repeats), None)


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

    def classes(self, starts: np.ndarray, shape: tuple[int, ...], most: int = _MOST_CLASSES) -> Space | None:
        counts = self.high - starts + 1
        fits = self.is_whole and counts.max() <= most
        return whole_numbers(starts.astype(int), counts.astype(int), shape) if fits else None

    def as_observation(self) -> Space:
        shape, top = self.low.shape, self.high.max()
        if not shape and (classes := self.classes(np.minimum(self.low, 0), shape)):
            return classes
        if len(shape) > 1 and self.low.min() >= 0 and top <= 1:
            return spaces.Box(0, 1, shape)
        if len(shape) > 1 and self.low.min() >= 0 and top <= 255 and self.is_whole:
            return spaces.Box(0, 255, shape, np.uint8)
        return spaces.Box(-np.inf, np.inf, shape, self.dtype)

    def as_action(self, in_table: bool) -> Space:
        shape, is_whole = self.low.shape, self.is_whole and (self.is_typed_whole or in_table or not self.low.shape)
        most = _MOST_TABLE_CLASSES if in_table else _MOST_CLASSES
        if is_whole and (classes := self.classes(self.low, () if self.low.size == 1 else shape, most)):
            return classes
        dtype = np.int64 if is_whole else np.float32
        return spaces.Box(np.array(self.low, dtype), np.array(self.high, dtype), shape, dtype)


def spaces_of(sources: Sequence[Source]) -> tuple[Spaces, bool]:
    """The spaces that a source declares, or else the smallest that hold all the data, and `Recorded.unit_actions`."""
    if declared := next((source.spaces for source in sources if source.spaces), None):
        return declared, False
    seen: dict[str, Seen] = {}
    first = None
    for part in (part for source in sources for part in episodes_of(source, with_rewards=False)):
        first = first or part
        if part.unit_actions != first.unit_actions:
            raise UserError(f"Only one of {first.place} and {part.place} has actions scaled to [-1, 1]. Name the env.")
        for key, rows in flat({key: part.episode[key] for key in Spaces._fields}).items():
            if rows.dtype.kind in "biuf":
                rows = rows.clip(-1, 1) if part.unit_actions and key == "actions" else rows
                seen.setdefault(key, Seen(rows[0].astype(float), rows[0].astype(float))).add(rows)
    if first is None:
        raise no_episodes(sources)
    in_table = first.layout.startswith(tables.LAYOUT)

    def space(value: Any, key: str) -> Any:
        if isinstance(value, dict | tuple):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            parts = {step: space(part, f"{key}/{step}") for step, part in items}
            return parts if isinstance(value, dict) else tuple(parts.values())
        if key not in seen:
            return spaces.Text(1)
        return seen[key].as_action(in_table) if key.startswith("actions") else seen[key].as_observation()

    return Spaces(*(as_space(space(first.episode[key], key)) for key in Spaces._fields)), first.unit_actions


def no_episodes(sources: Sequence[Source]) -> UserError:
    names = ", ".join(source.name for source in sources)
    return UserError(f"There is no episode with a step in {names}. See howto/recorded_data.md for the keys to save.")
