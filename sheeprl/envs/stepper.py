"""Stepping one env: the agent's actions go in, and encoded observations come out."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sheeprl.config.schema import Config
from sheeprl.envs.build import build_env, prepare_for_evaluation
from sheeprl.envs.codec import Codec
from sheeprl.envs.codec.fields import READABLE, Field, NotFinite
from sheeprl.envs.codec.spaces import at, leaves, nested, to_array
from sheeprl.envs.info import EpisodeInfo
from sheeprl.envs.process_state import seed_global_generators, seed_spaces
from sheeprl.envs.rows import Arrays, observation_key
from sheeprl.envs.video import VideoRecorder
from sheeprl.envs.wrappers import Normalizers, normalizers_of, restore_normalizers
from sheeprl.errors import UserError

log = logging.getLogger(__name__)

_IN_USE: "WeakValueDictionary[int, Stepper]" = WeakValueDictionary()  # by the identity of its env


class EpisodeRecord:
    """Copies of an episode's raw observations and actions, for `record=`. Parts that are not numbers are left out."""

    def __init__(self, env: gym.Env, observation: Any) -> None:
        self.spaces = {"observations": env.observation_space, "actions": env.action_space}
        self.columns: dict[tuple[str | int, ...], list[Any]] = {}
        self._add("observations", observation)

    def add(self, action: Any, observation: Any, reward: float, terminated: bool, truncated: bool) -> None:
        self._add("actions", action)
        self._add("observations", observation)
        for key, value in {"rewards": reward, "terminations": terminated, "truncations": truncated}.items():
            self.columns.setdefault((key,), []).append(value)

    def episode(self) -> dict[str, Any]:
        return nested({place: np.array(column) for place, column in self.columns.items()})

    def _add(self, key: str, value: Any) -> None:
        for place, space in leaves(self.spaces[key]):
            if isinstance(space, READABLE):
                self.columns.setdefault((key, *place), []).append(
                    to_array(at(value, place)).reshape(space.shape).copy()
                )


class Outcome(NamedTuple):
    """The result of a reset or a step."""

    observation: Arrays
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    info: Mapping[str, float] = {}  # at an episode's end
    generator: dict[str, Any] | None = None  # the state of `np_random` between episodes, if they are not seeded
    normalizers: Normalizers = ()
    dtypes: Mapping[str, str] = {}  # of the observation that a reset gave

    @property
    def done(self) -> bool:
        return self.terminated or self.truncated


class Stepper:
    """Holds one env with its codec and video recorder. This is the object that lives in a worker."""

    def __init__(self, config: Config, number: int = 0) -> None:
        self.env = build_env(config, config.env.capture_video, number)
        if _IN_USE.setdefault(id(self.env.unwrapped), self) is not self:
            raise UserError(
                "The env's factory gave the same env twice. Make a new one at each call: env=lambda: MyEnv()"
            )
        self.info, self.is_seeded = EpisodeInfo(config, envs=1), config.env.seed_every_episode
        self.normalizes = bool(normalizers_of(self.env))
        self.recorder = VideoRecorder(self.env, config.env.action_repeat)
        try:
            self.codec = Codec.of(self.env.observation_space, self.env.action_space, config)
        except BaseException:
            self.close()
            raise
        boxes = {field: at(self.env.observation_space, field.place) for field in self.codec.fields}
        self.unbroken: dict[Field, spaces.Box] = {f: box for f, box in boxes.items() if isinstance(box, spaces.Box)}

    def reset(self, seed: int, env_seed: int | None, video: Path | None = None, keep_record: bool = False) -> Outcome:
        """Reset the env with `env_seed`, after seeding its spaces and the global generators with `seed`."""
        seed_global_generators(seed)
        seed_spaces(self.env.unwrapped, seed)
        generator = self._generator()
        observation, info = self.env.reset(seed=env_seed)
        self.info.clear()
        self.info.add(info, is_step=False)
        self.observation = observation
        self.recorder.start(video)
        outcome = Outcome(self._observe(observation, check_bounds=True), generator=generator)
        outcome = outcome._replace(normalizers=normalizers_of(self.env), dtypes=self.codec.dtypes_of(observation))
        self.record = EpisodeRecord(self.env, observation) if keep_record else None
        return outcome

    def prepare_for_evaluation(self, codec: Codec) -> None:
        self.codec = codec
        prepare_for_evaluation(self.env, codec)

    def restore_normalizers(self, state: Normalizers) -> None:
        restore_normalizers(self.env, state)

    def recorded_episode(self) -> dict[str, Any] | None:
        return self.record.episode() if self.record else None

    def restore_generator(self, state: dict[str, Any]) -> None:
        self.env.unwrapped.np_random.bit_generator.state = state

    def raw_observation(self) -> Any:
        return self.observation

    def info_keys(self) -> set[str]:
        return self.info.offered

    def open_window(self) -> None:
        self.recorder.open_window()

    def step(self, action: np.ndarray) -> Outcome:
        return self.step_raw(self.codec.actions.decode(action))

    def step_raw(self, action: Any) -> Outcome:
        """Step with an action in the env's own form."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.observation = observation
        if not math.fabs(reward) <= float(np.finfo(np.float32).max):
            raise NotFinite(f"the reward is {reward}")
        outcome = Outcome(self._observe(observation, terminated or truncated), float(reward), terminated, truncated)
        outcome = outcome._replace(normalizers=normalizers_of(self.env)) if self.normalizes else outcome
        self.info.add(info)
        if self.record:
            self.record.add(action, observation, outcome.reward, terminated, truncated)
        if not outcome.done:
            return outcome
        self.recorder.finish()
        return outcome._replace(info=self.info.of_episodes([0])[0], generator=self._generator())

    def close(self) -> None:
        del _IN_USE[id(self.env.unwrapped)]
        self.recorder.close()
        self.env.close()

    def _generator(self) -> dict[str, Any] | None:
        bits = None if self.is_seeded else getattr(self.env.unwrapped.np_random, "bit_generator", None)
        return dict(bits.state) if isinstance(bits, np.random.PCG64) else None

    def _observe(self, observation: Any, check_bounds: bool) -> Arrays:
        arrays = self.codec.encode(observation)
        self.recorder.add(arrays[observation_key(self.codec.images[0].key)] if self.codec.images else None)
        if check_bounds:
            self._warn_of_broken_bounds(observation)
        return arrays

    def _warn_of_broken_bounds(self, observation: Any) -> None:
        for field, box in list(self.unbroken.items()):
            value = field.read(observation)
            fractions = not np.issubdtype(box.dtype, np.floating) and np.any(value % 1)
            if fractions or np.any((value < box.low - 1e-5) | (value > box.high + 1e-5)):
                del self.unbroken[field]
                log.warning(
                    "The env breaks its declared observation_space: %r has %s. Check its bounds and dtype.",
                    field.key,
                    f"fractions, but is declared {box.dtype}" if fractions else "values out of bounds",
                )
