"""Rows of recorded episodes, which are never evicted, and batches that draw on them."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from sheeprl.replay.sampler import BatchSource
from sheeprl.replay.segments import Layout, by_key, checksum, record_type
from sheeprl.seeds import derive_seed


class RecordedRows:
    """One stream of rows, in a file that has no name and so is gone with the process. Its end joins its start."""

    def __init__(self, folder: Path, layout: Layout) -> None:
        self.layout, self.record = layout, record_type(layout)
        self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.rows = self.crc32 = 0

    def extend(self, rows: dict[str, np.ndarray]) -> None:
        records = np.zeros(len(rows["is_first"]), self.record)
        for key, field in by_key(records, self.layout).items():
            field[...] = rows[key]
        self.file.write(records.view(np.uint8).data)
        self.rows, self.crc32 = self.rows + len(records), checksum(records, self.crc32)

    def read(self, starts: np.ndarray, length: int) -> dict[str, np.ndarray]:
        """[length, windows, ...] arrays."""
        records = np.empty((len(starts), length), self.record)
        for left, start in zip(records, starts.tolist(), strict=True):
            while len(left):
                self.file.seek(start * self.record.itemsize)
                left, start = left[self.file.readinto(left.view(np.uint8).data) // self.record.itemsize :], 0
        return {key: field.swapaxes(0, 1).copy() for key, field in by_key(records, self.layout).items()}

    def close(self) -> None:
        self.file.close()


class WithRecorded:
    """Batches whose first `count` windows are drawn uniformly from recorded rows. `own` gives the others, if any."""

    def __init__(
        self, rows: RecordedRows, count: int, window: int, own: BatchSource | None, seed: int, rank: int
    ) -> None:
        self.rows, self.count, self.window, self.own, self.seed, self.rank = rows, count, window, own, seed, rank
        self.draws = 0

    @property
    def ready(self) -> bool:
        return self.own is None or self.own.ready

    def sample(self) -> dict[str, np.ndarray]:
        self.draws += 1
        return self._beside(self.own.sample() if self.own else None, "recorded")

    def peek(self) -> dict[str, np.ndarray]:
        return self._beside(self.own.peek() if self.own else None, "peek")

    def state_dict(self) -> dict[str, Any]:
        return {"draws": self.draws, "rows": self.rows.rows, "crc32": self.rows.crc32}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.draws = state["draws"]

    def _beside(self, own: dict[str, np.ndarray] | None, stream: str) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(derive_seed(self.seed, stream, self.rank, self.draws))
        batch = self.rows.read(rng.integers(self.rows.rows, size=self.count), self.window)
        return {key: np.concatenate([value, own[key]], 1) for key, value in batch.items()} if own else batch
