"""A folder with one .npz file for each episode."""

import difflib
import logging
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from sheeprl.data.episode import KEYS, BadEpisode, Episode, Source, flat
from sheeprl.envs.codec.spaces import nested
from sheeprl.errors import UserError, did_you_mean
from sheeprl.files import natural_order, replacing
from sheeprl.text import printable

log = logging.getLogger(__name__)

_CONVERT = "Save it again with the keys " + ", ".join(KEYS)
# Keys that tell another program's files, and how its rows lie.
_FOREIGN = {
    ("is_first", "is_last", "is_terminal"): (
        "a chunk of the official DreamerV3's replay, which has each action beside the observation that it was taken "
        f"at. Chain the chunks and cut them at is_first. {_CONVERT}: every observation, action[:-1] in the env's "
        "units, reward[1:], is_terminal[1:], and is_last[1:] & ~is_terminal[1:]."
    ),
    ("action", "reward", "discount"): (
        "an episode of dreamerv3-torch or DreamerV2, which has each action beside the observation that it led to. "
        f"{_CONVERT}: every observation, action[1:] in the env's units, reward[1:], discount[1:] == 0, and zeros."
    ),
}


def files_in(folder: Path) -> list[Path]:
    """Hidden ones, such as those that macOS puts beside copied files, are left out."""
    found = (file for file in folder.iterdir() if file.suffix.lower() == ".npz" and not file.name.startswith("."))
    return sorted(filter(Path.is_file, found), key=natural_order)


class NpzFiles(Source):
    def __init__(self, path: Path) -> None:
        self.name, self.path = str(path), path

    def __iter__(self) -> Iterator[tuple[str, Episode]]:
        for file in files_in(self.path) if self.path.is_dir() else [self.path]:
            try:
                with file.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
                    episode = _episode(archive)
            except BadEpisode as problem:
                raise UserError(f"{file}: {problem}") from problem
            except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
                raise UserError(f"{file} cannot be read ({error}). Save it again, or move it away.") from error
            if episode:
                yield str(file), episode
            else:
                log.warning("%s is left out, as it has none of the keys %s.", printable(str(file)), ", ".join(KEYS))


def _episode(archive: Any) -> Episode | None:
    """Other keys are never read. None for a file that is something else."""
    roots = {key.partition("/")[0] for key in archive}
    if missing := [key for key in KEYS if key not in roots]:
        for telling, what in _FOREIGN.items():
            if roots.issuperset(telling):
                raise BadEpisode(f"it is {what}")
        if not any(difflib.get_close_matches(root.lower(), KEYS, cutoff=0.8) for root in roots):
            return None
        near = did_you_mean(missing[0], roots - {*KEYS}).replace("Did you mean", "Is it")
        raise BadEpisode(f"it has no key {missing[0]}, only {', '.join(sorted(roots))}.{near} {_CONVERT}.")
    leaves = {tuple(key.split("/")): _array(archive, key) for key in archive if key.partition("/")[0] in KEYS}
    return _with_tuples(nested(leaves))


def _array(archive: Any, key: str) -> np.ndarray:
    try:
        return archive[key]
    except ValueError as error:
        raise BadEpisode(
            f"{key} is not a plain array, and is never unpickled. Save an array of numbers, or for a dict one for "
            f"each entry, as {key}/<entry>."
        ) from error


def _with_tuples(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    parts, positions = {key: _with_tuples(part) for key, part in value.items()}, [*map(str, range(len(value)))]
    return tuple(parts[key] for key in positions) if parts.keys() == {*positions} else parts


class NpzWriter:
    """Numbers its files after those that are there, or that another writer adds meanwhile."""

    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"record={folder} cannot be a folder: {error.strerror}. Choose another.") from error
        taken = (re.fullmatch(r"episode_([0-9]+)", file.stem) for file in files_in(folder))
        self.folder, self.next = folder, max((int(match[1]) + 1 for match in taken if match), default=0)

    def write(self, episode: Episode) -> Path:
        arrays: Any = flat(episode)
        with replacing(path := self._claim()) as file:
            np.savez_compressed(file, **arrays)
        return path

    def _claim(self) -> Path:
        """The next free name. It holds an empty file until the episode is whole."""
        while True:
            path, self.next = self.folder / f"episode_{self.next:05d}.npz", self.next + 1
            with suppress(FileExistsError):
                path.touch(exist_ok=False)
                return path
