"""The time and memory that a run takes to read recorded data of each kind, by its size. It needs 5 GB of disk.

python -m benchmarks.reading
"""

import os
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np

import sheeprl
from benchmarks.speed import OURS
from benchmarks.timing import measure
from sheeprl.data import minari_datasets
from sheeprl.data.run_replay import RunReplay

NUMBERS, STEPS, ENVS = 256, 199, 50


class Noise(gym.vector.VectorEnv):
    """Its episodes have 200 rows of a kilobyte each."""

    metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}
    single_observation_space, single_action_space = gym.spaces.Box(0, 1, (NUMBERS,)), gym.spaces.Box(-1, 1, (2,))

    def __init__(self, num_envs):
        self.num_envs = num_envs

    def reset(self, *, seed=None, options=None):
        self.ticks = 0
        return self.np_random.random((self.num_envs, NUMBERS), np.float32), {}

    def step(self, actions):
        self.ticks += 1
        observations = self.np_random.random((self.num_envs, NUMBERS), np.float32)
        ends = np.full(self.num_envs, self.ticks % (STEPS + 1) == STEPS)
        return observations, actions[:, 0], np.zeros_like(ends), ends, {}


def sources(rows, folder):
    collecting = {"algo.total_steps": rows, "algo.learning_starts": rows, "algo.run_test": False, "log_root": folder}
    envs = {"env.vectorized": True, "env.num_envs": ENVS, "metric.log_level": 0}
    run = sheeprl.train({"exp": "dreamer_v3_small"} | collecting | envs, env=Noise)
    (folder / "files").mkdir()
    for number, episode in enumerate(sheeprl.episodes(run)):
        np.savez(folder / "files" / f"{number}.npz", **episode)
    os.environ["MINARI_DATASETS_PATH"] = str(folder)
    minari_datasets.write("noise-v0", RunReplay(run), "")
    return {".npz files": folder / "files", "Minari": folder / "noise-v0", "A run's replay": run}


def main():
    sizes, cells = (10_000, 100_000, 1_000_000), {}
    for rows in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            for kind, path in sources(rows, Path(scratch)).items():
                offline = ["exp=dreamer_v3_offline", f"data.source={path}", "algo.total_steps=30", "metric.log_every=1"]
                timing = measure(OURS, offline)
                cells.setdefault(kind, []).append(f"{timing.start:.1f} s, {timing.megabytes:.0f} MB")
    print(f"| Source | {' | '.join(f'{rows:,} rows' for rows in sizes)} |\n|---|---|---|---|")
    for kind, own in cells.items():
        print(f"| {kind} | {' | '.join(own)} |")


if __name__ == "__main__":
    main()
