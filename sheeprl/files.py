"""Ordering files, and writing them so that a crash or a power cut leaves either the old state or the new."""

import errno
import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from sheeprl.errors import UserError

_SECONDS_TO_WAIT_FOR_A_READER = 10


def natural_order(path: Path) -> list[tuple[str, int]]:
    """A key by which version_10 comes after version_9."""
    return [(text, int(number or 0)) for text, number in re.findall(r"(\D*)(\d*)", str(path))]


def sync_file(file: IO[Any]) -> None:
    file.flush()
    os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    """Make new names in a folder durable. Windows cannot open a folder, and has no need to."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # as from some network and FUSE file systems
                raise
        finally:
            os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole and on disk."""
    temporary = path.with_name(f"{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with temporary.open("xb") as file:
            yield file
            sync_file(file)
        _move(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
    sync_folder(path.parent)


def delete(path: Path) -> None:
    """Windows refuses while another program has the file open. It then stays for the next clean-up."""
    with suppress(FileNotFoundError, PermissionError):
        path.unlink()


def unused(default: Path, option: str) -> Path:
    """An output's default name. A command replaces only a file that it was told to."""
    if default.exists():
        raise UserError(f"{default} exists. Name another file, or replace it with {option}{default}.")
    return default


def _move(source: Path, target: Path) -> None:
    """Windows refuses while another program, such as an evaluation or a virus scanner, has either file open."""
    end = time.monotonic() + _SECONDS_TO_WAIT_FOR_A_READER
    while time.monotonic() < end:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(0.1)
    source.replace(target)
