"""A run's folder and its lock. No path is stored, so the folder can be moved or copied."""

import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Self

import yaml
from filelock import FileLock, Timeout

from sheeprl.config.schema import Config
from sheeprl.errors import UserError
from sheeprl.files import delete, replacing
from sheeprl.text import without_controls

_CHECKPOINT = r"ckpt_([0-9]+)_0\.ckpt"
_DEBRIS = re.compile(r"(.*\.ckpt|config\.yaml|episodes\.csv|newest_checkpoint\.txt)(\.[0-9a-f]{8})?\.tmp")
_NEWEST = "newest_checkpoint.txt"
_CONFIG_HEADER = (
    "# The values in effect. Editing this file changes nothing: a resume reads the checkpoint's own config,\n"
    "# and takes changes as key=value on the command line.\n"
)


def versions(parent: Path) -> list[Path]:
    """The version_<n> folders, oldest first."""
    return _numbered(parent.glob("*"), r"version_([0-9]+)")


def new_version(parent: Path, fix: str = "Set log_root to a place that you can write to.") -> Path:
    """Make the next version_<n>. Two processes never get the same one."""
    existing = versions(parent)
    try:
        parent.mkdir(parents=True, exist_ok=True)
        for number in count(int(existing[-1].name.removeprefix("version_")) + 1 if existing else 0):
            try:
                (parent / f"version_{number}").mkdir()
                break
            except FileExistsError:
                continue
    except OSError as error:
        raise UserError(f"Cannot make a folder in {parent}: {error.strerror}. {fix}") from error
    return parent / f"version_{number}"


def named_run(config: Config) -> Path:
    """The folder that holds a run's versions."""
    return Path(config.log_root).expanduser() / without_controls(config.root_dir) / without_controls(config.run_name)


@dataclass(frozen=True)
class RunFolder:
    path: Path = field(compare=False)
    _real: Path = field(init=False, repr=False)  # two ways to write one folder are equal

    def __post_init__(self) -> None:
        object.__setattr__(self, "_real", self.path.resolve())

    @classmethod
    def around(cls, checkpoint: Path) -> Self | None:
        """The run that a checkpoint file lies in, unless it was copied out alone."""
        parent = checkpoint.absolute().parent
        return cls(parent.parent) if parent.name == "checkpoint" else None

    @property
    def best_checkpoint(self) -> Path:
        return self.path / "checkpoint" / "best.ckpt"

    def checkpoint(self, policy_step: int) -> Path:
        return self.path / "checkpoint" / f"ckpt_{policy_step}_0.ckpt"

    def checkpoints(self) -> list[Path]:
        """Oldest first. `best.ckpt` is not among them."""
        return _numbered((self.path / "checkpoint").glob("*"), _CHECKPOINT)

    def note_newest(self, checkpoint: Path) -> None:
        with replacing(self.path / _NEWEST) as file:
            file.write(f"{checkpoint.name}\n".encode())

    def newest_written(self) -> str | None:
        """The name of the run's newest checkpoint, even if that is gone, as from a copy that is not finished."""
        note = self.path / _NEWEST
        noted = [Path(note.read_text("latin-1").strip())] if note.exists() else []
        return next((file.name for file in reversed(_numbered([*self.checkpoints(), *noted], _CHECKPOINT))), None)

    def replay(self, rank: int) -> Path:
        return self.path / "memmap_buffer" / f"rank_{rank}"

    def write_config(self, config: Config) -> None:
        with replacing(self.path / "config.yaml") as file:
            file.write(
                (_CONFIG_HEADER + yaml.safe_dump(config.to_stored(), sort_keys=False, allow_unicode=True)).encode()
            )

    def copy_logs_from(self, source: "RunFolder") -> None:
        """So that a run which branches off has its whole history. Opening the logs cuts what came later."""
        for pattern in ("events.out.tfevents.*", "episodes.csv", "metrics.csv*"):
            for file in source.path.glob(pattern):
                shutil.copyfile(file, self.path / file.name)

    def copy_best_from(self, source: "RunFolder") -> None:
        self.best_checkpoint.parent.mkdir(exist_ok=True)
        with source.best_checkpoint.open("rb") as theirs, replacing(self.best_checkpoint) as ours:
            shutil.copyfileobj(theirs, ours)

    def clear_debris(self) -> None:
        """Of a save that was cut short."""
        for file in [*self.path.glob("*.tmp"), *self.path.glob("checkpoint/*.tmp")]:
            if _DEBRIS.fullmatch(file.name):
                delete(file)


def _numbered(paths: Iterable[Path], pattern: str) -> list[Path]:
    found = [(int(match[1]), path) for path in paths if (match := re.fullmatch(pattern, path.name))]
    return [path for _, path in sorted(found)]


class Busy(UserError):
    pass


class RunLocks:
    """The locks of one command. The operating system holds them, so they go when its process does."""

    def __init__(self) -> None:
        self._held: dict[RunFolder, FileLock] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release_all_but(None)

    def acquire(self, folder: RunFolder) -> None:
        """Raises `Busy`, or OSError for a folder that cannot be written to."""
        if folder in self._held:
            return
        lock = FileLock(folder.path / ".lock")
        try:
            lock.acquire(timeout=1)
        except Timeout:
            raise Busy(
                f"Another process is training in {folder.path}. Stop it first, or branch off with another run_name."
            ) from None
        self._held[folder] = lock

    def release_all_but(self, kept: RunFolder | None) -> None:
        for folder in self._held.keys() - {kept}:
            self._held.pop(folder).release()
