"""CartPole with the step time of a real simulator."""

import time

from gymnasium.envs.classic_control import CartPoleEnv


class Simulator(CartPoleEnv):
    def __init__(self, sleeps=0.0, computes=0.0):
        super().__init__()
        self.sleeps, self.computes = sleeps, computes

    def step(self, action):
        time.sleep(self.sleeps)
        end = time.thread_time() + self.computes
        while time.thread_time() < end:
            pass
        return super().step(action)
