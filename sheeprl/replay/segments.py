"""Replay on disk: segments, which are `.npy` files of [ticks, envs] records, and the manifest that lists them."""

import io
import os
import re
import secrets
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
from pydantic import TypeAdapter, ValidationError

from sheeprl.errors import UserError
from sheeprl.files import sync_file

Layout = dict[str, tuple[str, tuple[int, ...]]]  # key -> dtype, shape
FILE_NAME = re.compile(r"[0-9]{12}_[0-9a-f]{8}\.npy")
Manifest = dict[str, Any]


def record_type(layout: Layout) -> np.dtype:
    """Keys can be any text, so a field is named f0, f1, ... and has its key in the manifest."""
    return np.dtype([(f"f{position}", *entry) for position, entry in enumerate(layout.values())])


def by_key(records: np.ndarray, layout: Layout) -> dict[str, np.ndarray]:
    return {key: records[f"f{position}"] for position, key in enumerate(layout)}


@dataclass
class Entry:
    """A segment's line in a checkpoint's manifest."""

    file: str
    first: int  # tick
    last: int  # tick; first - 1 while empty
    envs: int
    capacity: int  # ticks that the file has room for
    bytes: int
    layout: Layout
    crc32: int | None  # of the ticks up to `last`; None in format 1

    @classmethod
    def empty(cls, first: int, envs: int, capacity: int, layout: Layout) -> Self:
        record = record_type(layout)
        size = len(_header(record, capacity, envs)) + capacity * envs * record.itemsize
        # The random part keeps a name from ever being used for two different files.
        return cls(f"{first:012d}_{secrets.token_hex(4)}.npy", first, first - 1, envs, capacity, size, layout, 0)

    @property
    def ticks(self) -> int:
        return self.last + 1 - self.first

    @cached_property
    def record(self) -> np.dtype:
        return record_type(self.layout)

    def damage(self, folder: Path) -> str | None:
        path = folder / self.file
        if not path.is_file():
            return f"the replay segment {path} is missing"
        if (size := path.stat().st_size) < self.bytes:
            return f"the replay segment {path} is short ({size} of {self.bytes} bytes)"
        if self.crc32 is not None and checksum(Segment(self, folder).read()) != self.crc32:
            return f"the replay segment {path} is corrupt (its checksum differs)"
        return None


def checksum(ticks: np.ndarray, so_far: int = 0) -> int:
    return zlib.crc32(ticks.reshape(-1).view(np.uint8).data, so_far)


class Segment:
    """One file of rows. It is written by ordinary writes, as a memory map would die of SIGBUS on a full disk."""

    def __init__(self, entry: Entry, folder: Path) -> None:
        self.entry, self.path, self.record = entry, folder / entry.file, entry.record
        self.offset = entry.bytes - entry.capacity * entry.envs * self.record.itemsize
        self.written = entry.ticks
        self.in_a_checkpoint = entry.ticks > 0
        self.file: IO[bytes] | None = None

    def append(self, ticks: np.ndarray) -> None:
        self._write(ticks)
        self.entry.last += len(ticks)

    def read(self) -> np.ndarray:
        """[ticks, envs]. The map lasts only as long as the result, so no file stays open and any can be deleted."""
        shape = (self.entry.ticks, self.entry.envs)
        return np.asarray(np.memmap(str(self.path), self.record, "r", self.offset, shape))

    def save(self) -> None:
        """Make the rows durable."""
        if self.file:
            sync_file(self.file)
        self.close()

    def seal(self) -> None:
        """Called when no more rows will come."""
        self.save()

    def close(self) -> None:
        file, self.file = self.file, None
        if file:
            file.close()

    def _write(self, ticks: np.ndarray) -> None:
        if self.file is None:
            if not self.written:
                self._claim_disk()
            self.file = self.path.open("r+b")
            self.file.seek(self.offset + self.written * self.entry.envs * self.record.itemsize)
        self.file.write(ticks.reshape(-1).view(np.uint8).data)
        self.file.flush()
        self.written += len(ticks)
        self.entry.crc32 = checksum(ticks, self.entry.crc32 or 0)

    def _claim_disk(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("xb") as file:
            file.write(_header(self.record, self.entry.capacity, self.entry.envs))
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, self.entry.bytes)
            else:
                file.truncate(self.entry.bytes)


class SegmentInMemory(Segment):
    """Keeps its rows in RAM, and writes the new ones to the same kind of file when saved."""

    def __init__(self, entry: Entry, folder: Path) -> None:
        super().__init__(entry, folder)
        self.rows = np.empty((entry.capacity, entry.envs), self.record)
        if entry.ticks:
            self.rows[: entry.ticks] = super().read()

    def append(self, ticks: np.ndarray) -> None:
        self.rows[self.entry.ticks : self.entry.ticks + len(ticks)] = ticks
        self.entry.last += len(ticks)

    def read(self) -> np.ndarray:
        return self.rows[: self.entry.ticks]

    def save(self) -> None:
        if self.written < self.entry.ticks:
            self._write(self.rows[self.written : self.entry.ticks])
        super().save()

    def seal(self) -> None:
        pass


def _header(record: np.dtype, capacity: int, envs: int) -> bytes:
    header = io.BytesIO()
    description = {"descr": record.descr, "fortran_order": False, "shape": (capacity, envs)}
    np.lib.format.write_array_header_2_0(header, description)
    return header.getvalue()


def files_of(manifest: Manifest | None) -> set[str]:
    return {entry["file"] for entry in manifest["segments"]} if manifest else set()


def entries_of(manifest: Manifest, checkpoint: Path) -> list[Entry]:
    """Validate a manifest. Refuse one that could lead a read or a deletion out of the replay's folder."""
    refusal = f"{checkpoint} is refused, as this trainer did not write it so"
    advice = "To use its weights alone, start a new run with checkpoint.init_from."
    try:
        entries = TypeAdapter(list[Entry]).validate_python(manifest["segments"])
    except ValidationError as error:
        raise UserError(f"{refusal}: its list of replay segments is not valid. {advice}") from error
    for entry in entries:
        if not FILE_NAME.fullmatch(entry.file):
            raise UserError(f"{refusal}: it names {entry.file!r} as a replay segment. {advice}")
    return entries


class SegmentChecker:
    """Finds damaged segments, and reads each only once however many checkpoints name it."""

    def __init__(self) -> None:
        self.findings: dict[tuple[Path, int, int | None], str | None] = {}

    def damage(self, entry: Entry, folder: Path) -> str | None:
        key = (folder / entry.file, entry.last, entry.crc32)
        if key not in self.findings:
            self.findings[key] = entry.damage(folder)
        return self.findings[key]
