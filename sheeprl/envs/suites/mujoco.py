"""Gymnasium's MuJoCo envs."""

from typing import Any

from sheeprl.envs.suites import gym as registry
from sheeprl.errors import import_extra


def make(
    id: str,
    render_mode: str | None = None,
    vector_size: int | None = None,
    max_episode_steps: int | None = None,
    **arguments: Any,
) -> Any:
    import_extra("mujoco", "mujoco")
    import_extra("imageio", "mujoco")
    return registry.make(id, render_mode, True, vector_size, max_episode_steps, **arguments)
