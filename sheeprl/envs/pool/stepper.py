"""One env with its codec and recorder: the object that lives in a worker."""

import logging
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sheeprl.config.schema import Config
from sheeprl.envs.build import build_env
from sheeprl.envs.codec import Codec
from sheeprl.envs.codec.fields import Field, NotFinite
from sheeprl.envs.codec.spaces import at
from sheeprl.envs.pool.recorder import Recorder
from sheeprl.envs.rows import Arrays, observation_key

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    observation: Arrays
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False

    @property
    def done(self) -> bool:
        return self.terminated or self.truncated


class Stepper:
    """Takes the agent's actions and gives encoded observations."""

    def __init__(self, config: Config) -> None:
        self.env = build_env(config, may_render=config.env.capture_video)
        try:
            self.codec = Codec.of(self.env.observation_space, self.env.action_space, config)
        except BaseException:
            self.env.close()
            raise
        self.recorder = Recorder(self.env, config.env.action_repeat)
        boxes = {field: at(self.env.observation_space, field.place) for field in self.codec.fields}
        self.unbroken: dict[Field, spaces.Box] = {f: box for f, box in boxes.items() if isinstance(box, spaces.Box)}

    def reset(self, seed: int, video: Path | None = None) -> Outcome:
        observation, _ = self.env.reset(seed=seed)
        self.recorder.start(video)
        return Outcome(self._observe(observation, check_bounds=True))

    def step(self, action: np.ndarray) -> Outcome:
        observation, reward, terminated, truncated, _ = self.env.step(self.codec.actions.decode(action))
        if not math.fabs(reward) <= float(np.finfo(np.float32).max):
            raise NotFinite(f"the reward is {reward}")
        outcome = Outcome(self._observe(observation, terminated or truncated), float(reward), terminated, truncated)
        if outcome.done:
            self.recorder.finish()
        return outcome

    def close(self) -> None:
        self.recorder.finish()
        self.env.close()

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
