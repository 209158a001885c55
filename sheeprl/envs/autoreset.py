"""A vector env behind one interface, whichever way it resets and whatever arrays it speaks."""

import logging
import sys
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from sheeprl.envs.codec.fields import Mismatch
from sheeprl.envs.codec.spaces import at, leaves, over_leaves, to_array
from sheeprl.envs.wrappers import Step, old_api, one_per_env
from sheeprl.errors import UserError

log = logging.getLogger(__name__)

_MODES = {
    "next_step": AutoresetMode.NEXT_STEP,
    "same_step": AutoresetMode.SAME_STEP,
    "disabled": AutoresetMode.DISABLED,
}
_FINAL_OBSERVATIONS = ("final_obs", "final_observation")


class VectorStep(NamedTuple):
    observation: Any  # the final one where an episode ends
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    infos: list[tuple[Any, Any]]  # each with the envs that it is about
    restarted: Any = None  # if the envs that ended have begun anew within this step, the observation after that


class Autoreset:
    """Adapts a vector env of any autoreset mode. It gives NumPy arrays, and sends tensors to an env that uses torch."""

    def __init__(self, env: Any, mode: str | None, options: dict[str, Any] | None) -> None:
        self.env, self.options, self.count = env, options, int(env.num_envs)
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        declared = _MODES[mode] if mode else getattr(env, "metadata", {}).get("autoreset_mode")
        self.mode = declared and AutoresetMode(getattr(declared, "value", declared))
        self.device: Any = None

    def reset(self, seed: int | None) -> tuple[Any, Any]:
        result = self.env.reset(seed=seed, options=dict(self.options)) if self.options else self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise old_api("its reset() does not return (observation, info)")
        self.last = self._arrays(result[0])
        first = at(result[0], next(leaves(self.observation_space))[0])
        self.device = first.device if hasattr(first, "detach") else None
        return self.last, result[1]

    def step(self, action: Any) -> VectorStep:
        if self.device is not None:
            send = sys.modules["torch"].as_tensor
            action = over_leaves(self.action_space, lambda place: send(at(action, place), device=self.device))
        result = self.env.step(action)
        if len(result) != 5:
            raise old_api(f"its step() returns {len(result)} values")
        observation, (reward, terminated, truncated, info) = self._arrays(result[0]), result[1:]
        step = VectorStep(observation, *one_per_env(reward, terminated, truncated, self.count), [(info, True)])
        if (done := step.terminated | step.truncated).any():
            self.mode = self.mode or _guess_mode(info)
            if self.mode is AutoresetMode.DISABLED:
                options = (self.options or {}) | {"reset_mask": done}
                step = step._replace(restarted=self._arrays(self.env.reset(options=options)[0]))
            elif self.mode is AutoresetMode.SAME_STEP:
                step = step._replace(observation=self._final(observation, info, done), restarted=observation)
                step = step._replace(infos=_final_infos(info, done))
        self.last = observation if step.restarted is None else step.restarted
        return step

    def close(self) -> None:
        self.env.close()

    def _arrays(self, observation: Any) -> Any:
        try:
            return over_leaves(self.observation_space, lambda place: to_array(at(observation, place)).copy())
        except (LookupError, TypeError) as error:
            raise Mismatch(f"this {type(observation).__name__} cannot be read ({error!r})") from error

    def _final(self, observation: Any, info: Any, done: np.ndarray) -> Any:
        """The observations with each ended episode's final one, which `info` holds per env or as a batch."""
        final = next((info[key] for key in _FINAL_OBSERVATIONS if key in info), None)
        if final is None:
            log.warning(
                "The vector env's info has no final_obs, so an episode's last observation is lost, and the one before "
                "it stands in. In Isaac Lab, set compute_final_obs=True."
            )
            final = self.last

        def merged(place: Any) -> np.ndarray:
            values = at(observation, place).copy()
            if getattr(final, "dtype", None) == np.dtype(object):
                values[done] = np.reshape([to_array(at(own, place)) for own in final[done]], values[done].shape)
            else:
                values[done] = to_array(at(final, place))[done]
            return values

        return over_leaves(self.observation_space, merged)


def _guess_mode(info: Any) -> AutoresetMode:
    if any(key in info for key in _FINAL_OBSERVATIONS):
        return AutoresetMode.SAME_STEP
    raise UserError(
        "The vector env's metadata has no autoreset_mode, so there is no telling when its episodes start. Set "
        "env.autoreset_mode to same_step if it resets within an episode's last step, next_step if on the step after, "
        "or disabled."
    )


def _final_infos(info: Any, done: np.ndarray) -> list[tuple[Any, Any]]:
    if (final := info.get("final_info")) is None:
        return [(info, True)]
    if isinstance(final, dict):
        return [(info, ~done), (final, done)]
    return [(info, ~done), *((final[env], np.arange(len(done)) == env) for env in np.flatnonzero(done))]


class FirstEnv(gym.Env):
    """The first env of a vector env, as an ordinary one. Any others are sent the same actions."""

    def __init__(self, envs: Autoreset) -> None:
        self.envs, self.observation_space, self.action_space = envs, envs.observation_space, envs.action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.envs.reset(seed)
        return self._first(observation), self._first_info(info)

    def step(self, action: Any) -> Step:
        step = self.envs.step(
            over_leaves(self.action_space, lambda place: np.repeat([at(action, place)], self.envs.count, axis=0))
        )
        info = {k: v for info, about in step.infos if np.ravel(about)[0] for k, v in self._first_info(info).items()}
        return self._first(step.observation), step.reward[0], step.terminated[0], step.truncated[0], info

    def close(self) -> None:
        self.envs.close()

    def _first(self, observation: Any) -> Any:
        return over_leaves(self.observation_space, lambda place: at(observation, place)[0])

    def _first_info(self, info: dict[str, Any]) -> dict[str, Any]:
        given = {key: x for key, x in info.items() if str(key)[:1] != "_" and info.get(f"_{key}", [True])[0]}
        return {
            key: self._first_info(x) if isinstance(x, dict) else x[0] if getattr(x, "ndim", 0) else x
            for key, x in given.items()
        }


def require_vector_env(env: Any) -> None:
    if not all(hasattr(env, name) for name in ("num_envs", "single_observation_space", "single_action_space")):
        raise UserError(
            f"env.vectorized=True needs a Gymnasium vector env, with num_envs and the single spaces, and got a "
            f"{type(env).__name__}. Make one with gymnasium.make_vec, or set env.vectorized=False."
        )
