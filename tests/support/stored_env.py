"""The env that the stored runs were trained on. They replay their open episodes in it, so it must never change."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Tuple


class Slider(gym.Env):
    """Push a bar along a line. Its arithmetic is exact on every machine."""

    observation_space = Dict(rgb=Box(0, 255, (32, 32, 1), np.uint8), state=Box(-np.inf, np.inf, (2,), np.float32))

    def __init__(self, with_brake=False):
        push = Box(-2, 2, (2,), np.float32)
        self.action_space, self.with_brake = Tuple([push, Discrete(3)]) if with_brake else push, with_brake

    def reset(self, *, seed=None, options=None):
        self.place, self.steps, self.length = seed % 32, 0, 7 + seed % 5
        return self.observe(), {}

    def step(self, action):
        push, brake = action if self.with_brake else (action, 0)
        self.place, self.steps = (self.place + round(float(push[0])) - int(brake)) % 32, self.steps + 1
        over = self.steps == self.length
        return self.observe(), self.place / 8, over and self.place < 16, over and self.place >= 16, {}

    def observe(self):
        frame = np.zeros((32, 32, 1), np.uint8)
        frame[:, : self.place] = 200
        return {"rgb": frame, "state": np.float32([self.place, self.steps])}
