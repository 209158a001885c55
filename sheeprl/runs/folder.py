"""Where everything lies in a run's folder. No path is stored, so the folder can be moved or copied."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Self

import yaml
from filelock import FileLock, Timeout

from sheeprl.config.schema import Config
from sheeprl.errors import UserError
from sheeprl.files import replacing

_CONFIG_HEADER = (
    "# The values in effect. Editing this file changes nothing: a resume reads the checkpoint's own config,\n"
    "# and takes changes as key=value on the command line.\n"
)


def versions(parent: Path) -> list[Path]:
    """The version_<n> folders, oldest first."""
    return _numbered(parent, r"version_(\d+)")


def new_version(parent: Path) -> Path:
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
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise UserError(
            f"Cannot make a folder in {parent}: {error.strerror}. Use a place that you can write to."
        ) from error
    return parent / f"version_{number}"


def named_run(config: Config) -> Path:
    """The folder that holds a run's versions."""
    return Path(config.log_root).expanduser() / config.root_dir / config.run_name


@dataclass(frozen=True)
class RunFolder:
    path: Path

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
        return _numbered(self.path / "checkpoint", r"ckpt_(\d+)_0\.ckpt")

    def replay(self, rank: int) -> Path:
        return self.path / "memmap_buffer" / f"rank_{rank}"

    def write_config(self, config: Config) -> None:
        with replacing(self.path / "config.yaml") as file:
            file.write(
                (_CONFIG_HEADER + yaml.safe_dump(config.to_tree(), sort_keys=False, allow_unicode=True)).encode()
            )

    def copy_logs_from(self, source: "RunFolder") -> None:
        """So that a run which branches off has its whole history. Opening the logs cuts what came later."""
        for pattern in ("events.out.tfevents.*", "episodes.csv", "metrics.csv"):
            for file in source.path.glob(pattern):
                shutil.copyfile(file, self.path / file.name)

    def clear_debris(self, damaged: list[Path]) -> None:
        for file in (self.path / "checkpoint").glob("*.tmp"):
            file.unlink()
        for file in damaged:
            file.replace(file.with_name(f"{file.name}.damaged"))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system holds the lock, so it goes when its process does."""
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=1)
        except Timeout:
            raise UserError(
                f"Another process is training in {self.path}. Stop it first, or branch off with another run_name."
            ) from None
        try:
            yield
        finally:
            lock.release()


def _numbered(folder: Path, pattern: str) -> list[Path]:
    found = [(int(match[1]), path) for path in folder.glob("*") if (match := re.fullmatch(pattern, path.name))]
    return [path for _, path in sorted(found)]
