"""Gymnasium's MuJoCo envs."""

from typing import Any

import gymnasium as gym

from sheeprl.envs.suites import gym as registry
from sheeprl.errors import import_extra


def make(id: str, render_mode: str | None = None, **arguments: Any) -> gym.Env:
    import_extra("mujoco", "mujoco")
    import_extra("imageio", "mujoco")
    return registry.make(id, render_mode, **arguments)
