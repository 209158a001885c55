"""The checkpoint file. Its format is described in howto/checkpoints.md."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sheeprl.config.schema import Config
from sheeprl.envs.codec import Codec
from sheeprl.errors import UserError
from sheeprl.files import replacing
from sheeprl.runs.migrations import FORMAT_VERSION, Checkpoint, migrate

_FOLDER_FLAG = 0x10  # torch reads nothing from an entry that is marked as a folder, and leaves its tensor unfilled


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
    path.parent.mkdir(exist_ok=True)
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
