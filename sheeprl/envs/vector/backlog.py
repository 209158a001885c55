"""Rows that wait for the other envs' rows.

An env that resets within a step gives two rows for it, its last and its first, while the replay takes one row of every
env at a time. So each env has a queue, and a tick leaves as soon as every queue has a row.
"""

import numpy as np

from sheeprl.envs.rows import Arrays

_MOST_ROWS, _MOST_BYTES = 256, 2**28


class Backlog:
    def __init__(self, like: Arrays) -> None:
        envs, tick_bytes = len(like["is_first"]), sum(array.nbytes for array in like.values())
        self.size = min(_MOST_ROWS, max(4, _MOST_BYTES // tick_bytes))
        self.ring = {key: np.zeros((self.size, *array.shape), array.dtype) for key, array in like.items()}
        self.oldest, self.lengths = np.zeros(envs, int), np.zeros(envs, int)

    def add(self, row: Arrays, where: np.ndarray | bool = True) -> None:
        """An env whose episodes are always the shortest fills its queue. It then loses rows, as at a cut episode."""
        envs = np.flatnonzero(np.broadcast_to(where, self.lengths.shape))
        full = envs[self.lengths[envs] == self.size]
        self._drop(full)
        for key, value in (("is_first", True), ("action", 0), ("reward", 0)):
            self.ring[key][self.oldest[full], full] = value
        for key, ring in self.ring.items():
            ring[(self.oldest + self.lengths)[envs] % self.size, envs] = row[key][envs]
        self.lengths[envs] += 1

    def take(self) -> list[Arrays]:
        ticks, envs = [], np.arange(len(self.lengths))
        while self.lengths.all():
            ticks.append({key: ring[self.oldest, envs] for key, ring in self.ring.items()})
            self._drop(envs)
        return ticks

    def state_dict(self) -> Arrays:
        places = (self.oldest + np.arange(self.lengths.max())[:, None]) % self.size, np.arange(len(self.lengths))
        return {key: ring[places] for key, ring in self.ring.items()} | {"lengths": self.lengths}

    def load_state_dict(self, state: Arrays) -> None:
        for place in range(state["lengths"].max()):
            self.add({key: state[key][place] for key in self.ring}, state["lengths"] > place)

    def _drop(self, envs: np.ndarray) -> None:
        self.oldest[envs] = (self.oldest[envs] + 1) % self.size
        self.lengths[envs] -= 1
