"""Train on every task and seed beside its rivals, and write the tables, their numbers and their curves.

    python -m benchmarks.learning --jobs 2

It needs the `benchmarks` extra. Interrupt it at any time: the same command goes on from where each run stopped.
As each run ends, its result replaces that of the same run in `--out`, and the others there stay.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import FileLock

from benchmarks import report
from benchmarks.recorded import data_of
from benchmarks.solve import final_results
from benchmarks.tasks import EPISODES_ON_THE_WAY, EVALUATIONS, TASKS, episodes_of
from sheeprl.reporting.history import History

# The command, with its logged speeds per second of CPU, whatever else the machine does.
ON_CPU_TIME = "import time, sheeprl.cli; time.perf_counter = time.process_time; sheeprl.cli.train()"


def seconds_of_training(run, steps):
    """Of updating and collecting up to each of `steps`. Evaluations and start-up are left out."""
    if run.config["data.offline"]:
        logged, updates_per_second = run.scalars("Time/sps_train")
        return np.interp(steps, logged, (np.diff(logged, prepend=0) / updates_per_second).cumsum())
    logged, frames_per_second = run.scalars("Time/sps_env_interaction")
    new = np.diff(logged, prepend=0)
    seconds = new * run.config["env.action_repeat"] / frames_per_second
    updating, updates_per_second = run.scalars("Time/sps_train")
    updates = new * run.scalars("Params/replay_ratio")[1]
    seconds[np.isin(logged, updating)] += updates[np.isin(logged, updating)] / updates_per_second
    return np.interp(steps, logged, seconds.cumsum())


def ours(task, seed, out):
    place = [f"log_root={out.parent}", "root_dir=.", f"run_name={out.stem}", "checkpoint.resume_from=auto"]
    watching = [
        f"eval.every={0 if task.is_game else task.steps // EVALUATIONS}",
        f"eval.episodes={EPISODES_ON_THE_WAY}",
        "algo.run_test=False",
    ]
    quiet = ["num_threads=1", "env.sync_env=True", "checkpoint.every_minutes=2", "metric.log_level=0"]
    data = [f"data.source={data_of(task, seed, out.parent)}"] if task.data else []
    subprocess.run(
        [sys.executable, "-c", ON_CPU_TIME, *task.arguments, *data, f"seed={seed}", *place, *watching, *quiet],
        check=True,
    )
    run = History(max(out.with_suffix("").glob("version_*")))
    ended, returns = run.returns()
    if task.is_game:  # the mean return in each tenth of the run
        tenths = np.ceil(ended * EVALUATIONS / task.steps).clip(max=EVALUATIONS)
        steps, scores = np.array(
            [(n * task.steps / EVALUATIONS, returns[tenths == n].mean()) for n in np.unique(tenths)]
        ).T
    else:
        steps, scores = run.scalars("Eval/return")
    result = {
        "curve": np.stack([steps, seconds_of_training(run, steps), scores], 1).tolist(),
        "greedy": final_results(run.folder, episodes_of(task), greedy=not task.is_game)["mean"],
    }
    if task.name == "Crafter":
        result["greedy"] = run.scalars("Game/score")[1][-1]
    if not run.config["data.offline"]:
        result["training"] = returns[ended > min(0.9 * task.steps, ended[-1] - 1)].mean()
    out.write_text(json.dumps(result))


def result_of(task, method, seed, folder):
    out = folder / f"{task.name}_{method}_{seed}.json"
    with FileLock(out.with_suffix(".lock")):
        if out.exists():
            return json.loads(out.read_text())
        if method == "ours":
            ours(task, seed, out)
        elif method == "plain":
            ours(replace(task, preset=task.preset.replace("_explore", "_base"), data=()), seed, out)
        elif method == "cloning":
            subprocess.run([sys.executable, "-m", "benchmarks.recorded", task.name, str(seed), out], check=True)
        else:
            seconds = [str(result_of(task, "ours", seed, folder)["curve"][-1][1])] if task.is_game else []
            subprocess.run(
                [sys.executable, "-m", "benchmarks.baselines", method, task.name, str(seed), out, *seconds], check=True
            )
        print(f"{out.stem} is done", flush=True)
    return json.loads(out.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=[task.name for task in TASKS], help="all by default")
    parser.add_argument("--methods", nargs="+", choices=report.METHODS, default=report.METHODS)
    parser.add_argument("--seeds", type=int, help="at most this many of each task's")
    parser.add_argument("--missing", action="store_true", help="only the runs that --out has no result for")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, each on one core")
    parser.add_argument("--runs", type=Path, default=Path("logs/learning"))
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("results"))
    options = parser.parse_args()
    options.runs.mkdir(parents=True, exist_ok=True)
    tasks = [task for task in TASKS if not options.tasks or task.name in options.tasks]
    runs = [
        (task, method, task.first_seed + number)
        for number in range(options.seeds or max(task.seeds for task in tasks))
        for task in tasks
        for method in options.methods
        if number < task.seeds and method in ("ours", *task.rivals)
    ]
    kept = report.read(options.out)
    runs = [run for run in runs if not (options.missing and run in kept)]
    runs.sort(key=lambda run: run[0].is_game and run[1] != "ours")  # a game's rival needs our time
    with ThreadPoolExecutor(options.jobs) as pool:
        started = {pool.submit(result_of, *run, options.runs): run for run in runs}
        try:
            for ended in as_completed(started):
                if not ended.exception() and (result := ended.result()):
                    kept[started[ended]] = result
                    report.write(kept, options.out)
        finally:
            pool.shutdown(cancel_futures=True)
    report.show(kept)
    for ended in started:
        ended.result()  # raises what a run failed with


if __name__ == "__main__":
    main()
