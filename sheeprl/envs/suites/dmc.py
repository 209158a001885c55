"""The DeepMind Control Suite."""

import importlib.util
import logging
import sys
import warnings
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sheeprl.envs.codec.keys import ListedKeys
from sheeprl.envs.suites.headless import INSTALL_OPENGL
from sheeprl.envs.wrappers import Step
from sheeprl.errors import UserError, did_you_mean, import_extra

log = logging.getLogger(__name__)

_VIDEO_SIDE = 256


def make(
    domain_name: str,
    task_name: str,
    from_pixels: bool,
    from_vectors: bool,
    camera_id: int | None,
    screen_size: int,
    action_repeat: int = 1,
    listed_keys: ListedKeys | None = None,
) -> gym.Env:
    if "torch" in sys.modules and importlib.util.find_spec("triton"):
        import triton  # noqa: F401  # loaded after dm_control, it crashes the process
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="glfw")  # it complains of a missing display that is not needed
        suite = import_extra("dm_control.suite", "dmc")
    if (domain_name, task_name) not in suite.ALL_TASKS:
        id = f"{domain_name}_{task_name}"
        raise UserError(f"{id} is not a DeepMind Control task.{did_you_mean(id, map('_'.join, suite.ALL_TASKS))}")
    pixels = from_pixels and (listed_keys is None or "rgb" in listed_keys.cnn + listed_keys.mlp)
    if from_pixels and from_vectors and not pixels:
        log.warning("The key rgb is left out. Add algo.cnn_keys.encoder=[rgb], or env.wrapper.from_pixels=False.")
    if not pixels and not from_vectors:
        raise UserError("The env has nothing to observe. Set env.wrapper.from_vectors=True, or read the key rgb.")
    camera = (2 if domain_name == "quadruped" else 0) if camera_id is None else camera_id
    return ControlTask(
        suite.load(domain_name, task_name), screen_size if pixels else None, from_vectors, camera, action_repeat
    )


class ControlTask(gym.Env):
    """Repeats actions itself, so that only the frames which the agent sees are rendered."""

    render_mode = "rgb_array"

    def __init__(self, task: Any, screen_size: int | None, with_state: bool, camera: int, action_repeat: int) -> None:
        self.task, self.screen_size, self.with_state = task, screen_size, with_state
        self.camera, self.action_repeat = camera, action_repeat
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 1 / task.control_timestep()}
        bounds = task.action_spec()
        low, high = (np.broadcast_to(b, bounds.shape).astype(np.float32) for b in (bounds.minimum, bounds.maximum))
        self.action_space = spaces.Box(low, high)
        parts: dict[str, gym.Space] = {}
        if screen_size:
            parts["rgb"] = spaces.Box(0, 255, self._render(screen_size).shape, np.uint8)
        if with_state:
            size = sum(int(np.prod(part.shape)) for part in task.observation_spec().values())
            parts["state"] = spaces.Box(-np.inf, np.inf, (size,), np.float32)
        self.observation_space = spaces.Dict(parts)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self.task.task.random.seed(seed)
        return self._observation(self.task.reset()), {}

    def step(self, action: np.ndarray) -> Step:
        reward = 0.0
        for _ in range(self.action_repeat):
            time_step = self.task.step(action)
            reward += time_step.reward
            if time_step.last():
                break
        terminated = time_step.last() and time_step.discount == 0
        return self._observation(time_step), reward, terminated, time_step.last() and not terminated, {}

    def render(self) -> Any:
        return self._render(_VIDEO_SIDE)

    def close(self) -> None:
        self.task.physics.free()  # or OSMesa prints a traceback at exit

    def _observation(self, time_step: Any) -> dict[str, np.ndarray]:
        parts = {"rgb": self._render(self.screen_size)} if self.screen_size else {}
        if self.with_state:
            parts["state"] = np.concatenate([np.ravel(x) for x in time_step.observation.values()], dtype=np.float32)
        return parts

    def _render(self, side: int) -> np.ndarray:
        if self.camera >= self.task.physics.model.ncam:
            raise UserError(f"This task has {self.task.physics.model.ncam} cameras. Lower env.wrapper.camera_id.")
        try:
            return np.asarray(self.task.physics.render(side, side, self.camera))
        except Exception as error:
            raise UserError(f"MuJoCo cannot render here ({error}). {INSTALL_OPENGL}") from error
