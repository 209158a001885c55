"""Learning from pixels alone, where one frame is not enough: say which way the ball is moving.

    python -m benchmarks.pixels --seeds 0 1 2

Guessing scores 6 of 12. The first frame shows no direction, so the best average is 11.5.
"""

import gymnasium as gym
import numpy as np

from benchmarks import solve

PRESET = (
    "exp=dreamer_v3_cartpole env.wrapper._target_=benchmarks.pixels.Drift env.id=Drift env.screen_size=32 "
    "algo.cnn_channels_multiplier=4 algo.loss_scales.observation=0.1 algo.gamma=0.5 algo.horizon=3 "
    "algo.per_rank_batch_size=8 algo.total_steps=6000 algo.run_test=False eval.every=0 eval.stop_at_return=null "
    "algo.world_model.kl_free_nats=0.1 algo.world_model.kl_dynamic=1 algo.actor.ent_coef=0.01"
)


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
