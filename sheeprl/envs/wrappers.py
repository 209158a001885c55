"""Wrappers that check and adapt an env below the codec, and the state of Gymnasium's `NormalizeObservation`."""

import copy
import inspect
import logging
from collections.abc import Iterator, Mapping, Sequence, Sized
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

from sheeprl.config.targets import accepts
from sheeprl.envs.codec.spaces import to_array
from sheeprl.envs.info import FRAMES
from sheeprl.errors import UserError

log = logging.getLogger(__name__)

Step = tuple[Any, float, bool, bool, dict[str, Any]]
Normalizers = tuple[dict[str, Any], ...]  # for each such wrapper, from the outside in


def layers(env: Any) -> Iterator[Any]:
    """A single or a vector env's wrappers from the outside in, and then the env itself."""
    yield env
    if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        yield from layers(env.env)


def old_api(finding: str) -> UserError:
    return UserError(
        f"The env uses the old Gym API: {finding}. Subclass gymnasium.Env, with reset(*, seed=None, options=None) -> "
        "(observation, info) and step(action) -> (observation, reward, terminated, truncated, info)."
    )


class CheckedApi(gym.Wrapper):
    """Names an env on the old API as such."""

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
        if options and not accepts(self.env.reset, "options", or_any=True):
            raise UserError("env.reset_options is set, but the env's reset() takes none. Give it an argument options.")
        result = self.env.reset(seed=seed, options=options) if options else self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise old_api("its reset() does not return (observation, info)")
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if (count := len(result) if isinstance(result, Sized) else int(result is not None)) != 5:
            raise old_api(f"its step() returns {count} values")
        return result


class PlainNumbers(gym.Wrapper):
    """Gives a float and two bools, and resets with `options` unless it is given others."""

    def __init__(self, env: gym.Env, options: dict[str, Any] | None = None) -> None:
        super().__init__(env)
        self.options = options

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        options = options or copy.deepcopy(self.options)
        return self.env.reset(seed=seed, options=options) if options else self.env.reset(seed=seed)

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        reward, terminated, truncated = (values.item() for values in one_per_env(reward, terminated, truncated, envs=1))
        return observation, reward, terminated, truncated, info if isinstance(info, Mapping) else {}


def one_per_env(reward: Any, terminated: Any, truncated: Any, envs: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    def checked(name: str, given: Any, dtype: type) -> np.ndarray:
        values = to_array(False if given is None and dtype is bool else given)
        if values.dtype.kind not in "biuf" or values.size != envs:
            what = f"of shape {values.shape}" if values.dtype.kind in "biuf" else f"a {type(given).__name__}"
            raise UserError(
                f"The env's {name} is {what}, where step() must give one number{' per env' * (envs > 1)}. "
                "Reduce it in the env, or with a wrapper in env.wrappers."
            )
        return values.astype(dtype).ravel()

    flags = checked("terminated flag", terminated, bool), checked("truncated flag", truncated, bool)
    return checked("reward", reward, float), *flags


class EpisodeLimit(TimeLimit):
    """A time limit that notices when the env has a shorter one of its own."""

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = super().step(action)
        if truncated and not terminated and (self._elapsed_steps or 0) < self._max_episode_steps:
            log.warning(
                "The env cut an episode short by itself, before env.max_episode_steps=%d. Raise the limit inside it.",
                self._max_episode_steps,
            )
        return observation, reward, terminated, truncated, info


class ActionRepeat(gym.Wrapper):
    """With `keep_infos`, each frame's info is passed on too, so that a sum or a maximum misses none."""

    def __init__(self, env: gym.Env, times: int, keep_infos: bool = False) -> None:
        super().__init__(env)
        self.times, self.keep_infos = times, keep_infos

    def step(self, action: Any) -> Step:
        total, infos = 0.0, dict[str, Any]()
        for _ in range(self.times):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            infos |= info
            if self.keep_infos:
                infos.setdefault(FRAMES, []).append(dict(info))
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, infos


class UnitActions(gym.Wrapper):
    """Declares a Box of actions to reach from -1 to 1, and passes them on unscaled, as the original did before 0.8."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.action_space = spaces.Box(-1, 1, env.action_space.shape, np.float32)


def as_bytes(rendered: Any) -> np.ndarray:
    """A frame from `render()`. Floats and flags go from 0 to 1, unless the frame has higher ones."""
    frame = to_array(rendered)
    if frame.dtype.kind not in "biuf" or frame.ndim not in (2, 3):
        raise UserError("The env's render() gives no image in rgb_array mode. Return a [height, width, 3] array.")
    if frame.dtype.kind in "bf" and frame.max() < 2:
        frame = frame * 255.0
    return frame if frame.dtype == np.uint8 else frame.round().clip(0, 255).astype(np.uint8)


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
            parts[frame_key] = spaces.Box(0, 255, as_bytes(env.render()).shape, np.uint8)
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
            parts[self.frame_key] = as_bytes(self.env.render())
        if self.with_reward:
            parts["reward"] = np.array([reward], np.float32)
        return parts


def normalizers_of(env: Any) -> Normalizers:
    found = (layer.obs_rms for layer in _normalizing_layers(env))
    return tuple({"mean": rms.mean.copy(), "var": rms.var.copy(), "count": float(rms.count)} for rms in found)


def restore_normalizers(env: Any, saved: Sequence[dict[str, Any]], frozen: bool = False) -> None:
    for layer, state in zip(_normalizing_layers(env), saved, strict=False):
        rms = layer.obs_rms
        rms.mean, rms.var, rms.count = np.asarray(state["mean"]), np.asarray(state["var"]), state["count"]
        layer.update_running_mean &= not frozen


def _normalizing_layers(env: Any) -> list[Any]:
    return [layer for layer in layers(env) if "obs_rms" in getattr(layer, "__dict__", ())]
