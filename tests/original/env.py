"""An env that both trainers can run. Its observations depend on the step alone."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

STEPS = 6


class Scripted(gym.Env):
    sent: ClassVar[list] = []  # the actions, in this process
    metadata = {"render_modes": ["rgb_array"]}

    def __init__(self, pixels, continuous, id=None, render_mode=None):
        images = {name: spaces.Box(0, 255, (32, 32, 3), np.uint8) for name in ("front", "back") * pixels}
        self.observation_space = spaces.Dict(images | {"arm": spaces.Box(-9, 9, (3,)), "leg": spaces.Box(-9, 9, (2,))})
        self.action_space = spaces.Box(-2, 3, (2,)) if continuous else spaces.MultiDiscrete([2, 3])

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.sent.append(np.array(action))
        self.steps += 1
        return self.observe(), float(np.sum(action)), self.steps == STEPS, False, {}

    def observe(self):
        rng = np.random.RandomState(self.steps)
        parts = sorted(self.observation_space.spaces.items())
        return {key: rng.uniform(box.low, box.high).astype(box.dtype) for key, box in parts}
