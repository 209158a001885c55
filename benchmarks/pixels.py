"""Learning from pixels alone, where one frame is not enough: say which way the ball is moving.

    python -m benchmarks.pixels --seeds 0 1 2

Guessing scores 6 of 12. The first frame shows no direction, so the best average is 11.5.
"""

import gymnasium as gym
import numpy as np

from benchmarks import solve

PRESET = "exp=dreamer_v3_small env.id=Drift env.wrapper._target_=benchmarks.pixels.Drift algo.total_steps=10000"


class Drift(gym.Env):
    """A ball on a ring of 8 places. Every place is as likely with either direction."""

    observation_space = gym.spaces.Box(0, 255, (32, 32, 3), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.direction, self.steps = self.np_random.integers(8), self.np_random.integers(2), 0
        return self._frame(), {}

    def step(self, action):
        self.place, self.steps = (self.place + 2 * self.direction - 1) % 8, self.steps + 1
        return self._frame(), float(action == self.direction), False, self.steps == 12, {}

    def _frame(self):
        angle = self.place * np.pi / 4
        y, x = np.ogrid[:32, :32]
        frame = np.zeros((32, 32, 3), np.uint8)
        frame[np.hypot(y - 15.5 - 11 * np.sin(angle), x - 15.5 - 11 * np.cos(angle)) < 4.5] = (255, 200, 60)
        return frame


if __name__ == "__main__":
    solve.main(PRESET.split())
