"""Run a preset over tasks and seeds, and write one small CSV and its figure.

    python -m benchmarks.learning --jobs 2

Interrupt it at any time: the same command goes on from where each run stopped.
"""

import argparse
import csv
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from sheeprl.reporting.history import History
from sheeprl.reporting.plots import draw_band

BIN_FRAMES = 5000
# Training returns from states at 50,000 frames, mean of 5 seeds, from scores/ in danijar/dreamerv3.
OFFICIAL = {"cartpole_swingup": 322, "walker_walk": 289, "finger_spin": 498, "reacher_easy": 631}


def train(options, task, seed):
    arguments = [f"exp={options.preset}", f"env.id={task}", f"seed={seed}", "num_threads=1", "algo.run_test=False"]
    place = [f"log_root={options.runs}", f"root_dir={options.preset}", f"run_name={task}_{seed}"]
    resumable = ["checkpoint.resume_from=auto", "checkpoint.every_minutes=2", "metric.log_level=0"]
    subprocess.run([sys.executable, "-m", "sheeprl", *arguments, *place, *resumable, *options.overrides], check=True)
    run = History(max((options.runs / options.preset / f"{task}_{seed}").glob("version_*")))
    steps, returns = run.returns()
    bins = np.ceil(run.convert_steps(steps, "frames") / BIN_FRAMES).astype(int) * BIN_FRAMES
    rows = [(task, seed, frames, round(returns[bins == frames].mean(), 1)) for frames in np.unique(bins)]
    minutes = run.scalars("Time/elapsed")[1][-1] / 60
    print(f"{task}, seed {seed}: {rows[-1][-1]} at {rows[-1][-2]:,} frames, in {minutes:.1f} minutes", flush=True)
    return rows


def draw(rows, tasks, seeds, preset, path):
    figure = Figure(figsize=(3.4 * len(tasks), 3.2), dpi=100, layout="constrained")
    for axes, task in zip(figure.subplots(1, len(tasks), squeeze=False)[0], tasks, strict=True):
        curves = [tuple(np.array([row[2:] for row in rows if row[:2] == (task, seed)]).T) for seed in seeds]
        draw_band(axes, curves, preset)
        if task in OFFICIAL:
            axes.plot(50_000, OFFICIAL[task], "k*", markersize=10, label="published DreamerV3")
        axes.set(title=task, xlabel="env frames")
        print(f"{task}: mean {np.mean([y[-1] for _, y in curves]):.0f}, official {OFFICIAL.get(task, 'not known')}")
    figure.axes[0].set_ylabel("training return")
    figure.axes[0].legend(fontsize=8)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--preset", default="dreamer_v3_dmc_cpu")
    parser.add_argument("--tasks", nargs="+", default=list(OFFICIAL))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, each on one core")
    parser.add_argument("--runs", type=Path, default=Path("logs/learning"))
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("results"))
    options = parser.parse_intermixed_args()
    with ThreadPoolExecutor(options.jobs) as pool:
        runs = pool.map(lambda run: train(options, *run), [(t, s) for s in options.seeds for t in options.tasks])
        rows = sorted(row for run in runs for row in run)
    options.out.mkdir(parents=True, exist_ok=True)
    with (options.out / f"{options.preset}.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([("task", "seed", "frames", "return"), *rows])
    draw(rows, options.tasks, options.seeds, options.preset, options.out / f"{options.preset}.png")


if __name__ == "__main__":
    main()
