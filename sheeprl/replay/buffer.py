"""The replay buffer of one rank: an append-only list of segments, of which the newest `capacity` rows are live."""

import bisect
import math
import os
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from sheeprl.files import delete, sync_folder
from sheeprl.replay.segments import FILE_NAME, Entry, Layout, Segment, SegmentInMemory, by_key, checksum, record_type

_SEGMENTS_PER_BUFFER = 16
_MAX_SEGMENT_BYTES = 64 * 2**20  # bounds the copy that a resume makes


class Span(NamedTuple):
    """A range of live ticks with one number of envs. A window lies within one span."""

    first: int
    end: int
    envs: int


class ReplayBuffer:
    """Stores rows by tick and env, in files or in memory, and reads windows of them."""

    def __init__(self, folder: Path, layout: Layout, capacity: int, envs: int, memmap: bool) -> None:
        self.folder, self.layout, self.capacity, self.envs = folder, layout, capacity, envs
        self.record = record_type(layout)
        self.kind = Segment if memmap else SegmentInMemory
        rows = min(capacity / _SEGMENTS_PER_BUFFER, _MAX_SEGMENT_BYTES / self.record.itemsize)
        self.segment_ticks = math.ceil(rows / envs)
        self.segments: list[Segment] = []
        self.first = self.end = 0  # the live ticks
        self.rows = 0

    @classmethod
    def for_reading(cls, manifest: dict[str, Any], folder: Path, layout: Layout) -> Self:
        """The rows that a manifest finds, where they lie."""
        buffer = cls(folder, layout, capacity=1, envs=1, memmap=True)
        buffer.segments = [Segment(Entry(**saved), folder) for saved in manifest["segments"]]
        buffer.first, buffer.end = manifest["first"], manifest["end"]
        return buffer

    def append(self, row: dict[str, np.ndarray]) -> None:
        """One tick: each array has a leading axis of envs."""
        newest = self.segments[-1] if self.segments else None
        if newest is None or newest.entry.ticks == newest.entry.capacity or newest.entry.envs != self.envs:
            if newest:
                newest.seal()
            self.segments.append(self._new_segment(self.end, self.envs, self.segment_ticks))
        self.segments[-1].append(self._records(row, (1, self.envs)))
        self.end += 1
        self.rows += self.envs
        self._evict()

    def spans(self) -> list[Span]:
        groups = (list(group) for _, group in groupby((s.entry for s in self.segments), lambda entry: entry.envs))
        return [Span(max(group[0].first, self.first), group[-1].last + 1, group[0].envs) for group in groups]

    def read(self, windows: Sequence[tuple[int, int]], length: int, keys: Sequence[str] = ()) -> dict[str, np.ndarray]:
        """[length, windows, ...] arrays, for windows given as (first tick, env). A key that old rows lack is zero."""
        layout = {key: self.layout[key] for key in keys or self.layout}
        batch = {key: np.zeros((length, len(windows), *shape), dtype) for key, (dtype, shape) in layout.items()}
        pieces: dict[int, list[tuple[int, int, int]]] = {}
        for column, (tick, env) in enumerate(windows):
            for index in range(self._segment_at(tick), self._segment_at(tick + length - 1) + 1):
                pieces.setdefault(index, []).append((column, tick - self.segments[index].entry.first, env))
        for index, wanted in pieces.items():
            fields = by_key(self.segments[index].read(), self.segments[index].entry.layout)
            for key in fields.keys() & batch.keys():
                array, field = batch[key], fields[key]
                for column, start, env in wanted:
                    low, high = max(start, 0), min(start + length, len(field))
                    array[low - start : high - start, column] = field[low:high, env]
        return batch

    def save(self) -> dict[str, Any]:
        """Make the live rows durable, and return the manifest that finds them again."""
        for segment in self.segments:
            segment.save()
            segment.in_a_checkpoint = True
        if self.segments:
            sync_folder(self.folder)
        return {"first": self.first, "end": self.end, "segments": [asdict(s.entry) for s in self.segments]}

    def restore(self, manifest: dict[str, Any], source: Path) -> None:
        """Take up the rows that a manifest finds in `source`, which is this store's folder or another run's."""
        self.first, self.end = manifest["first"], manifest["end"]
        for entry in (Entry(**saved) for saved in manifest["segments"]):
            if entry.last + 1 == self.end and entry.ticks < entry.capacity:
                # The file may hold later rows, and another run may have linked it, so it is never written again.
                segment = self._new_segment(entry.first, entry.envs, entry.capacity)
                rows = Segment(entry, source).read()
                segment.append(self._records(by_key(rows, entry.layout), rows.shape))
            else:
                if entry.crc32 is None:
                    entry.crc32 = checksum(Segment(entry, source).read())
                _link(source / entry.file, self.folder / entry.file)
                segment = self.kind(entry, self.folder)
            self.segments.append(segment)
        self.rows = sum((span.end - span.first) * span.envs for span in self.spans())
        self._evict()

    def delete_unneeded(self, keep: set[str]) -> None:
        """Delete every segment that is neither live nor to be kept, such as those of a run that was killed."""
        needed = keep | {segment.entry.file for segment in self.segments}
        for path in self.folder.glob("*.npy"):
            if FILE_NAME.fullmatch(path.name) and path.name not in needed:
                delete(path)

    def close(self) -> None:
        """Close the files, and delete those that no checkpoint names."""
        while self.segments:
            self._drop_oldest()

    def _new_segment(self, first: int, envs: int, ticks: int) -> Segment:
        return self.kind(Entry.empty(first, envs, ticks, self.layout), self.folder)

    def _records(self, arrays: dict[str, np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
        records = np.zeros(shape, self.record)
        for key, field in by_key(records, self.layout).items():
            field[...] = arrays.get(key, 0)
        return records

    def _segment_at(self, tick: int) -> int:
        return bisect.bisect_right(self.segments, tick, key=lambda segment: segment.entry.first) - 1

    def _evict(self) -> None:
        while self.rows > self.capacity:
            oldest = self.segments[0].entry
            ticks = min(math.ceil((self.rows - self.capacity) / oldest.envs), oldest.last + 1 - self.first)
            self.first += ticks
            self.rows -= ticks * oldest.envs
            if self.first > oldest.last:
                self._drop_oldest()

    def _drop_oldest(self) -> None:
        segment = self.segments.pop(0)
        segment.close()
        if not segment.in_a_checkpoint:
            delete(segment.path)


def _link(source: Path, target: Path) -> None:
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(source, target)
        except OSError:  # another file system, or one without links
            shutil.copyfile(source, target)
