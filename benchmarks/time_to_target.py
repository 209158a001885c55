"""How much sooner than the last release the small preset reaches each task's target.

    python -m benchmarks.time_to_target --released /another/venv/bin/sheeprl

The two sides run in turn, with their default threads, so the machine must be quiet. A run stops at the first of 20
evaluations that meets the target. Its time leaves out the start and the evaluations, and is that of all its steps if it
never gets there.
"""

import argparse
import subprocess
import sys
import tempfile
from statistics import geometric_mean

from benchmarks.learning import seconds_of_training
from benchmarks.speed import OURS
from benchmarks.tasks import EPISODES_ON_THE_WAY, TASKS
from sheeprl.reporting.history import find_runs

TIMED = ["CartPole", "Pendulum", "Acrobot", "InvertedPendulum", "Hopper"]
EVALUATIONS, LEAST = 20, 1.3
LIKE_THE_RELEASE = "eval.same_episodes=False"  # so that both sides are judged on the same episodes at each step


def time_to_target(command, task, seed):
    """The seconds, and whether the target was met."""
    every = task.steps // EVALUATIONS
    watching = [f"eval.every={every}", f"eval.episodes={EPISODES_ON_THE_WAY}", f"eval.stop_at_return={task.target}"]
    logging = [f"metric.log_every={every}", "metric.log_level=0", "algo.run_test=False"]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [command[0], *task.arguments, f"seed={seed}", f"log_root={folder}", *watching, *logging, *command[1:]],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        (run,) = find_runs([folder])
        steps, returns = run.scalars("Eval/return")
        return float(seconds_of_training(run, steps[-1])), returns[-1] >= task.target


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--released", required=True, help="the executable of this project's last release")
    parser.add_argument("--tasks", nargs="+", choices=TIMED, default=TIMED)
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12])
    parser.add_argument("--ours", nargs="*", default=[], help="overrides for this project alone")
    options, ratios = parser.parse_args(), []
    print("| Task | Released, s by seed | Ours | Sooner |\n|---|---|---|---|")
    for task in (task for task in TASKS if task.name in options.tasks):
        commands = [options.released], [OURS, LIKE_THE_RELEASE, *options.ours]
        sides = list(zip(*([time_to_target(c, task, seed) for c in commands] for seed in options.seeds), strict=True))
        theirs, ours = (geometric_mean(seconds for seconds, _ in side) for side in sides)
        ratios.append(theirs / ours)
        cells = (", ".join(f"{'' if met else 'over '}{seconds:.1f}" for seconds, met in side) for side in sides)
        print(f"| {task.name} | {' | '.join(cells)} | {ratios[-1]:.2f}x |", flush=True)
    print(f"| Geometric mean | | | {geometric_mean(ratios):.2f}x |")
    sys.exit(f"That is below {LEAST}x" if geometric_mean(ratios) < LEAST else 0)


if __name__ == "__main__":
    main()
