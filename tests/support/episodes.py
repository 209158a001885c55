"""Episodes and spaces to test recorded data with."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from benchmarks.recorded import at_random, play
from sheeprl.data.encoding import Tally, encoded
from sheeprl.data.sources import open_source


def random_episodes(id, count=3, steps=8):
    return [{k: np.array(v) for k, v in play(gym.make(id), at_random, seed, steps).items()} for seed in range(count)]


def save(episodes, folder="data", writer=np.savez):
    Path(folder).mkdir(exist_ok=True)
    for number, episode in enumerate(episodes):
        writer(f"{folder}/episode_{number}.npz", **episode)
    return folder


def rows_in(name, codec, config):
    episodes = list(encoded(open_source(name, config.data), codec, config.env, None, Tally()))
    return {key: np.concatenate([rows[key] for rows in episodes]) for key in episodes[0]}


def random_space(rng, observed, depth=0):
    shape = tuple(rng.integers(1, 4, rng.integers(3)).tolist())
    kinds = [
        lambda: Box(np.float32(-rng.random()), np.float32(5 * rng.random()), shape),
        lambda: Box(-3, 7, shape, np.float64),
        lambda: Discrete(rng.integers(1, 5), start=rng.integers(-2, 3)),
        lambda: MultiDiscrete(rng.integers(1, 4, shape or 1), start=rng.integers(-2, 3, shape or 1)),
        lambda: MultiBinary(shape or 2),
    ]
    images = [(32, 32, 3), (3, 32, 32), (32, 32), (2, 20, 40, 3), (50, 50, 3)]
    kinds += [lambda: Box(0, 255, images[rng.integers(len(images))], np.uint8)] * 2 * observed
    parts = (random_space(rng, observed, depth + 1) for _ in range(rng.integers(1, 4)))
    names = rng.permutation(["a", "b c", "é/%2F", "", ".", "reward", "0"]).tolist()
    nests = [lambda: Tuple(parts), lambda: Dict(dict(zip(names, parts, strict=False)))] * (4 - 2 * depth)
    return [*kinds, *nests][rng.integers(len(kinds) + len(nests))]()


class AnySpaces(gym.Env):
    """Pays by the action, and ends at a terminal or a time limit after one to six steps."""

    def __init__(self, number):
        rng = np.random.default_rng(number)
        self.observation_space, self.action_space = random_space(rng, True), random_space(rng, False)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(1, 7)
        return self.observation_space.sample(), {}

    def step(self, action):
        self.left -= 1
        reward, terminal = gym.spaces.flatten(self.action_space, action).sum(), self.np_random.random() < 0.5
        return self.observation_space.sample(), reward, not self.left and terminal, not self.left and not terminal, {}
