"""All that only a GPU can show, in under ten minutes, as a table to paste into a report.

    make gpu-check

It runs the GPU tests and an exact resume, and times size S on pixels: eager, graph and compiled, in each precision.
`--sizes` times the graph at every size of both recipes instead.
"""

import argparse
import json
import platform
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import sheeprl
from sheeprl.errors import UserError
from sheeprl.nn.device import choose_device
from sheeprl.reporting.history import History
from sheeprl.runs.checkpoint import find

SECONDS = 570
RUN = (
    "exp=dreamer_v3 env=gym env.id=Drift env.wrapper._target_=benchmarks.pixels.Drift env.num_envs=1 env.sync_env=True "
    "algo.learning_starts=70 algo.total_steps=110 algo.replay_ratio=1 algo.run_test=False buffer.size=1000 "
    "metric.log_every=5 metric.log_level=0"
)
PRECISIONS = ["32-true", "bf16-mixed", "16-mixed"]
SIZES = ["XS", "S", "M", "L", "XL", *(f"5_{size}M" for size in (1, 12, 25, 50, 100, 200, 400))]
MODES = {
    "eager": ["algo.capture_graph=False"],
    "graph": ["algo.capture_graph=True"],
    "compiled": ["algo.capture_graph=True", "algo.compile.enabled=True"],
}


def speed(arguments):
    """From the wall clock over the second half of the updates, so acting is in it and warming up is not.

    A GPU's memory is what torch holds at the end. Its peak would count cuDNN's trials, which take whatever is free.
    """
    steps, seconds = History(sheeprl.train(arguments)).scalars("Time/elapsed")
    on_gpu = torch.cuda.is_initialized()
    held = torch.cuda.memory_reserved() if on_gpu else 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"{1000 * np.median((np.diff(seconds) / np.diff(steps))[-4:]):.0f} ms an update, {held / 2**30:.1f} GiB"


def resume(arguments):
    arguments = [*arguments, "torch_use_deterministic_algorithms=True"]
    unbroken = find(sheeprl.train(arguments)).checkpoint
    half = sheeprl.train([*arguments, f"algo.total_steps={unbroken['policy_step'] - 7}"])
    whole = sheeprl.train([f"checkpoint.resume_from={half}", f"algo.total_steps={unbroken['policy_step']}"])
    torch.testing.assert_close(find(whole).checkpoint["agent"], unbroken["agent"], rtol=0, atol=0)
    return "the same weights, bit for bit"


def checks(arguments, options):
    """Names and commands. Each has a process of its own, and the slow ones come last."""

    def own(function, *more):
        return [sys.executable, "-m", __spec__.name, "--one", json.dumps([function.__name__, [*arguments, *more]])]

    if options.sizes:
        return {
            f"{size}, {mode}, {precision}": own(
                speed, f"algo=dreamer_v3_{size}", *MODES[mode], f"fabric.precision={precision}"
            )
            for mode in options.modes or ["graph"]
            for precision in options.precisions
            for size in SIZES
        }
    timed = {
        f"{mode}, {precision}": own(speed, *MODES[mode], f"fabric.precision={precision}")
        for mode in options.modes or MODES
        for precision in options.precisions
    }
    quick = {name: command for name, command in timed.items() if "compiled" not in name}
    tests = [sys.executable, "-m", "pytest", "-q", "--tb=line", *options.tests.split()]
    return quick | {"exact resume": own(resume), "tests": tests} | timed


def outcome(command, seconds):
    """Whether it passed, and what it said. A run that falls back from a graph or from compiling has not passed."""
    try:
        ended = subprocess.run(command, capture_output=True, text=True, timeout=seconds, cwd=Path(__file__).parents[1])
    except subprocess.TimeoutExpired:
        return False, "out of time"
    fallbacks = [line for line in ended.stderr.splitlines() if "as a graph" in line or "goes on eagerly" in line]
    errors = ended.stderr if ended.returncode and "pytest" not in command else ""
    said = fallbacks or (errors or ended.stdout or ended.stderr).strip().splitlines()[-1:]
    return not ended.returncode and not fallbacks, " ".join(said).replace("|", "/")


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--accelerator", choices=["gpu", "cpu"], default="gpu")
    parser.add_argument("--modes", nargs="+", choices=MODES, help="all by default, and with --sizes the graph")
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    parser.add_argument("--sizes", action="store_true")
    parser.add_argument("--tests", default="-m gpu -n 4", help="pytest's arguments")
    parser.add_argument("--one", type=json.loads, help=argparse.SUPPRESS)
    options, end, passed = parser.parse_intermixed_args(words), time.monotonic() + SECONDS, []
    if options.one:
        return print(globals()[options.one[0]](options.one[1]))
    try:
        device = choose_device(options.accelerator, "--accelerator")
    except UserError as error:
        sys.exit(f"Nothing was checked: {error}")
    name = f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}" if device.type == "cuda" else "CPU"
    print(f"{name}, torch {torch.__version__}, Python {platform.python_version()}, {platform.system()}\n")
    print("| Check | | Result |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        arguments = [
            *RUN.split(),
            *options.overrides,
            f"fabric.accelerator={options.accelerator}",
            f"log_root={folder}",
        ]
        for check, command in checks(arguments, options).items():
            ok, said = outcome(command, end - time.monotonic())
            print(f"| {check} | {'ok' if ok else 'FAILED'} | {said} |", flush=True)
            passed.append(ok)
    return sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
