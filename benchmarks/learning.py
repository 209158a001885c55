"""Train on every task and seed beside Stable-Baselines3, and write the table, its numbers and its curves.

    python -m benchmarks.learning --jobs 2

It needs the `benchmarks` extra. Interrupt it at any time: the same command goes on from where each run stopped.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks import report
from benchmarks.solve import greedy_results
from benchmarks.tasks import EPISODES, EVALUATIONS, FIRST_SEED, TASKS
from sheeprl.reporting.history import History


def seconds_of_training(run, steps):
    """Of updating and collecting up to each of `steps`. Evaluations and start-up are left out."""
    logged, frames_per_second = run.scalars("Time/sps_env_interaction")
    new = np.diff(logged, prepend=0)
    seconds = new * run.config["env.action_repeat"] / frames_per_second
    updating, updates_per_second = run.scalars("Time/sps_train")
    updates = new * run.scalars("Params/replay_ratio")[1]
    seconds[np.isin(logged, updating)] += updates[np.isin(logged, updating)] / updates_per_second
    return np.interp(steps, logged, seconds.cumsum())


def ours(task, seed, out):
    place = [f"log_root={out.parent}", "root_dir=.", f"run_name={out.stem}", "checkpoint.resume_from=auto"]
    watching = [f"eval.every={task.steps // EVALUATIONS}", f"eval.episodes={EPISODES // 2}", "algo.run_test=False"]
    quiet = ["num_threads=1", "checkpoint.every_minutes=2", "metric.log_level=0"]
    subprocess.run(
        [sys.executable, "-m", "sheeprl", *task.arguments, f"seed={seed}", *place, *watching, *quiet], check=True
    )
    run = History(max(out.with_suffix("").glob("version_*")))
    (steps, scores), (ended, returns) = run.scalars("Eval/return"), run.returns()
    result = {
        "curve": np.stack([steps, seconds_of_training(run, steps), scores], 1).tolist(),
        "greedy": greedy_results(run.folder, EPISODES)["mean"],
        "training": returns[ended > min(0.9 * task.steps, ended[-1] - 1)].mean(),
    }
    out.write_text(json.dumps(result))


def result_of(task, method, seed, folder):
    out = folder / f"{task.name}_{method}_{seed}.json"
    if not out.exists():
        if method == "ours":
            ours(task, seed, out)
        else:
            subprocess.run(
                [sys.executable, "-m", "benchmarks.baselines", method, task.name, str(seed), out], check=True
            )
        print(f"{out.stem} is done", flush=True)
    return json.loads(out.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=[task.name for task in TASKS], help="all by default")
    parser.add_argument("--methods", nargs="+", choices=report.METHODS, default=report.METHODS)
    parser.add_argument("--seeds", type=int, help="at most this many of each task's")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, each on one core")
    parser.add_argument("--runs", type=Path, default=Path("logs/learning"))
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("results"))
    options = parser.parse_args()
    options.runs.mkdir(parents=True, exist_ok=True)
    tasks = [task for task in TASKS if not options.tasks or task.name in options.tasks]
    runs = [
        (task, method, FIRST_SEED + number)
        for number in range(options.seeds or max(task.seeds for task in tasks))
        for task in tasks
        for method in options.methods
        if number < task.seeds
    ]
    with ThreadPoolExecutor(options.jobs) as pool:
        results = dict(zip(runs, pool.map(lambda run: result_of(*run, options.runs), runs), strict=True))
    report.write({run: result for run, result in results.items() if result}, options.out)


if __name__ == "__main__":
    main()
