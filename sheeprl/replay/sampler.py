"""Sampling batches of windows from the replay buffer, and from recorded data."""

import tempfile
from bisect import bisect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from sheeprl.replay.buffer import ReplayBuffer
from sheeprl.replay.segments import Layout, by_key, checksum, record_type
from sheeprl.seeds import derive_seed

Windows = list[tuple[int, int]]  # the first tick and the env of each
_RECENCY = 4  # a recent window's age, as a share of the buffer, is a uniform number to this power
_CANDIDATES = 16  # for each window with a reward, so a very rare reward is replayed at most this much more often


class Sampler:
    """Draws windows uniformly. They may cross episodes, but never envs.

    With an `online_stride`, each new stretch of that many rows is first trained on once, oldest first. Of the other
    windows, a `recent_share` favours the newest rows, and a `reward_share` the rows that lead to a reward.
    """

    def __init__(
        self,
        buffer: ReplayBuffer,
        batch: int,
        window: int,
        online_stride: int | None,
        seed: int,
        rank: int,
        recent_share: float = 0,
        reward_share: float = 0,
    ) -> None:
        self.buffer, self.batch, self.window, self.online_stride = buffer, batch, window, online_stride
        self.seed, self.rank, self.shares = seed, rank, (recent_share, reward_share)
        self.draws = 0
        self.next_new = (0, 0)  # tick, env

    @property
    def ready(self) -> bool:
        return any(span.end - span.first >= self.window for span in self.buffer.spans())

    def sample(self) -> dict[str, np.ndarray]:
        self.draws += 1
        windows = self._take_new(self.online_stride) if self.online_stride else []
        rng = np.random.default_rng(derive_seed(self.seed, "replay", self.rank, self.draws))
        recent, rewarded = (int(share * (self.batch - len(windows))) for share in self.shares)
        windows += self._recent(recent, rng) if recent else []
        windows += self._before_rewards(rewarded, rng) if rewarded else []
        return self.buffer.read(windows + self._uniform(self.batch - len(windows), rng), self.window)

    def peek(self) -> dict[str, np.ndarray]:
        """A batch that leaves training's draws as they would have been."""
        rng = np.random.default_rng(derive_seed(self.seed, "peek", self.draws))
        return self.buffer.read(self._uniform(self.batch, rng), self.window)

    def state_dict(self) -> dict[str, Any]:
        return {"draws": self.draws, "next_new": self.next_new if self.online_stride else (self.buffer.end, 0)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.draws = state["draws"]
        self.next_new = min(state["next_new"], (self.buffer.end, 0))

    def _uniform(self, count: int, rng: np.random.Generator) -> Windows:
        return self._windows(lambda total: rng.integers(total, size=count))

    def _recent(self, count: int, rng: np.random.Generator) -> Windows:
        return self._windows(lambda total: total - 1 - (total * rng.random(count) ** _RECENCY).astype(int))

    def _before_rewards(self, count: int, rng: np.random.Generator) -> Windows:
        """At most `count` windows, each with a reward in its second half or as many rows after its end."""
        candidates, firsts = self._uniform(_CANDIDATES * count, rng), [span.first for span in self.buffer.spans()]
        rewards = self.buffer.read(candidates, self.window, ["reward"])["reward"]
        found = [candidates[index] for index in np.flatnonzero(rewards.any(0))[:count]]
        return [(max(tick - self.window // 2, firsts[bisect(firsts, tick) - 1]), env) for tick, env in found]

    def _windows(self, choose: Callable[[int], np.ndarray]) -> Windows:
        """Number all windows from the oldest, and find those that `choose` picks out of so many."""
        spans = self.buffer.spans()
        sizes = [max(0, span.end - span.first - self.window + 1) * span.envs for span in spans]
        ends, windows = np.cumsum(sizes), []
        for pick in choose(ends[-1]):
            index = int(ends.searchsorted(pick, side="right"))
            tick, env = divmod(int(pick - ends[index]) + sizes[index], spans[index].envs)
            windows.append((spans[index].first + tick, env))
        return windows

    def _take_new(self, stride: int) -> Windows:
        windows: Windows = []
        for span in self.buffer.spans():
            tick, env = self.next_new = max(self.next_new, (span.first, 0))
            while tick + self.window <= span.end:
                if len(windows) == self.batch:
                    return windows
                windows.append((tick, env))
                tick, env = self.next_new = (tick, env + 1) if env + 1 < span.envs else (tick + stride, 0)
        return windows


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


class MixedSampler:
    """Batches whose first `count` windows are drawn uniformly from recorded rows. `own` gives the others, if any."""

    def __init__(self, rows: RecordedRows, count: int, window: int, own: Sampler | None, seed: int, rank: int) -> None:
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


BatchSource = Sampler | MixedSampler
