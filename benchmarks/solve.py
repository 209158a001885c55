"""Train a preset for several seeds, and score each last checkpoint on fresh greedy episodes.

python -m benchmarks.solve exp=dreamer_v3_cartpole --seeds 0 1 2 3 4
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.tasks import EPISODES, FRESH_SEED
from sheeprl.runs.checkpoint import find
from sheeprl.runs.folder import versions


def final_results(run, episodes, greedy=True):
    evaluate = [Path(sys.executable).with_name("sheeprl-eval"), f"checkpoint_path={run}", f"greedy={greedy}"]
    subprocess.run([*evaluate, f"episodes={episodes}", f"seed={FRESH_SEED}"], check=True, stdout=subprocess.DEVNULL)
    return json.loads((versions(run / "evaluation")[-1] / "results.json").read_text())


def solve(arguments, seed, episodes, root):
    """One line of the table."""
    run = root / f"seed_{seed}" / "version_0"
    started = time.perf_counter()
    place = [f"seed={seed}", f"log_root={root}", "root_dir=.", f"run_name=seed_{seed}", "metric.log_level=0"]
    subprocess.run([sys.executable, "-m", "sheeprl", *arguments, *place], check=True)
    seconds = time.perf_counter() - started
    results = final_results(run, episodes)
    step = find(run, lazily=True).checkpoint["policy_step"]
    return f"| {seed} | {step:,} | {seconds:.0f} s | {results['mean']:.2f} +/- {results['std']:.2f} |"


def main(preset=()):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--episodes", type=int, default=EPISODES)
    parser.add_argument("--keep", type=Path, help="a new folder to keep the runs in")
    options = parser.parse_intermixed_args()
    print(f"| Seed | Policy steps | Wall time | Return over {options.episodes} episodes |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for seed in options.seeds:
            print(
                solve([*preset, *options.overrides], seed, options.episodes, options.keep or Path(scratch)), flush=True
            )


if __name__ == "__main__":
    main()
