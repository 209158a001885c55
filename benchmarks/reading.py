"""The time and memory that a run takes to read recorded data of each kind, by its size. It needs 5 GB of disk.

python -m benchmarks.reading [episodes] [tables]
"""

import os
import sys
import tempfile
from pathlib import Path

import duckdb
import gymnasium as gym
import numpy as np

import sheeprl
from benchmarks.speed import OURS
from benchmarks.timing import measure
from sheeprl.data import minari_datasets
from sheeprl.data.run_replay import RunReplay

NUMBERS, STEPS, ENVS = 256, 199, 50
OBSERVED = ",".join(f"x{n}" for n in range(16))
COLUMNS = f"{{observations:[{OBSERVED}],actions:[x16,x17],rewards:x18,episode:episode}}"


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


def tables(rows, folder):
    """Rows of 20 numbers, in episodes of 200."""
    numbers = ", ".join(f"round(random(), 4) AS x{n}" for n in range(19))
    table = duckdb.sql(f"SELECT n // 200 AS episode, {numbers} FROM range({rows}) t(n)")
    table.write_csv(str(folder / "a.csv"), header=True)
    table.write_parquet(str(folder / "a.parquet"))
    return {"CSV": folder / "a.csv", "Parquet": folder / "a.parquet"}


KINDS = {
    "episodes": (sources, (10_000, 100_000, 1_000_000), []),
    "tables": (tables, (1_000_000, 10_000_000), [f"data.columns={COLUMNS}"]),
}


def report(make, sizes, settings):
    cells = {}
    for rows in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            for kind, path in make(rows, Path(scratch)).items():
                offline = ["exp=dreamer_v3_offline", f"data.source={path}", "algo.total_steps=30", "metric.log_every=1"]
                timing = measure(OURS, [*offline, *settings])
                cells.setdefault(kind, []).append(f"{timing.start:.1f} s, {timing.megabytes:.0f} MB")
    print(f"| Source | {' | '.join(f'{rows:,} rows' for rows in sizes)} |\n|---{'|---' * len(sizes)}|")
    for kind, own in cells.items():
        print(f"| {kind} | {' | '.join(own)} |")


if __name__ == "__main__":
    for name in sys.argv[1:] or KINDS:
        report(*KINDS[name])
