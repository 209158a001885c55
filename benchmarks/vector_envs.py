"""Steps a second through a vector env, beside the bare env.

    python -m benchmarks.vector_envs [--envs 1024]

It needs the `examples` extra. A run's figures are its own `Time/sps_env_interaction`, with no updates: they hold the
codec and the replay, and in the second case the agent's acting. The sides take turns, and each figure is a median.
"""

import argparse
import tempfile
import time
from statistics import median

import envpool
import gymnasium as gym
import numpy as np

import sheeprl
from sheeprl.reporting.history import History

TICKS, ROUNDS = 300, 3
SOURCES = {
    "Gymnasium's vector CartPole": lambda num_envs, seed=0: gym.make_vec("CartPole-v1", num_envs),
    "EnvPool's CartPole": lambda num_envs, seed=0: envpool.make_gymnasium("CartPole-v1", num_envs=num_envs, seed=seed),
}


def bare(make, count):
    envs, actions = make(count), np.random.default_rng(0).integers(2, size=(TICKS, count))
    envs.reset()
    started = time.perf_counter()
    for action in actions:
        envs.step(action)
    return TICKS * count / (time.perf_counter() - started)


def in_a_run(make, count, acting):
    steps = TICKS * count
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "exp": "dreamer_v3_small",
            "env": {"vectorized": True, "num_envs": count, "wrapper": {"seed": None}},
            "algo": {"total_steps": steps, "learning_starts": 0 if acting else steps, "replay_ratio": 1e-9},
            "metric": {"log_every": steps // 3, "log_level": 0},
        }
        run = sheeprl.train(settings | {"algo.run_test": False, "log_root": folder}, env=make)
        return History(run).scalars("Time/sps_env_interaction")[1][-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--envs", type=int, default=1024)
    count = parser.parse_args().envs
    print("| Env | Bare | In a run, at random | With the small preset acting |\n|---|---|---|---|")
    for name, make in SOURCES.items():
        rounds = [(bare(make, count), in_a_run(make, count, False), in_a_run(make, count, True)) for _ in range(ROUNDS)]
        print(f"| {name} | {' | '.join(f'{round(median(side), -3):,.0f}' for side in zip(*rounds, strict=True))} |")


if __name__ == "__main__":
    main()
