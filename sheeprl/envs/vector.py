"""One Gymnasium vector env in place of the pool. No Python loop runs over its members at each step."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from sheeprl.config.schema import Config
from sheeprl.envs import rows
from sheeprl.envs.base import Envs, FinishedEpisode
from sheeprl.envs.build import build_vector_env
from sheeprl.envs.codec import Codec
from sheeprl.envs.codec.fields import NotFinite
from sheeprl.envs.info import EpisodeInfo
from sheeprl.envs.placement import start_worker
from sheeprl.envs.pool import MAX_FAILURES_IN_A_ROW, STEPS_THAT_PROVE_HEALTH
from sheeprl.envs.process_state import seed_global_generators
from sheeprl.envs.rows import Arrays
from sheeprl.envs.workers import Deadline, EnvFailure, Worker
from sheeprl.envs.wrappers import Normalizers, normalizers_of, restore_normalizers
from sheeprl.errors import UserError
from sheeprl.seeds import derive_seed

log = logging.getLogger(__name__)

_MOST_ROWS, _MOST_BYTES = 256, 2**28


class Backlog:
    """A queue of rows for each env, from which whole ticks leave.

    An env that resets within a step gives two rows for it, its last and its first, while the replay buffer takes
    one row of every env at a time.
    """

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


class Tick(NamedTuple):
    row: Arrays
    finished: list[FinishedEpisode]
    restart: Arrays | None = None  # a second row, of which those that are `is_first` count
    normalizers: Normalizers = ()
    dtypes: Mapping[str, str] = {}  # of the observations that a reset gave


class VectorStepper:
    """Holds a vector env with its codec, and turns its steps into rows. This is the object that lives in a worker."""

    def __init__(self, config: Config, number: int) -> None:
        self.clip_rewards, self.count = config.env.clip_rewards, config.env.num_envs
        self.envs = envs = build_vector_env(config, self.count, number)
        try:
            if envs.count != self.count:
                raise UserError(
                    f"The vector env has {envs.count} envs, and env.num_envs is {self.count}. Set "
                    f"env.num_envs={envs.count}, or give the env's target an argument num_envs."
                )
            self.codec = Codec.of(envs.observation_space, envs.action_space, config)
        except BaseException:
            envs.close()
            raise
        self.info = EpisodeInfo(config, self.count)

    def reset(self, seed: int, saved: Normalizers) -> Tick:
        restore_normalizers(self.envs.env, saved)
        seed_global_generators(derive_seed(seed, "globals"))
        self.returns, self.lengths = np.zeros(self.count), np.zeros(self.count, int)
        self.resetting = np.zeros(self.count, bool)  # on the next step
        self.info.clear()
        observation, _ = self.envs.reset(seed)
        row, dtypes = self._first_row(observation, ~self.resetting), self.codec.dtypes_of(observation, (self.count,))
        return Tick(row, [], None, normalizers_of(self.envs.env), dtypes)

    def step(self, actions: np.ndarray) -> Tick:
        step, is_first = self.envs.step(self.codec.actions.decode(actions)), self.resetting
        reward, done = np.where(is_first, 0, step.reward), (step.terminated | step.truncated) & ~is_first
        if not (np.abs(reward) <= np.finfo(np.float32).max).all():
            raise NotFinite("a reward is NaN or infinite")
        stored, observation = np.tanh(reward) if self.clip_rewards else reward, self._encoded(step.observation)
        row = rows.make_row(observation, actions, stored, is_first, step.terminated & done)
        for info, about in step.infos:
            self.info.add(info, about, is_step=~is_first)
        self.returns += reward
        self.lengths += ~is_first
        ended = np.flatnonzero(done)
        columns = (ended.tolist(), self.returns[ended].tolist(), self.lengths[ended].tolist())
        finished = list(map(FinishedEpisode, *columns, self.info.of_episodes(ended)))
        self.returns[ended] = self.lengths[ended] = 0
        self.info.clear(done)
        self.resetting = done & (step.restarted is None)
        restart = None if step.restarted is None else self._first_row(step.restarted, done)
        return Tick(row, finished, restart, normalizers_of(self.envs.env))

    def close(self) -> None:
        self.envs.close()

    def _encoded(self, observation: object) -> Arrays:
        return self.codec.encode(observation, (self.count,))

    def _first_row(self, observation: object, is_first: np.ndarray) -> Arrays:
        actions, zeros = np.zeros((self.count, self.codec.actions.size), np.float32), np.zeros(self.count)
        return rows.make_row(self._encoded(observation), actions, zeros, is_first, zeros)


class VectorEnvs(Envs):
    """One vector env. Its members cannot be restored or rebuilt singly, so a resume or a failure resets them all."""

    def __init__(self, config: Config, rank: int, deadline: Deadline) -> None:
        self.config, self.number, self.deadline = config, rank * config.env.num_envs, deadline
        self.resets = self.failures = self.good_steps = 0
        self.worker: Worker | None = None
        self.codec = self._build()
        layout = self.codec.row_layout().items()
        self.backlog = Backlog({key: np.zeros((config.env.num_envs, *shape), dtype) for key, (dtype, shape) in layout})

    def step(self, actions: np.ndarray, policy_step: int) -> tuple[list[Arrays], list[FinishedEpisode]]:
        try:
            row, finished, restart, normalizers, dtypes = self._tick(actions)
        except (UserError, EnvFailure) as error:
            self._fail(error, policy_step)
            return [], []
        self.codec, self.good_steps = self.codec.as_seen(dtypes, normalizers), self.good_steps + 1
        if finished or self.good_steps >= STEPS_THAT_PROVE_HEALTH:
            self.failures = 0
        self.row = row
        if restart is None and not self.backlog.lengths.any():
            return [row], finished
        self.backlog.add(row)
        ticks = self.backlog.take() + self.backlog.make_room(row, restart["is_first"] if restart else False)
        if restart:
            self.backlog.add(restart, restart["is_first"])
            self.row = {key: np.where(restart["is_first"], restart[key].T, row[key].T).T for key in row}
        return ticks + self.backlog.take(), finished

    def state_dict(self) -> dict[str, Any]:
        return {"resets": self.resets, "backlog": self.backlog.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.resets = state["resets"]
        if len(state["backlog"]["lengths"]) == self.config.env.num_envs:
            self.backlog.load_state_dict({key: np.asarray(value) for key, value in state["backlog"].items()})
        log.warning("A new episode starts in every env: those of a vector env cannot be restored.")

    def close(self, grace_seconds: float = 5.0) -> None:
        worker, self.worker = self.worker, None
        if worker:
            worker.close(grace_seconds)

    def _build(self) -> Codec:
        self.worker = start_worker(self.config, self.deadline, self.number, VectorStepper)
        try:
            return self.worker.receive()
        except BaseException:
            self.close()
            raise

    def _tick(self, actions: np.ndarray) -> Tick:
        if self.worker is None:
            self._build()
        assert self.worker is not None
        if self.row is not None:
            return self.worker.call("step", actions)
        seed = self.config.seed + self.number
        self.resets += 1
        seed = derive_seed(seed, "vector", self.resets) if self.resets > 1 else seed
        return self.worker.call("reset", seed, self.codec.normalizers)

    def _fail(self, error: Exception, policy_step: int) -> None:
        if self.row is None and self.resets == 1 and not self.failures:
            raise error  # it has never worked, and there is nothing to save
        self.row, self.failures, self.good_steps = None, self.failures + 1, 0
        self.close(grace_seconds=1)
        if not isinstance(error, EnvFailure) or self.failures >= MAX_FAILURES_IN_A_ROW:
            self.fatal = error
        else:
            where = f"The vector env failed at policy step {policy_step}"
            log.warning("%s: %s. It is rebuilt, and its episodes are cut.", where, error.summary)
