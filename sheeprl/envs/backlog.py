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
        self.size = min(_MOST_ROWS, max(16, _MOST_BYTES // tick_bytes))
        self.room = self.size + 2  # a queue that a checkpoint holds may be full
        self.ring = {key: np.zeros((self.room, *array.shape), array.dtype) for key, array in like.items()}
        self.oldest, self.lengths = np.zeros(envs, int), np.zeros(envs, int)

    def add(self, row: Arrays, where: np.ndarray | bool = True) -> None:
        envs = np.flatnonzero(np.broadcast_to(where, self.lengths.shape))
        for key, ring in self.ring.items():
            ring[(self.oldest + self.lengths)[envs] % self.room, envs] = row[key][envs]
        self.lengths[envs] += 1

    def make_room(self, newest: Arrays, ended: np.ndarray | bool) -> list[Arrays]:
        """An env whose episodes are always the shortest fills its queue. Return the ticks that draining it frees.

        When it has `ended` an episode, the newer half of its queue moves to the shortest one. The episode there is cut,
        and goes on afterwards from a copy of its `newest` row, so no step is lost.
        """
        ticks = []
        while len(full := np.flatnonzero(ended & (self.lengths >= self.size - 1))):
            source, target, half = full[0], self.lengths.argmin(), self.size // 2
            places = (self.oldest[source] + np.arange(half, self.lengths[source])) % self.room
            first = self.ring["is_first"][places, source].argmax()  # whole episodes, if one starts there
            self.lengths[source] = half + first + (not self.ring["is_first"][places[first], source])
            moved = {
                key: np.concatenate([x[places[first:], source], newest[key][[target]]]) for key, x in self.ring.items()
            }
            for key, value in (("is_first", True), ("is_terminal", False), ("action", 0), ("reward", 0)):
                moved[key][[0, -1]] = value
            places = (self.oldest[target] + self.lengths[target] + np.arange(len(moved["reward"]))) % self.room
            for key, ring in self.ring.items():
                ring[places, target] = moved[key]
            self.lengths[target] += len(places)
            ticks += self.take()
        return ticks

    def take(self) -> list[Arrays]:
        ticks, envs = [], np.arange(len(self.lengths))
        while self.lengths.all():
            ticks.append({key: ring[self.oldest, envs] for key, ring in self.ring.items()})
            self._drop(envs)
        return ticks

    def state_dict(self) -> Arrays:
        places = (self.oldest + np.arange(self.lengths.max())[:, None]) % self.room, np.arange(len(self.lengths))
        return {key: ring[places] for key, ring in self.ring.items()} | {"lengths": self.lengths}

    def load_state_dict(self, state: Arrays) -> None:
        for place in range(state["lengths"].max()):
            self.add({key: state[key][place] for key in self.ring}, state["lengths"] > place)

    def _drop(self, envs: np.ndarray) -> None:
        self.oldest[envs] = (self.oldest[envs] + 1) % self.room
        self.lengths[envs] -= 1
