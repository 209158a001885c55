"""Time this project against the original SheepRL, against its own last release, and on a busy machine.

    python -m benchmarks.speed --original /its/venv/bin/sheeprl --released /another/venv/bin/sheeprl

The two sides of a row run in turn through their command lines, and each figure is the median of the rounds. Rows whose
other program is not given are left out.
"""

import argparse
import sys
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import median

import psutil
import torch

from benchmarks.matmuls import gflop_per_update, peak_gflops
from benchmarks.timing import Timing, busy_cores, measure, twice_at_once

OURS = str(Path(sys.executable).with_name("sheeprl"))
FOLDER = Path(__file__).parent
VECTORS = "env=gym algo.cnn_keys={encoder:[],decoder:[]} algo.mlp_keys={encoder:[state],decoder:[state]}"
CARTPOLE, PENDULUM = f"{VECTORS} env.id=CartPole-v1", f"{VECTORS} env.id=Pendulum-v1"
SAME_WORK = "env.num_envs=1 env.capture_video=False algo.per_rank_batch_size=16 algo.per_rank_sequence_length=64"
PREFILL = 128
TINY_PACMAN = (
    f"exp=dreamer_v3_100k_ms_pacman {SAME_WORK} algo.total_steps=3072 algo.replay_ratio=0.0625 algo.dense_units=8 "
    "algo.mlp_layers=1 algo.world_model.discrete_size=4 algo.world_model.stochastic_size=4 "
    "algo.world_model.encoder.cnn_channels_multiplier=2 algo.world_model.recurrent_model.recurrent_state_size=8 "
    "algo.world_model.transition_model.hidden_size=8 algo.world_model.representation_model.hidden_size=8"
)
SHORT = "algo.learning_starts=512 algo.total_steps=1000 metric.log_every=40 algo.run_test=False eval.every=0"
PRESET = f"exp=dreamer_v3_cartpole {SHORT} eval.stop_at_return=null"
SMALL = f"exp=dreamer_v3_small_base {SHORT} algo.replay_ratio=1 algo.total_steps=720"
PLAIN = f"exp=dreamer_v3_small {SHORT}"
QUICK = "algo.learning_starts=64 algo.total_steps=320"
SIMULATOR = f"{PLAIN} env.id=Simulator env.wrapper._target_=slow_envs.Simulator"


@dataclass(frozen=True)
class Row:
    name: str
    arguments: str
    against: str  # "original", "released"; or ours when "idle" (not busy), "in turn" (not at once) or "plain"
    floor: float
    updates: int | None = None  # a run of this many, one a step
    figure: str = "step"  # of a `Timing`
    megabytes: float = float("inf")  # at most


XS, ONE_M = f"exp=dreamer_v3 algo=dreamer_v3_XS {CARTPOLE}", f"exp=dreamer_v3_5 algo=dreamer_v3_5_1M {CARTPOLE}"
ROWS = [
    Row("XS, CartPole", XS, "original", 2.5, 7, megabytes=847),
    Row("S, CartPole", f"exp=dreamer_v3 algo=dreamer_v3_S {CARTPOLE}", "original", 1.9, 5, megabytes=1352),
    Row("S, Ms. Pac-Man", "exp=dreamer_v3_100k_ms_pacman", "original", 1.8, 3, megabytes=1825),
    Row("S, Pendulum", f"exp=dreamer_v3 algo=dreamer_v3_S {PENDULUM}", "original", 1.5, 5, megabytes=2443),
    Row("2025 1M, CartPole", ONE_M, "original", 1.8, 12, megabytes=777),
    Row("2025 12M, CartPole", f"exp=dreamer_v3_5 algo=dreamer_v3_5_12M {CARTPOLE}", "original", 1.7, 5, megabytes=1455),
    Row("Whole run, tiny Ms. Pac-Man", TINY_PACMAN, "original", 2.0, figure="whole", megabytes=1091),
    Row("To the first update, 2025 1M", ONE_M, "original", 1.0, 12, "start"),
    Row("Small preset, CartPole", f"{PLAIN} algo.total_steps=2000", "released", 0.95),
    Row("An env that sleeps 50 ms", f"{SIMULATOR} env.wrapper.sleeps=0.05 {QUICK}", "released", 3.0),
    Row("An env that computes 5 ms", f"{SIMULATOR} env.wrapper.computes=0.005", "released", 1.3),
    Row("Busy machine, CartPole preset", PRESET, "idle", 0.4),
    Row("Busy machine, XS", XS, "idle", 0.4, 7),
    Row("Exploring, CartPole", f"{SMALL} env.id=CartPole-v1", "plain", 1 / 2.2, figure="update"),
    Row("Exploring, Pendulum", f"{SMALL} env.id=Pendulum-v1", "plain", 1 / 2.2, figure="update"),
    Row("Two runs at once, CartPole preset", PRESET, "in turn", 1.0, figure="whole"),
    Row("Two runs at once, XS", XS, "in turn", 1.0, 7, "whole"),
]
ROWS += [
    replace(row, against="released", floor=0.95) for row in ROWS if (row.against, row.figure) == ("original", "step")
]


