"""The rows of one rank: a list of segments, of which the newest `capacity` rows are live."""

import bisect
import math
import os
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sheeprl.files import sync_folder
from sheeprl.replay.segments import Entry, Segment, SegmentInMemory

Layout = dict[str, tuple[str, tuple[int, ...]]]  # key -> dtype, shape

_SEGMENTS_PER_BUFFER = 16
_MAX_SEGMENT_BYTES = 64 * 2**20  # bounds the copy that a resume makes


class Span(NamedTuple):
    """Live ticks with one number of envs. A window lies within one span."""

    first: int
    end: int
    envs: int


def record_type(layout: Layout) -> np.dtype:
    """Fields are named by position, since keys can be any text."""
    return np.dtype([(f"f{position}", *entry) for position, entry in enumerate(layout.values())])


class Store:
    def __init__(self, folder: Path, layout: Layout, capacity: int, envs: int, memmap: bool) -> None:
        self.folder, self.layout, self.capacity, self.envs = folder, layout, capacity, envs
        self.record = record_type(layout)
        self.kind = Segment if memmap else SegmentInMemory
        rows = min(capacity / _SEGMENTS_PER_BUFFER, _MAX_SEGMENT_BYTES / self.record.itemsize)
        self.segment_ticks = math.ceil(rows / envs)
        self.segments: list[Segment] = []
        self.first = self.end = 0  # the live ticks
        self.rows = 0
        self.pinned: set[str] = set()  # files that kept checkpoints need

    def append(self, row: dict[str, np.ndarray]) -> None:
        """One tick: each array has a leading axis of envs."""
        newest = self.segments[-1] if self.segments else None
        if newest is None or newest.entry.ticks == newest.entry.capacity or newest.entry.envs != self.envs:
            if newest:
                newest.seal()
            self.segments.append(self._new_segment(self.end, self.envs, self.segment_ticks))
        tick = np.empty((1, self.envs), self.record)
        for position, key in enumerate(self.layout):
            tick[f"f{position}"] = row[key]
        self.segments[-1].append(tick)
        self.end += 1
        self.rows += self.envs
        self._evict()

    def spans(self) -> list[Span]:
        groups = (list(group) for _, group in groupby((s.entry for s in self.segments), lambda entry: entry.envs))
        return [Span(max(group[0].first, self.first), group[-1].last + 1, group[0].envs) for group in groups]

    def read(self, windows: Sequence[tuple[int, int]], length: int) -> dict[str, np.ndarray]:
        """[length, windows, ...] arrays, for windows given as (first tick, env)."""
        batch = {key: np.empty((length, len(windows), *shape), dtype) for key, (dtype, shape) in self.layout.items()}
        pieces: dict[int, list[tuple[int, int, int]]] = {}
        for column, (tick, env) in enumerate(windows):
            for index in range(self._segment_at(tick), self._segment_at(tick + length - 1) + 1):
                pieces.setdefault(index, []).append((column, tick - self.segments[index].entry.first, env))
        for index, wanted in pieces.items():
            rows = self.segments[index].read()
            for position, array in enumerate(batch.values()):
                field = rows[f"f{position}"]
                for column, start, env in wanted:
                    low, high = max(start, 0), min(start + length, len(rows))
                    array[low - start : high - start, column] = field[low:high, env]
        return batch

    def save(self) -> dict[str, Any]:
        """Make the live rows durable, and return the manifest that finds them again."""
        for segment in self.segments:
            segment.save()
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
                segment.append(Segment(entry, source, self.record).read())
            else:
                _link(source / entry.file, self.folder / entry.file)
                segment = self.kind(entry, self.folder, self.record)
            self.segments.append(segment)
        self.rows = sum((span.end - span.first) * span.envs for span in self.spans())
        self._evict()

    def delete_unneeded(self) -> None:
        """Delete every file that is neither live nor pinned, such as those of a run that was killed."""
        needed = self.pinned | {segment.entry.file for segment in self.segments}
        for path in self.folder.glob("*.npy"):
            if path.name not in needed:
                path.unlink()

    def close(self) -> None:
        """Rows that no checkpoint needs are of no more use."""
        while self.segments:
            self._drop_oldest()

    def _new_segment(self, first: int, envs: int, ticks: int) -> Segment:
        return self.kind(Entry.empty(first, envs, ticks, self.record), self.folder, self.record)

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
        if segment.entry.file not in self.pinned:
            segment.path.unlink(missing_ok=True)


def files_of(manifest: dict[str, Any]) -> set[str]:
    return {entry["file"] for entry in manifest["segments"]}


def find_damage(manifest: dict[str, Any], folder: Path) -> str | None:
    return next(filter(None, (Entry(**entry).damage(folder) for entry in manifest["segments"])), None)


def _link(source: Path, target: Path) -> None:
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(source, target)
        except OSError:  # another file system, or one without links
            shutil.copyfile(source, target)
