"""Envs with known values, given spaces, or faults."""

import multiprocessing
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

BYTES = {"low": 0, "high": 255, "dtype": np.uint8}
SPACES = {
    "boxes": (Box(-1, 1, (2, 3, 2, 2, 2), np.float64), Box(np.float32([[-3, 0]]), np.float32([[1, 1]]))),
    "scalars": (Discrete(5, start=-2), Discrete(3, start=7)),
    "multi": (MultiDiscrete([[2, 3], [4, 2]]), MultiDiscrete([3, 2], start=[-1, 5])),
    "bits": (MultiBinary((2, 3)), MultiBinary(4)),
    "tuples": (Tuple([Discrete(3), Box(0, 9, (), np.int64)]), Tuple([Discrete(2), Box(-4, 9, (2,), np.int32)])),
    "nested": (
        Dict({"a.b c/é": Dict(x=Box(-1, 1, (2,)), y=Tuple([MultiBinary(2)])), "reward": Discrete(2), "": Discrete(2)}),
        Dict(move=Box(-1, 1, ()), tool=Dict(kind=Discrete(3), on=MultiBinary(2))),
    ),
    "images": (
        Dict(hwc=Box(shape=(40, 50, 3), **BYTES), chw=Box(shape=(3, 20, 20), **BYTES), note=spaces.Text(5)),
        Discrete(2),
    ),
    "stack": (Dict(grey=Box(shape=(16, 16), **BYTES), stack=Box(shape=(2, 16, 16, 3), **BYTES)), Discrete(2)),
}


class OfSpaces(gym.Env):
    """Raises on any action outside its space."""

    def __init__(self, kind):
        self.observation_space, self.action_space = SPACES[kind]

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.steps += 1
        return self.observation_space.sample(), 1.0, self.steps == 6, False, {}


class Counter(gym.Env):
    """Observes its step count, and pays 10 x that count plus the action."""

    observation_space = Box(0, np.inf, (1,))
    action_space = Discrete(3)

    def __init__(self, length=3, terminal=True):
        self.length, self.terminal = length, terminal

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        over = self.steps == self.length
        return self.observe(), self.pay(action), over and self.terminal, over and not self.terminal, {}

    def observe(self):
        return np.float32([self.steps])

    def pay(self, action):
        return 10.0 * self.steps + action


class Steady(Counter):
    """Pays 1 a step. Under a time limit it shows nothing, so that its value is that of an endless episode."""

    def observe(self):
        return np.float32([self.steps * self.terminal])

    def pay(self, action):
        return 1.0


class Delayed(Counter):
    """The last step pays 1 if the first action was 2."""

    def pay(self, action):
        self.first = action if self.steps == 1 else self.first
        return float(self.steps == self.length and self.first == 2)


class Cue(Counter):
    """The last action earns 1 if it names the cue, which the first observation shows and the final one repeats."""

    observation_space = Box(-1, np.inf, (2,))
    action_space = Discrete(2)

    def __init__(self, shown=True):
        super().__init__()
        self.shown = shown

    def observe(self):
        self.cue = self.np_random.integers(2) if self.steps == 0 else self.cue
        return np.float32(
            [self.steps, (2 * self.cue - 1) * (self.steps == self.length or (self.shown and self.steps == 0))]
        )

    def pay(self, action):
        return float(self.steps == self.length and action == self.cue)


class Aim(Counter):
    """One step, with a Dict action: half a point for naming the side, and half for pushing toward it."""

    observation_space = Discrete(2)
    action_space = Dict(side=Discrete(2), push=Box(0, 10, (1,)))

    def __init__(self):
        super().__init__(length=1)

    def observe(self):
        self.shown, self.side = getattr(self, "side", 0), int(self.np_random.integers(2))
        return self.side

    def pay(self, action):
        return (action["side"] == self.shown) / 2 + (1 - abs(action["push"][0] / 10 - self.shown)) / 2


class HighestLegal(Counter):
    """Pays 1 for the highest legal action, and raises on an illegal one."""

    observation_space = Dict(action_mask=MultiBinary(4))
    action_space = Discrete(4)

    def observe(self):
        self.before = getattr(self, "mask", None)
        self.mask = self.np_random.permutation(np.int8([1, 1, 0, 0]))
        return {"action_mask": self.mask}

    def pay(self, action):
        if not self.before[action]:
            raise ValueError(f"Illegal move {action}")
        return float(action == np.flatnonzero(self.before)[-1])


class Faulty(Counter):
    """After `healthy_steps`, goes wrong on the second step of an episode, until it has done so `times` in all."""

    def __init__(self, fault, times=1, healthy_steps=15, only_in_a_child=False):
        super().__init__(length=4)
        self.fault, self.times, self.healthy_steps = fault, times, healthy_steps
        if only_in_a_child and multiprocessing.current_process().name.startswith("Fork"):
            self.times = 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        with Path("steps.txt").open("a") as steps:  # counts across rebuilds and processes
            steps.write(".")
            sick = steps.tell() > self.healthy_steps and self.steps == 2
        if not sick or len(list(Path().glob("failure_*"))) >= self.times:
            return observation, reward, *rest
        Path(f"failure_{time.time_ns()}").write_text(str(os.getpid()))
        if self.fault == "raise":
            raise ZeroDivisionError("the motor burnt out")
        if self.fault == "die":
            os._exit(7)
        if self.fault == "exit":
            sys.exit(0)
        while self.fault == "hang":
            with suppress(Exception):  # as a loop that waits for a simulator would
                time.sleep(600)
        bad = {"observation": (observation * np.nan, reward), "reward": (observation, np.inf)}
        return *bad.get(self.fault, (np.zeros(2), reward)), *rest


class Talkative(Counter):
    def observe(self):
        print("step", self.steps, flush=True)
        return super().observe()


class Unseeded(Counter):
    def observe(self):
        return np.random.default_rng().random(1, np.float32)


class Loose(Counter):
    """Gives a list, a scalar, a tensor, and one array that it overwrites."""

    observation_space = Dict(
        list=Box(0, 9, (2,)), scalar=Box(0, 9, (1,)), tensor=Box(0, 9, (1,)), reused=Box(0, 9, (1,))
    )
    reused = np.zeros(1, np.float32)

    def observe(self):
        import torch  # here, so that the workers of other envs start quickly

        self.reused[0] = self.steps
        tensor = torch.full((1,), float(self.steps), requires_grad=True)
        return {"list": [self.steps, 1], "scalar": self.steps, "tensor": tensor, "reused": self.reused}

    def pay(self, action):
        return self.observe()["tensor"] / self.steps


class OutOfBounds(Counter):
    observation_space = Box(0, 1, (1,))


class OldReset(Counter):
    def reset(self):
        return np.zeros(1)


class OldStep(Counter):
    def step(self, action):
        return np.zeros(1), 0.0, False, {}


class BrokenRender(Counter):
    render_mode = "rgb_array"

    def render(self):
        raise OSError("no screen")


class BrokenConstructor(Counter):
    def __init__(self):
        raise ZeroDivisionError("no motor found")


gym.register("OldStep-v0", entry_point=OldStep, max_episode_steps=10)
