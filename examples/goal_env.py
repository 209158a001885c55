"""Train until nine goals in ten are reached, then score on farther goals. Further overrides go as arguments."""

import sys

import gymnasium as gym
import numpy as np

import sheeprl


class Reach(gym.Env):
    """A point in a square, which is paid for coming closer to its goal."""

    observation_space = gym.spaces.Dict({name: gym.spaces.Box(-1, 1, (2,)) for name in ("position", "goal")})
    action_space = gym.spaces.Box(-0.1, 0.1, (2,))

    def __init__(self, spread=0.6):
        self.spread = spread

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = np.zeros(2), self.np_random.uniform(-self.spread, self.spread, 2)
        return {"position": self.position, "goal": self.goal}, {}

    def step(self, action):
        before = np.linalg.norm(self.goal - self.position)
        self.position = np.clip(self.position + action, -1, 1)
        distance = np.linalg.norm(self.goal - self.position)
        info = {"is_success": distance < 0.1, "distance": distance}
        return {"position": self.position, "goal": self.goal}, before - distance, False, False, info


settings = (
    "env.max_episode_steps=20 env.info_keys=[distance] eval.every=1000 eval.metric=is_success eval.stop_at_return=0.9"
)
run = sheeprl.train(["exp=dreamer_v3_small", *settings.split(), *sys.argv[1:]], env=Reach)
results = sheeprl.evaluate(run, episodes=20, greedy=True, env=lambda: Reach(spread=0.8))
print(f"It reaches {np.mean(results['is_success']):.0%} of the farther goals.")
