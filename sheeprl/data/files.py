"""A file of episodes or a folder of them, each read by its layout, and the .npz files that evaluations record."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from sheeprl.config.schema import Reading
from sheeprl.data import arrays, dreamers, tables
from sheeprl.data.episode import BadEpisode, Episode, Recorded, Source, flat
from sheeprl.errors import UserError
from sheeprl.files import natural_order, replacing
from sheeprl.text import printable

log = logging.getLogger(__name__)

_REPEAT = "action_repeat"


def files_in(path: Path, options: Reading) -> list[Path]:
    """Hidden files and folders are left out, and so are tables beside arrays, unless `data.columns` is set."""
    hidden = (".", "~$", "__MACOSX")
    below = (x for x in path.rglob("*") if not any(part.startswith(hidden) for part in x.relative_to(path).parts))
    found = sorted(filter(Path.is_file, below), key=natural_order) if path.is_dir() else [path]
    own = [file for file in found if file.suffix.lower() in arrays.SUFFIXES]
    if own and not options.columns.observations:
        return own
    return [file for file in found if file.suffix.lower() in arrays.SUFFIXES + tables.SUFFIXES]


class Files(Source):
    def __init__(self, path: Path, files: list[Path], options: Reading) -> None:
        self.name, self.files, self.options = str(path), files, options
        self.left_out = set[str]()

    @cached_property
    def settings(self) -> dict[str, Any]:  # type: ignore[override]
        """As the first file has them. The others must agree."""
        if self.files[0].suffix.lower() not in arrays.SUFFIXES:
            return {}
        with _naming(self.files[0]), arrays.open_arrays(self.files[0]) as (file, *_):
            return _settings(file)

    def __iter__(self) -> Iterator[Recorded]:
        chunks: list[Path] = []
        for path in self.files:
            with _naming(path):
                if path.suffix.lower() in tables.SUFFIXES:
                    yield from tables.read_table(path, self.options) or self._leave_out(path)
                else:
                    yield from self._arrays(path, chunks)
        for chain in dreamers.chains(chunks):
            with _naming(chain[0]):
                yield from dreamers.read_chain(chain, self.options)

    def _arrays(self, path: Path, chunks: list[Path]) -> Iterator[Recorded]:
        with arrays.open_arrays(path) as files:
            for file in files:
                if (own := _settings(file)) and own != (self.settings or {_REPEAT: 1}):
                    raise BadEpisode(f"it has another action repeat than {self.files[0]}. Keep them apart.")
                if dreamers.is_chunk(file):
                    chunks.append(path)
                elif dreamers.is_episode(file, self.options):
                    yield from dreamers.read_episode(file, self.options)
                else:
                    yield from arrays.read_arrays(file, self.options) or self._leave_out(path, file.roots)

    def _leave_out(self, path: Path, keys: list[str] | None = None) -> list[Recorded]:
        """Other files may lie among the episodes. One that was named by itself must hold some."""
        why = f"it has none of the keys of a log, only {', '.join(keys)}" if keys else "it has none of data.columns"
        if len(self.files) == 1:
            raise BadEpisode(f"{why}. Name its own, as in data.columns.observations=<key> data.columns.actions=<key>.")
        if str(path) not in self.left_out:
            self.left_out.add(str(path))
            log.warning("%s is left out, as %s.", printable(str(path)), printable(why))
        return []


def _settings(file: arrays.ArrayFile) -> dict[str, Any]:
    return {_REPEAT: int(np.ravel(file[_REPEAT])[0])} if _REPEAT in file.keys else {}


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except BadEpisode as problem:
        raise UserError(f"{file}: {problem}") from problem


class NpzWriter:
    """Numbers its files after those that are there, or that another writer adds meanwhile."""

    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"record={folder} cannot be a folder: {error.strerror}. Choose another.") from error
        taken = (re.fullmatch(r"episode_([0-9]+)", file.stem) for file in folder.iterdir())
        self.folder, self.next = folder, max((int(match[1]) + 1 for match in taken if match), default=0)

    def write(self, episode: Episode, action_repeat: int = 1) -> Path:
        arrays: Any = flat(episode) | {_REPEAT: action_repeat}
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
