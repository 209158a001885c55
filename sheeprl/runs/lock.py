"""Keeping two processes from training in one folder."""

from typing import Self

from filelock import FileLock, Timeout

from sheeprl.errors import UserError
from sheeprl.runs.folder import RunFolder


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
