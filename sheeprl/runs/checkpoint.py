"""The checkpoint file, and finding a whole one from a path that the user gave. See howto/checkpoints.md."""

import logging
import pickle
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sheeprl.config.schema import Config
from sheeprl.envs.codec import Codec
from sheeprl.errors import UserError
from sheeprl.files import replacing
from sheeprl.runs.folder import RunFolder, versions
from sheeprl.runs.migrations import FORMAT_VERSION, Checkpoint, migrate

log = logging.getLogger(__name__)

_FOLDER_FLAG = 0x10  # torch reads nothing from an entry that is marked as a folder, and leaves its tensor unfilled
_LISTED = 5


class Damaged(UserError):
    """A checkpoint, or the replay that it needs, is not whole."""


class Foreign(UserError):
    """A whole file that this trainer did not write. It may be from the original SheepRL."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.path = path

    def __str__(self) -> str:
        return f"{self.path} was not written by this trainer. Open it with the program that wrote it."


def write(path: Path, config: Config, codec: Codec, content: Checkpoint) -> None:
    header = {"format_version": FORMAT_VERSION, "config": config.to_stored(), "codec": codec.to_dict()}
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        torch.save(portable(header | content), file)


def read(path: Path, lazily: bool = False) -> Checkpoint:
    """Never runs code from the file. `lazily` maps the tensors instead of reading them."""
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=lazily)
    except pickle.UnpicklingError as error:
        raise Foreign(path) from error
    except (RuntimeError, OSError, EOFError, ValueError) as error:
        raise _corrupt(path) from error
    if not isinstance(checkpoint, dict) or "format_version" not in checkpoint:
        raise Foreign(path)
    if checkpoint["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"{path} has format_version {checkpoint['format_version']}, and this release reads up to {FORMAT_VERSION}. "
            "Update to the release that wrote it."
        )
    return migrate(checkpoint)


def read_verified(path: Path, lazily: bool = False) -> Checkpoint:
    """`torch.load` does not look at the checksums that `torch.save` writes."""
    try:
        with zipfile.ZipFile(path) as archive:
            whole = archive.testzip() is None and not any(e.external_attr & _FOLDER_FLAG for e in archive.infolist())
    except PermissionError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}. Check its permissions.") from error
    except Exception as error:  # a damaged zip directory fails in many ways
        raise _corrupt(path) from error
    if not whole:
        raise _corrupt(path)
    return read(path, lazily)


def portable(value: Any) -> Any:
    """The same tree with every array as a CPU tensor, which `weights_only` loading accepts on any machine."""
    if isinstance(value, dict):
        return {key: portable(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(portable, value))
    if isinstance(value, np.ndarray | np.generic):
        return torch.from_numpy(np.asarray(value))
    return value.detach().cpu() if isinstance(value, torch.Tensor) else value


def _corrupt(path: Path) -> Damaged:
    return Damaged(f"{path} is truncated or corrupt, or is not a checkpoint.")


@dataclass(frozen=True)
class Found:
    path: Path
    checkpoint: Checkpoint


def find(given: str | Path, check: Callable[[Path, Checkpoint], None] | None = None, lazily: bool = False) -> Found:
    """A file is taken as it is. For a folder it is the newest checkpoint that opens and passes `check`."""
    path = Path(given).expanduser()
    run = None if path.is_file() else run_at(path)
    candidates = run.checkpoints()[::-1] if run else [path]
    problems: list[str] = []
    if run and (newest := run.newest_written()) and newest not in [file.name for file in candidates]:
        problems.append(f"{run.path / 'checkpoint' / newest} is missing.")
    if not candidates and not problems:
        raise UserError(
            f"{path} {'holds no checkpoint of its own' if path.exists() else 'does not exist'}. {_nearby(path)}"
        )
    if run and (later := versions(path)[-1:]) not in ([], [run.path]):
        log.warning("%s has no checkpoint yet, so %s is used.", later[0], run.path.name)
    for candidate in candidates:
        try:
            checkpoint = read_verified(candidate, lazily)
            if check:
                check(candidate, checkpoint)
        except Damaged as problem:
            problems.append(str(problem))
            continue
        if problems:
            log.warning("%s Falling back to %s, the newest that is whole.", problems[0], candidate.name)
        return Found(candidate, checkpoint)
    advice = "No older one is whole." if run else "Give the run's folder to use its newest whole checkpoint."
    raise Damaged(f"{problems[0]} {advice}")


def run_at(path: Path) -> RunFolder | None:
    """The run of a checkpoint, a version or its `checkpoint` folder; or a name's newest version that has saved."""
    if path.is_file():
        return RunFolder.around(path)
    own = RunFolder(path.parent if path.name == "checkpoint" else path)
    return next((run for run in map(RunFolder, reversed(versions(path))) if run.newest_written()), own)


def _nearby(path: Path) -> str:
    """Looks only as deep as a run lies under the folder that a command is typed in."""
    start = next(folder for folder in (path, *path.parents) if folder.is_dir())
    for depth in range(8):
        folders = "*/" * depth
        if found := list(islice(start.glob(f"{folders}*.ckpt"), 1000)):
            newest = sorted(found, key=lambda file: file.stat().st_mtime)[-_LISTED:]
            return "Checkpoints near it:" + "".join(f"\n  {file}" for file in newest)
        if sum(1 for _ in islice(start.glob(f"{folders}*"), 5000)) == 5000:
            break
    return "Give a .ckpt file, or a run folder such as logs/runs/<algo>/<env>/<run>/version_0."
