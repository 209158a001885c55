"""Time this project and the original SheepRL in turn, through their command lines.

    python -m benchmarks.speed --original /path/to/its/venv/bin/sheeprl [--accelerator gpu]

An update's time is the wall time between logged steps, one update apart, so it includes acting and logging.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, pairwise, takewhile
from pathlib import Path
from statistics import median

import psutil
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks.matmuls import gflop_per_update, peak_gflops

VECTORS = "env=gym algo.cnn_keys={encoder:[],decoder:[]} algo.mlp_keys={encoder:[state],decoder:[state]}"
PREFILL = 128
TINY_PACMAN = (
    "exp=dreamer_v3_100k_ms_pacman algo.total_steps=3072 algo.replay_ratio=0.0625 algo.dense_units=8 algo.mlp_layers=1 "
    "algo.world_model.discrete_size=4 algo.world_model.stochastic_size=4 "
    "algo.world_model.encoder.cnn_channels_multiplier=2 algo.world_model.recurrent_model.recurrent_state_size=8 "
    "algo.world_model.transition_model.hidden_size=8 algo.world_model.representation_model.hidden_size=8"
)


@dataclass(frozen=True)
class Row:
    name: str
    arguments: str
    floor: float
    updates: int | None  # None times the whole run


ROWS = [
    Row("XS, CartPole", f"exp=dreamer_v3 algo=dreamer_v3_XS {VECTORS} env.id=CartPole-v1", 2.5, 7),
    Row("S, CartPole", f"exp=dreamer_v3 algo=dreamer_v3_S {VECTORS} env.id=CartPole-v1", 1.9, 5),
    Row("S, Ms. Pac-Man", "exp=dreamer_v3_100k_ms_pacman", 1.8, 3),
    Row("S, Pendulum", f"exp=dreamer_v3 algo=dreamer_v3_S {VECTORS} env.id=Pendulum-v1", 1.5, 3),
    Row("2025 1M, CartPole", f"exp=dreamer_v3_5 algo=dreamer_v3_5_1M {VECTORS} env.id=CartPole-v1", 1.8, 15),
    Row("2025 12M, CartPole", f"exp=dreamer_v3_5 algo=dreamer_v3_5_12M {VECTORS} env.id=CartPole-v1", 1.4, 3),
    Row("Whole run, tiny Ms. Pac-Man", TINY_PACMAN, 2.0, None),
]


def arguments_of(row, options):
    shared = f"fabric.accelerator={options.accelerator} fabric.precision=32 num_threads={options.threads}"
    shared += " env.num_envs=1 env.capture_video=False algo.per_rank_batch_size=16 algo.per_rank_sequence_length=64"
    if row.updates:
        shared += f" algo.learning_starts={PREFILL} algo.total_steps={PREFILL + 1 + row.updates * options.longer}"
        shared += " algo.replay_ratio=1 metric.log_every=1 buffer.size=10000 algo.run_test=False env.sync_env=True"
    return f"{row.arguments} {shared}".split()


def measure(program, arguments, whole_run, threads):
    """Seconds, and the peak resident megabytes of the process and its workers."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        started, peak = time.perf_counter(), 0
        variables = os.environ | {"OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)}
        process = psutil.Popen(
            [program, *arguments], cwd=folder, stdout=output, stderr=subprocess.STDOUT, env=variables
        )
        for look in takewhile(lambda _: process.poll() is None, count()):
            with suppress(psutil.NoSuchProcess):
                if look % 20 == 0:  # finding the workers takes a core from the run for some milliseconds
                    family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(p.memory_info().rss for p in family if p.is_running()))
            time.sleep(0.1)
        seconds = time.perf_counter() - started
        if process.returncode:
            output.seek(0)
            sys.exit(f"{program} {' '.join(arguments)} failed:\n{output.read()[-3000:]}")
        if not whole_run:
            events = EventAccumulator(str(next(Path(folder).rglob("events.out.tfevents.*")).parent)).Reload()
            logged = [event for event in events.Scalars("Loss/policy_loss") if event.step > PREFILL]
            seconds = median((b.wall_time - a.wall_time) / (b.step - a.step) for a, b in pairwise(logged))
        return seconds, peak / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--original", required=True, help="the original's executable")
    parser.add_argument("--accelerator", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--threads", type=int, default=psutil.cpu_count(logical=False))
    parser.add_argument("--rows", nargs="*", default=[""], help="only the rows whose names hold one of these")
    parser.add_argument("--longer", type=int, default=1, help="time this many times more updates; try 20 on a GPU")
    parser.add_argument("--ours", nargs="*", default=[], help="overrides for this project alone")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    ours, device = str(Path(sys.executable).with_name("sheeprl")), "cuda" if options.accelerator == "gpu" else "cpu"

    peak = peak_gflops(device)
    print(f"Matmul peak: {peak:.0f} GFLOP/s on {device}, {options.threads} threads\n")
    print("| Row | Original | Ours | Speed-up | Floor | Original's memory | Ours | Ratio | Share of matmul peak |")
    print("|---|---|---|---|---|---|---|---|---|")
    missed = []
    for row in (row for row in ROWS if any(part in row.name for part in options.rows)):
        arguments = arguments_of(row, options)
        theirs, their_memory = measure(options.original, arguments, not row.updates, options.threads)
        seconds, memory = measure(ours, arguments + options.ours, not row.updates, options.threads)
        share = f"{gflop_per_update(arguments, device) / seconds / peak:.0%}" if row.updates else ""
        print(
            f"| {row.name} | {theirs:.3g} s | {seconds:.3g} s | {theirs / seconds:.2f}x | {row.floor}x "
            f"| {their_memory:.0f} MB | {memory:.0f} MB | {memory / their_memory:.2f} | {share} |",
            flush=True,
        )
        missed += [row.name] if theirs / seconds < row.floor or memory > their_memory else []
    sys.exit(f"Below a floor: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
