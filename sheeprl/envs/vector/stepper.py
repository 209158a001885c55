"""A vector env with its codec: the object that lives in a worker."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sheeprl.config.schema import Config
from sheeprl.envs import normalizers, rows
from sheeprl.envs.batched import FinishedEpisode
from sheeprl.envs.build import build_vector_env
from sheeprl.envs.codec import Codec
from sheeprl.envs.codec.fields import NotFinite
from sheeprl.envs.info import LastInfo
from sheeprl.envs.normalizers import Normalizers
from sheeprl.envs.rows import Arrays
from sheeprl.envs.surroundings import seed_global_generators
from sheeprl.errors import UserError
from sheeprl.seeds import derive_seed


class Tick(NamedTuple):
    row: Arrays
    finished: list[FinishedEpisode]
    restart: Arrays | None = None  # a second row, of which those that are `is_first` count
    normalizers: Normalizers = ()
    dtypes: Mapping[str, str] = {}  # of the observations that a reset gave


class VectorStepper:
    """Takes the agent's actions and gives rows."""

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
        self.info = LastInfo(config, self.count)

    def reset(self, seed: int, saved: Normalizers) -> Tick:
        normalizers.restore(self.envs.env, saved)
        seed_global_generators(derive_seed(seed, "globals"))
        self.returns, self.lengths = np.zeros(self.count), np.zeros(self.count, int)
        self.resetting = np.zeros(self.count, bool)  # on the next step
        self.info.clear()
        observation, _ = self.envs.reset(seed)
        row, dtypes = self._first_row(observation, ~self.resetting), self.codec.dtypes_of(observation, (self.count,))
        return Tick(row, [], None, normalizers.state_of(self.envs.env), dtypes)

    def step(self, actions: np.ndarray) -> Tick:
        step, is_first = self.envs.step(self.codec.actions.decode(actions)), self.resetting
        reward, done = np.where(is_first, 0, step.reward), (step.terminated | step.truncated) & ~is_first
        if not (np.abs(reward) <= np.finfo(np.float32).max).all():
            raise NotFinite("a reward is NaN or infinite")
        stored, observation = np.tanh(reward) if self.clip_rewards else reward, self._encoded(step.observation)
        row = rows.make_row(observation, actions, stored, is_first, step.terminated & done)
        for info, about in step.infos:
            self.info.add(info, about)
        self.returns += reward
        self.lengths += ~is_first
        ended = np.flatnonzero(done)
        columns = (ended.tolist(), self.returns[ended].tolist(), self.lengths[ended].tolist())
        finished = list(map(FinishedEpisode, *columns, self.info.of_episodes(ended)))
        self.returns[ended] = self.lengths[ended] = 0
        self.info.clear(done)
        self.resetting = done & (step.restarted is None)
        restart = None if step.restarted is None else self._first_row(step.restarted, done)
        return Tick(row, finished, restart, normalizers.state_of(self.envs.env))

    def close(self) -> None:
        self.envs.close()

    def _encoded(self, observation: object) -> Arrays:
        return self.codec.encode(observation, (self.count,))

    def _first_row(self, observation: object, is_first: np.ndarray) -> Arrays:
        actions, zeros = np.zeros((self.count, self.codec.actions.size), np.float32), np.zeros(self.count)
        return rows.make_row(self._encoded(observation), actions, zeros, is_first, zeros)
