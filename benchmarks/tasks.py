"""The tasks that `exp=dreamer_v3_small` must learn with nothing set but the env, the steps and the seed."""

from dataclasses import dataclass

import gymnasium as gym
import numpy as np

EPISODES, FRESH_SEED = 20, 1000  # of a final score
FIRST_SEED = 10  # the preset was tuned on other seeds
EVALUATIONS = 10  # on the way, each of half as many episodes


@dataclass(frozen=True)
class Task:
    name: str
    env: str  # overrides
    target: float
    steps: int
    seeds: int = 3
    reward_scale: float = 1  # scores are given in the original units

    @property
    def arguments(self):
        return ["exp=dreamer_v3_small", *self.env.split(), f"algo.total_steps={self.steps}"]


def in_other_units(id, reward_scale):
    """Each coordinate is shifted by up to 5 of its own units, and then scaled by between 0.001 and 1,000."""
    env = gym.make(id)
    size, rng = env.observation_space.shape[0], np.random.default_rng(0)
    shift, scale = rng.uniform(-5, 5, size), rng.permutation(np.logspace(-3, 3, size))
    space = gym.spaces.Box(-np.inf, np.inf, (size,))
    env = gym.wrappers.TransformObservation(env, lambda x: np.float32((x + shift) * scale), space)
    return gym.wrappers.TransformReward(env, lambda reward: reward * reward_scale)


def _converted(name, id, target, steps):
    made = f"env.id={id} env.wrapper._target_=benchmarks.tasks.in_other_units env.wrapper.id={id}"
    return [
        Task(f"{name}_units_x{scale}", f"{made} env.wrapper.reward_scale={scale}", target, steps, reward_scale=scale)
        for scale in (0.01, 100)
    ]


# The DreamerV3 authors' training returns from states at 50,000 frames, from scores/ in danijar/dreamerv3.
PUBLISHED = {"cartpole_swingup": 322, "walker_walk": 289, "finger_spin": 498, "reacher_easy": 631}
DMC_MEAN = 615  # the target of these four holds for their mean
TASKS = [
    Task("CartPole", "env.id=CartPole-v1", 475, 10_000, seeds=10),
    Task("Pendulum", "env.id=Pendulum-v1", -200, 8_000),
    *_converted("CartPole", "CartPole-v1", 475, 10_000),
    *_converted("Pendulum", "Pendulum-v1", -200, 8_000),
    Task("Acrobot", "env.id=Acrobot-v1", -100, 10_000),
    Task("InvertedPendulum", "env.id=InvertedPendulum-v5", 950, 10_000),
    Task("FrozenLake", "env.id=FrozenLake-v1", 0.5, 30_000),
    Task("LunarLander", "env.id=LunarLander-v3", 150, 50_000),
    Task("Hopper", "env.id=Hopper-v5", 800, 40_000),
    Task("Drift", "env.id=Drift env.wrapper._target_=benchmarks.pixels.Drift", 11, 10_000),
    *(Task(name, f"env=dmc env.id={name} env.wrapper.from_pixels=False", DMC_MEAN, 25_000) for name in PUBLISHED),
]
