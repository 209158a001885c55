"""Deep sea (Osband et al. 2020, "Behaviour Suite for Reinforcement Learning"): random play pays once in 2^size."""

import gymnasium as gym
import numpy as np


class DeepSea(gym.Env):
    """The diver sinks a row a step, and moves left or right. Which action is which differs from cell to cell.

    Going right costs a little, and doing so in the far corner pays 1. The best return is 0.99.
    """

    def __init__(self, size=10, layout=0):
        self.size, self.right = size, np.random.default_rng(layout).integers(2, size=(size, size))
        self.observation_space, self.action_space = gym.spaces.Box(0, 1, (size, size)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row = self.column = 0
        return self.observe(), {}

    def step(self, action):
        right = action == self.right[self.row, self.column]
        reward = right * ((self.column == self.size - 1) - 0.01 / self.size)
        self.row, self.column = self.row + 1, min(max(self.column + (1 if right else -1), 0), self.size - 1)
        return self.observe(), reward, self.row == self.size, False, {}

    def observe(self):
        grid = np.zeros((self.size + 1, self.size), np.float32)
        grid[self.row, self.column] = 1
        return grid[:-1]
