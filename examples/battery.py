"""Learn to run a home battery at the least cost, and compare the agent with a rule and with random play.

    python examples/battery.py [steps]

It takes a few minutes, and ends with a table over three named scenarios.
"""

import sys

import gymnasium as gym
import numpy as np

import sheeprl


class Battery(gym.Env):
    """A day of 24 hours. The agent sees the charge, the price and the time, and charges or discharges."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, efficiency=0.9):
        self.efficiency = efficiency

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        swing = (options or {}).get("swing", self.np_random.uniform(0.05, 0.2))
        self.prices = 0.3 - swing * np.cos(np.arange(25) * np.pi / 6) + self.np_random.normal(0, 0.02, 25)
        self.hour, self.charge = 0, 0.0
        return self.observe(), {}

    def step(self, action):
        stored = float(np.clip(action[0], -self.charge, 3 - self.charge))  # kWh
        bought = 1 + (stored / self.efficiency if stored > 0 else stored)  # the house uses 1 kWh an hour
        cost = self.prices[self.hour] * bought
        self.hour, self.charge = self.hour + 1, self.charge + stored
        return self.observe(), self.prices[self.hour - 1] - cost, self.hour == 24, False, {"cost": cost}

    def observe(self):
        return np.float32([self.charge, self.prices[self.hour], self.hour, np.sin(self.hour * np.pi / 6)])


def rule(observation):
    """Charge when power is cheap, and discharge when it is dear."""
    return np.float32([1 if observation[1] < 0.25 else -1 if observation[1] > 0.35 else 0])


if __name__ == "__main__":
    steps = int(sys.argv[1]) if sys.argv[1:] else 8_000
    settings = {"exp": "dreamer_v3_small", "algo.total_steps": steps, "algo.run_test": False}
    settings |= {"env.info_keys": {"cost": "sum"}, "eval": {"every": steps // 8, "metric": "cost", "mode": "min"}}
    run = sheeprl.train(settings, env=Battery)
    scenarios = {
        "calm prices": {"reset_options": {"swing": 0.05}},
        "wild prices": {"reset_options": {"swing": 0.2}},
        "worn battery": {"env": {"wrapper": {"efficiency": 0.75}}},
    }
    best = run / "checkpoint/best.ckpt"
    results = sheeprl.evaluate(best, greedy=True, env=Battery, scenarios=scenarios, baselines=[rule, "random"])
