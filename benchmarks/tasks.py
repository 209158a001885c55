"""The tasks that the laptop presets must learn with nothing set but the env, the data, the steps and the seed."""

from dataclasses import dataclass
from functools import partial

import gymnasium as gym
import numpy as np

EPISODES, FRESH_SEED = 20, 1000  # of a final score
EVALUATIONS, EPISODES_ON_THE_WAY = 10, 5


@dataclass(frozen=True)
class Task:
    name: str
    env: str  # overrides
    target: float
    steps: int
    seeds: int = 3
    first_seed: int = 10  # the preset was tuned on lower ones
    reward_scale: float = 1  # scores are given in the original units
    preset: str = "dreamer_v3_small"
    rivals: tuple = ("PPO", "SAC")  # `plain` is the same without exploration or data
    data: tuple = ()  # how much of it a rule records

    @property
    def is_game(self):
        """Its curve is that of training, its score is of sampled actions, and PPO gets our CPU time."""
        return self.preset == "dreamer_v3_pixels"

    @property
    def table(self):
        if self.is_game:
            return "Games from pixels"
        return "Recorded data" if self.data else "Sparse rewards" if "plain" in self.rivals else "The small preset"

    @property
    def arguments(self):
        return [f"exp={self.preset}", *self.env.split(), f"algo.total_steps={self.steps}"]


def episodes_of(task):
    """Orchard's are short, and their luck is large."""
    return 200 if task.name == "Orchard" else EPISODES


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


_offline = partial(Task, steps=6000, preset="dreamer_v3_offline", rivals=("cloning",), data=("steps", 20_000))
_game = partial(Task, steps=100_000, seeds=2, first_seed=12, preset="dreamer_v3_pixels", rivals=())
_exploring = partial(Task, preset="dreamer_v3_small_explore", rivals=("plain",))

# The DreamerV3 authors' training returns from states at 50,000 frames, from scores/ in danijar/dreamerv3.
PUBLISHED = {"cartpole_swingup": 322, "walker_walk": 289, "finger_spin": 498, "reacher_easy": 631}
DMC_MEAN = 615  # the target of these four holds for their mean
TASKS = [
    Task("CartPole", "env.id=CartPole-v1", 475, 10_000, seeds=10),
    Task("Pendulum", "env.id=Pendulum-v1", -200, 8_000),
    *_converted("CartPole", "CartPole-v1", 475, 10_000),
    *_converted("Pendulum", "Pendulum-v1", -200, 8_000),
    Task("Acrobot", "env.id=Acrobot-v1", -100, 10_000, seeds=4),
    Task("InvertedPendulum", "env.id=InvertedPendulum-v5", 950, 10_000, seeds=4),
    Task("FrozenLake", "env.id=FrozenLake-v1", 0.5, 30_000, seeds=4),
    Task("LunarLander", "env.id=LunarLander-v3", 150, 50_000, seeds=4),
    Task("Hopper", "env.id=Hopper-v5", 800, 40_000, seeds=8),
    Task("Drift", "env.id=Drift env.wrapper._target_=benchmarks.pixels.Drift", 11, 10_000),
    *(Task(name, f"env.id={name}", DMC_MEAN, 25_000, seeds=4, preset="dreamer_v3_dmc_cpu") for name in PUBLISHED),
    _game("Orchard", "env.id=examples.orchard:Orchard-v0", 6.5, steps=15_000, rivals=("PPO",)),
    *(
        _game(name, f"env=atari env.id={name}NoFrameskip-v4", target, rivals=("PPO",) * (name in ("Pong", "Krull")))
        for name, target in {"Boxing": 55, "Pong": 0, "Breakout": 10, "MsPacman": 900, "Krull": 4500}.items()
    ),
    *(
        _game(f"{name}_pixels", f"env=dmc env.id={name}", 400, steps=50_000)  # the target holds for their mean
        for name in ("cartpole_swingup", "walker_walk", "ball_in_cup_catch")
    ),
    _game("Crafter", "env=crafter", 4, seeds=1),  # the target is of its score
    _offline("Pendulum_offline", "env.id=Pendulum-v1", -300),
    _offline("CartPole_offline", "env.id=CartPole-v1", 400),
    Task(
        "MountainCar_demos", "env.id=MountainCar-v0", -130, 20_000, rivals=("plain", "cloning"), data=("episodes", 10)
    ),
    _exploring("DeepSea", "env.id=DeepSea env.wrapper._target_=benchmarks.deep_sea.DeepSea", 0.9, 15_000),
    _exploring("MountainCarContinuous", "env.id=MountainCarContinuous-v0", 85, 30_000),
    _exploring("MountainCar", "env.id=MountainCar-v0", -150, 40_000),
    _exploring("CartPole_explore", "env.id=CartPole-v1", 475, 15_000),
    _exploring("swingup_sparse", "env=dmc env.id=cartpole_swingup_sparse env.wrapper.from_pixels=False", 3, 25_000),
]
