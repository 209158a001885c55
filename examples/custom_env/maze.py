"""A small env of one's own. From this folder: sheeprl --config-dir configs exp=maze"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])


class Maze(gym.Env):
    """Walk to the goal. The mask rules out the moves that would leave the board."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}

    def __init__(self, size=4, render_mode=None):
        self.size, self.render_mode = size, render_mode
        self.action_space = spaces.Discrete(len(MOVES))
        self.observation_space = spaces.Dict(
            position=spaces.MultiDiscrete([size, size]), action_mask=spaces.MultiBinary(len(MOVES))
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)  # drawing from self.np_random is what makes a resume exact
        self.position = self.np_random.integers(self.size - 1, size=2)
        return self._observation(), {}

    def step(self, action):
        if not self._legal()[action]:
            raise ValueError(f"Move {action} leaves the board at {self.position}")
        self.position = self.position + MOVES[action]
        arrived = bool(np.all(self.position == self.size - 1))
        return self._observation(), 1.0 if arrived else -0.05, arrived, False, {}

    def render(self):
        board = np.full((self.size, self.size, 3), 235, np.uint8)
        board[-1, -1] = (40, 170, 80)
        board[tuple(self.position)] = (40, 80, 200)
        return board.repeat(32, 0).repeat(32, 1)

    def _legal(self):
        after = self.position + MOVES
        return np.all((after >= 0) & (after < self.size), axis=1)

    def _observation(self):
        return {"position": self.position, "action_mask": self._legal().astype(np.int8)}


gym.register("Maze-v0", entry_point=Maze, max_episode_steps=30)
