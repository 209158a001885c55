"""An episode just as the env gave and took it."""

from typing import Any

import gymnasium as gym
import numpy as np

from sheeprl.envs.codec.fields import READABLE
from sheeprl.envs.codec.spaces import at, leaves, nested, to_array


class Transcript:
    """It keeps copies, as an env may reuse its arrays. Parts that are not numbers are left out."""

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
