"""Crafter, which has the old Gym API."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sheeprl.envs.wrappers import Step
from sheeprl.errors import UserError, import_extra


class Crafter(gym.Env):
    """Has no `render()`: Crafter's draws on the world's random stream, so videos show the observation."""

    metadata = {"render_modes": [], "render_fps": 10}

    def __init__(self, id: str, screen_size: int) -> None:
        if id not in ("crafter_reward", "crafter_nonreward"):
            raise UserError(f"env.id={id} is not a Crafter task. They are crafter_reward and crafter_nonreward.")
        self.crafter = import_extra("crafter", "crafter")
        self.arguments = {"size": (screen_size, screen_size), "reward": id == "crafter_reward"}
        self.observation_space = spaces.Box(0, 255, (screen_size, screen_size, 3), np.uint8)
        self.action_space = spaces.Discrete(len(self.crafter.constants.actions))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.world = self.crafter.Env(**self.arguments, seed=int(self.np_random.integers(2**31 - 1)))
        return self.world.reset(), {}

    def step(self, action: int) -> Step:
        observation, reward, done, info = self.world.step(action)
        unlocked = {name: count > 0 for name, count in info["achievements"].items()}
        dead = info["discount"] == 0
        return observation, reward, dead, done and not dead, info | {"achievements": unlocked}