def arguments_of(row, options):
    words = f"{row.arguments} fabric.accelerator={options.accelerator} fabric.precision=32"
    if row.against == "original":  # which would take one thread
        words += f" num_threads={options.threads}"
    if row.updates:
        words += f" {SAME_WORK} algo.learning_starts={PREFILL} algo.replay_ratio=1 metric.log_every=1"
        words += f" algo.total_steps={PREFILL + 1 + row.updates * options.longer}"
        words += " buffer.size=10000 algo.run_test=False env.sync_env=True"
    return tuple(words.split())


@cache
def both_sides(against, program, arguments, ours, threads, number):
    """Rows that differ only in their figure share the runs of each round `number`."""
    variables = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(threads)) if against == "original" else {}
    variables["PYTHONPATH"] = str(FOLDER)  # for its envs
    theirs = measure(program, arguments if program != OURS else ours, variables)
    if against == "idle":
        with busy_cores():
            return theirs, measure(OURS, ours)
    if against == "plain":
        return theirs, measure(OURS, [word.replace("_base", "_explore") for word in ours])
    return theirs, twice_at_once(OURS, ours) if against == "in turn" else measure(OURS, ours, variables)


def line_of(row, program, options, peak):
    """A line of the table, and whether the row holds."""
    arguments = arguments_of(row, options)
    sides = (row.against, program, arguments, (*arguments, *options.ours), options.threads)
    rounds = [both_sides(*sides, number) for number in range(options.rounds)]
    ratios = [getattr(theirs, row.figure) / getattr(ours, row.figure) for theirs, ours in rounds]
    medians = [Timing(*map(median, zip(*side, strict=True))) for side in zip(*rounds, strict=True)]
    seconds, memory = [getattr(side, row.figure) for side in medians], [side.megabytes for side in medians]
    cells = [row.name, row.against, *(f"{value:.3g} s" for value in seconds)]
    cells += [f"{median(ratios):.2f}x ({', '.join(f'{ratio:.2f}' for ratio in ratios)})", f"{row.floor:.3g}x"]
    compared = program != OURS and row.figure != "start"
    cells.append(f"{memory[0]:.0f} / {memory[1]:.0f} MB" if compared else "")
    if compared and row.updates:
        cells.append(f"{gflop_per_update(arguments, options.device) / seconds[1] / peak:.0%}")
    holds = median(ratios) >= row.floor and (
        row.against != "original" or memory[1] <= min(memory[0], row.megabytes) or not compared
    )
    return f"| {' | '.join(cells)} |", holds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--original", help="the executable of the original, 0.8.4")
    parser.add_argument("--released", help="the executable of this project's last release")
    parser.add_argument("--accelerator", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--threads", type=int, default=psutil.cpu_count(logical=False))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rows", nargs="*", default=[""], help="only the rows whose names hold one of these")
    parser.add_argument("--longer", type=int, default=1, help="time this many times more updates; try 20 on a GPU")
    parser.add_argument("--ours", nargs="*", default=[], help="overrides for this project alone")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    options.device = "cuda" if options.accelerator == "gpu" else "cpu"

    peak, missed = peak_gflops(options.device), []
    print(f"Matmul peak: {peak:.0f} GFLOP/s on {options.device}, {options.threads} threads\n")
    print("| Row | Against | Its time | Ours | Speed (each round) | Least | Its memory / ours | Share of matmul peak |")
    print("|---|---|---|---|---|---|---|---|")
    for row in ROWS:
        if (program := getattr(options, row.against, OURS)) and any(part in row.name for part in options.rows):
            line, holds = line_of(row, program, options, peak)
            print(line, flush=True)
            missed += [] if holds else [row.name]
    sys.exit(f"Too slow or too large: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
