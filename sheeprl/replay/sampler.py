"""Which windows an update trains on."""

from typing import Any, Protocol

import numpy as np

from sheeprl.replay.store import Store
from sheeprl.seeds import derive_seed


class BatchSource(Protocol):
    """Where the training loop gets its [window, batch, ...] arrays."""

    @property
    def ready(self) -> bool: ...

    def sample(self) -> dict[str, np.ndarray]: ...

    def peek(self) -> dict[str, np.ndarray]:
        """A batch that leaves training's draws as they would have been."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class Sampler:
    """Draws windows uniformly. They may cross episodes, but never envs.

    With an `online_stride`, each new stretch of that many rows is first trained on once, oldest first.
    """

    def __init__(self, store: Store, batch: int, window: int, online_stride: int | None, seed: int, rank: int) -> None:
        self.store, self.batch, self.window, self.online_stride = store, batch, window, online_stride
        self.seed, self.rank = seed, rank
        self.draws = 0
        self.next_new = (0, 0)  # tick, env

    @property
    def ready(self) -> bool:
        return any(span.end - span.first >= self.window for span in self.store.spans())

    def sample(self) -> dict[str, np.ndarray]:
        self.draws += 1
        windows = self._take_new(self.online_stride) if self.online_stride else []
        windows += self._uniform(self.batch - len(windows), derive_seed(self.seed, "replay", self.rank, self.draws))
        return self.store.read(windows, self.window)

    def peek(self) -> dict[str, np.ndarray]:
        return self.store.read(self._uniform(self.batch, derive_seed(self.seed, "peek", self.draws)), self.window)

    def state_dict(self) -> dict[str, Any]:
        return {"draws": self.draws, "next_new": self.next_new if self.online_stride else (self.store.end, 0)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.draws = state["draws"]
        self.next_new = min(state["next_new"], (self.store.end, 0))

    def _uniform(self, count: int, seed: int) -> list[tuple[int, int]]:
        spans = self.store.spans()
        sizes = [max(0, span.end - span.first - self.window + 1) * span.envs for span in spans]
        ends, windows = np.cumsum(sizes), []
        for pick in np.random.default_rng(seed).integers(ends[-1], size=count):
            index = int(ends.searchsorted(pick, side="right"))
            tick, env = divmod(int(pick - ends[index]) + sizes[index], spans[index].envs)
            windows.append((spans[index].first + tick, env))
        return windows

    def _take_new(self, stride: int) -> list[tuple[int, int]]:
        windows: list[tuple[int, int]] = []
        for span in self.store.spans():
            tick, env = self.next_new = max(self.next_new, (span.first, 0))
            while tick + self.window <= span.end:
                if len(windows) == self.batch:
                    return windows
                windows.append((tick, env))
                tick, env = self.next_new = (tick, env + 1) if env + 1 < span.envs else (tick + stride, 0)
        return windows
