"""Wrappers that lie below the codec."""

import inspect
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sheeprl.envs.codec.spaces import to_array
from sheeprl.errors import UserError

Step = tuple[Any, float, bool, bool, dict[str, Any]]


def old_api(finding: str) -> UserError:
    return UserError(
        f"The env uses the old Gym API: {finding}. Subclass gymnasium.Env, with reset(*, seed=None, options=None) -> "
        "(observation, info) and step(action) -> (observation, reward, terminated, truncated, info)."
    )


class CheckedApi(gym.Wrapper):
    """Names an env on the old API as such, and gives plain numbers for rewards and flags."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        try:
            inspect.signature(env.reset).bind(seed=0)
        except TypeError:
            raise old_api("its reset() takes no seed") from None
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(env, name, None), gym.Space):
                raise UserError(f"The env's {name} is not a Gymnasium space. Set self.{name} from gymnasium.spaces.")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        result = self.env.reset(seed=seed, options=options) if options else self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise old_api("its reset() does not return (observation, info)")
        return result

    def step(self, action: Any) -> Step:
        result = self.env.step(action)
        if len(result) != 5:
            raise old_api(f"its step() returns {len(result)} values")
        observation, reward, terminated, truncated, info = result
        return observation, float(to_array(reward).item()), bool(terminated), bool(truncated), info


class ActionRepeat(gym.Wrapper):
    def __init__(self, env: gym.Env, times: int) -> None:
        super().__init__(env)
        self.times = times

    def step(self, action: Any) -> Step:
        total = 0.0
        for _ in range(self.times):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


class ExtraObservations(gym.Wrapper):
    """A Dict observation with the rendered frame, the last reward, or both. A lone observation goes under `name`."""

    def __init__(self, env: gym.Env, name: str, frame_key: str | None, with_reward: bool) -> None:
        super().__init__(env)
        own = env.observation_space
        self.name = None if isinstance(own, spaces.Dict) else name
        self.frame_key, self.with_reward = frame_key, with_reward
        parts = dict(own.spaces) if isinstance(own, spaces.Dict) else {name: own}
        if frame_key:
            if env.render_mode != "rgb_array":
                raise UserError(
                    f"algo.cnn_keys.encoder lists {frame_key!r}, but the env has no image and does not render in "
                    f"rgb_array mode. Its keys are {list(parts)}: list them in algo.mlp_keys.encoder."
                )
            env.reset(seed=0)
            parts[frame_key] = spaces.Box(0, 255, np.shape(env.render()), np.uint8)  # type: ignore[arg-type]
        if with_reward:
            parts["reward"] = spaces.Box(-np.inf, np.inf, (1,), np.float32)
        self.observation_space = spaces.Dict(parts)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._extended(observation, 0.0), info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._extended(observation, float(reward)), float(reward), terminated, truncated, info

    def _extended(self, observation: Any, reward: float) -> dict[str, Any]:
        parts = {self.name: observation} if self.name else dict(observation)
        if self.frame_key:
            parts[self.frame_key] = self.env.render()
        if self.with_reward:
            parts["reward"] = np.array([reward], np.float32)
        return parts
