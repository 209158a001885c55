"""Stop a training process with signals at random moments, resume each time, and compare with an unbroken run.

    python -m benchmarks.faults [--kills 100] [overrides]

POSIX only. The processes are forked from a server that has imported torch, which saves seconds on each start.
"""

import argparse
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch

from sheeprl import cli
from sheeprl.runs.folder import RunFolder

BUFFER_SIZE = 300
SIGNALS_THAT_SAVE = ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"]
RUN = (
    "exp=dreamer_v3_cartpole algo.dense_units=16 algo.horizon=3 algo.per_rank_batch_size=4 algo.learning_starts=64 "
    "algo.per_rank_sequence_length=8 algo.replay_ratio=0.6 algo.run_test=False eval.every=0 eval.stop_at_return=null "
    f"buffer.size={BUFFER_SIZE} checkpoint.every=12 checkpoint.keep_last=2 metric.log_every=50 num_threads=1 "
    "fabric.accelerator=cpu root_dir=. run_name=run checkpoint.resume_from=auto"
)


def warm_context():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["sheeprl.cli", "sheeprl.training.launch", "lightning.fabric"])
    return context


def start_command(arguments, output, command="train", folder="."):
    """A `sheeprl` command as a process that leads its own group, with all it prints in the file `output`."""
    output.write_text("")
    given = (command, arguments, output, Path(folder).absolute(), dict(os.environ))
    process = warm_context().Process(target=_run, args=given)
    process.start()
    return process


def _run(command, arguments, output, folder, variables):
    os.setsid()
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the server may have been started under nohup
    os.chdir(folder)
    os.environ.update(variables)
    with output.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.argv = ["sheeprl", *arguments]
    getattr(cli, command)()


def newest_step(run):
    return max((int(file.name.split("_")[1]) for file in RunFolder(run).checkpoints()), default=0)


def kill_and_resume(folder, kills, overrides, seed):
    """Every other stop is a SIGKILL. Returns a tally of the stops, and raises if the result differs."""
    rng, tally, output = random.Random(seed), Counter(), folder / "output.txt"
    steps = BUFFER_SIZE + 100 + 40 * kills
    arguments = [*RUN.split(), f"algo.total_steps={steps}", *overrides]
    unbroken, broken = (folder / name / "run" / "version_0" for name in ("unbroken", "broken"))

    def finish(name):
        process = start_command([*arguments, f"log_root={folder / name}"], output)
        process.join()
        if process.exitcode:
            raise RuntimeError(output.read_text())

    started = time.monotonic()
    finish("unbroken")
    seconds_per_save = (time.monotonic() - started) * 12 / steps
    # The first kill waits for a checkpoint, so that every later start is a resume.
    for number, step in enumerate(sorted(rng.randrange(12, steps - 150) for _ in range(kills))):
        aim = "start" if number % 10 == 9 else "save" if number % 3 == 1 else "anywhere"
        process = start_command([*arguments, f"log_root={folder / 'broken'}"], output)
        while (
            aim != "start" and process.is_alive() and (newest_step(broken) < step or "Plan" not in output.read_text())
        ):
            time.sleep(0.005)
        if aim == "save":
            while process.is_alive() and not any(broken.glob("checkpoint/*.tmp")):
                time.sleep(0.001)
        else:
            time.sleep(rng.uniform(0, 0.6 if aim == "start" else min(seconds_per_save, 0.3)))
        if not process.is_alive():
            raise RuntimeError(f"The run ended before kill {number}:\n{output.read_text()}")
        name = "SIGKILL" if number % 2 else SIGNALS_THAT_SAVE[number // 2 % len(SIGNALS_THAT_SAVE)]
        os.kill(process.pid, getattr(signal, name))
        process.join()
        if name != "SIGKILL" and (process.exitcode not in (130, 143) or "Resume with" not in output.read_text()):
            raise RuntimeError(f"{name} did not save:\n{output.read_text()}")
        tally.update(["stops", name])
        tally["while writing a checkpoint"] += aim != "start" and any(broken.glob("checkpoint/*.tmp"))
        tally["while resuming"] += "Plan" not in output.read_text()
        tally["after the buffer had wrapped"] += newest_step(broken) > BUFFER_SIZE
    finish("broken")

    a, b = (torch.load(RunFolder(run).checkpoints()[-1], weights_only=True) for run in (unbroken, broken))
    if not all(torch.equal(a["agent"][name], b["agent"][name]) for name in a["agent"]):
        raise RuntimeError("The final weights differ")
    if (unbroken / "episodes.csv").read_bytes() != (broken / "episodes.csv").read_bytes():
        raise RuntimeError("episodes.csv differs")
    return tally


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(dict(kill_and_resume(Path(scratch), options.kills, options.overrides, options.seed)))
    print("Every resume worked. The final weights and episodes.csv equal the unbroken run's, bit for bit.")
