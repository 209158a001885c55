"""What `algo.replay_context` is worth on a task that needs more memory than one window holds.

    python -m benchmarks.context algo.replay_context=8 --seeds 0 1 2 --episodes 50

A cue shows for one step, and every later step pays for naming it. Windows are 8 rows and episodes 24 steps, so the
best return is 24 and guessing gets 12.
"""

import gymnasium as gym
import numpy as np

from benchmarks import solve

PRESET = (
    "exp=dreamer_v3_5 algo=dreamer_v3_5_1M env=gym env.wrapper._target_=benchmarks.context.Recall env.id=Recall "
    "env.num_envs=4 env.sync_env=True algo.dense_units=32 algo.mlp_layers=1 algo.world_model.stochastic_size=4 "
    "algo.world_model.recurrent_model.recurrent_state_size=64 algo.per_rank_sequence_length=8 algo.horizon=3 "
    "algo.gamma=0.8 algo.optimizer.lr=3e-3 algo.optimizer.warmup=20 algo.loss_scales.observation=10 "
    "algo.world_model.kl_free_nats=0 algo.actor.ent_coef=0.05 "
    "algo.replay_ratio=0.25 algo.learning_starts=256 algo.total_steps=5000 algo.run_test=False"
)


class Recall(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = self.np_random.integers(2), 0
        return np.eye(2, dtype=np.float32)[self.cue], {}

    def step(self, action):
        self.steps += 1
        return np.zeros(2, np.float32), float(action == self.cue), False, self.steps == 24, {}


if __name__ == "__main__":
    solve.main(PRESET.split())
