"""Envs and wrappers with the habits that real ones have."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict

from tests.support.envs import Counter


class WithSimulator(Counter):
    """Starts a program or forks, and notes the process's id in a file. Closing terminates it, unless it `forgets`."""

    def __init__(self, how, forgets=False):
        super().__init__()
        if how == "program":
            self.child = subprocess.Popen(["sleep", "600"])
        else:
            self.child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
            self.child.start()
        self.forgets = forgets
        Path(f"child_{self.child.pid}").touch()

    def close(self):
        if not self.forgets:
            self.child.terminate()
            (getattr(self.child, "wait", None) or self.child.join)()
            Path(f"ended_{self.child.pid}").touch()


class Placed(Counter):
    """Shows what it was built with, and what each reset was given."""

    observation_space = Box(-np.inf, np.inf, (4,))

    def __init__(self, seed=-1, rank=-1):
        super().__init__(length=1)
        self.built = [seed, rank]

    def reset(self, *, seed=None, options=None):
        self.given = [-1 if seed is None else seed % 1000, (options or {}).pop("level", -1)]
        return super().reset(seed=seed)

    def observe(self):
        return np.float32([*self.built, *self.given])


class FewSeeds(Counter):
    def reset(self, *, seed=None, options=None):
        assert seed is None or 0 <= seed <= 9
        return super().reset(seed=seed)

    def observe(self):
        return self.np_random.random(1, np.float32)


class GlobalDice(Counter):
    def __init__(self):
        super().__init__(length=4)
        self.observation_space, self.noise = Box(0, 1, (1,)), np.random.random()

    def observe(self):
        torch = sys.modules.get("torch")
        draws = [self.noise, np.random.random(), random.random(), self.observation_space.sample()[0]]
        return np.float32([np.mean([*draws, self.action_space.sample() / 2, float(torch.rand(())) if torch else 0])])


class Meddler(Counter):
    """Takes the process for its own."""

    def __init__(self):
        import torch

        super().__init__()
        Path("assets").mkdir(exist_ok=True)
        os.chdir("assets")
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        torch.set_grad_enabled(False)
        torch.set_default_dtype(torch.float64)

    def observe(self):
        assert Path.cwd().name == "assets"
        return super().observe()


class Gives(Counter):
    """One of the five values of a step is replaced by a Python expression."""

    def __init__(self, position, value):
        super().__init__()
        self.position, self.value = position, eval(value)

    def step(self, action):
        result = list(super().step(action))
        result[self.position] = self.value
        return result


class Goal(Counter):
    """Tells of a success only when there is one, which takes a last action of at least `level`."""

    def __init__(self, level=2):
        super().__init__()
        self.level = level

    def step(self, action):
        *rest, info = super().step(action)
        info = {"cost": 0.5 * self.steps, "=level": self.level, "name": "text", "length": 7}
        info |= {"arm": {"speed": np.float32([action])}} | ({"early": 9} if self.steps == 1 else {})
        return *rest, info | ({"is_success": True} if self.steps == self.length and action >= self.level else {})


class Pictured(Counter):
    observation_space = Dict(map=Box(0, 255, (10, 20, 16), np.uint8), speed=Box(0, 9, (1,)))

    def observe(self):
        return {"map": np.broadcast_to(np.arange(16, dtype=np.uint8), (10, 20, 16)), "speed": [self.steps]}


class Shifted(gym.ObservationWrapper):
    def __init__(self, env, by=100):
        super().__init__(env)
        self.by, self.observation_space = by, Box(-np.inf, np.inf, (2,))

    def observation(self, observation):
        return np.float32([observation[0] + self.by, self.by])

    @classmethod
    def doubled(cls, env):
        return cls(env, 200)


def wrapped_car():
    return gym.wrappers.RecordEpisodeStatistics(gym.make("MountainCar-v0"))


class HeldCar(gym.Env):
    def __init__(self):
        self.car = gym.make("MountainCar-v0")
        self.observation_space, self.action_space = self.car.observation_space, self.car.action_space
        self.reset, self.step = self.car.reset, self.car.step
