"""Timing a training command from outside, by its process and its TensorBoard log."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import count, pairwise, takewhile
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


class Timing(NamedTuple):
    whole: float  # seconds, from the command to its exit
    start: float  # from the command to the log of its first update
    step: float  # the median of a policy step and its updates, between two logs
    megabytes: float  # the peak resident size of the process and its workers
    update: float  # the median of an update alone


def measure(program, arguments, variables=()):
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        started, peak, variables = time.time(), 0, os.environ | dict(variables)
        process = psutil.Popen([program, *arguments], cwd=folder, stdout=output, stderr=output, env=variables)
        for look in takewhile(lambda _: process.poll() is None, count()):
            with suppress(psutil.NoSuchProcess):
                if look % 20 == 0:  # finding the workers takes a core from the run for some milliseconds
                    family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(p.memory_info().rss for p in family if p.is_running()))
            time.sleep(0.1)
        whole = time.time() - started
        if process.returncode:
            output.seek(0)
            sys.exit(f"{program} {' '.join(arguments)} failed:\n{output.read()[-3000:]}")
        events = EventAccumulator(str(next(Path(folder).rglob("events.out.tfevents.*")).parent)).Reload()
        logged = events.Scalars("Loss/world_model_loss")
        steps = [(b.wall_time - a.wall_time) / (b.step - a.step) for a, b in pairwise(logged)]
        rates = events.Scalars("Time/sps_train") if "Time/sps_train" in events.Tags()["scalars"] else []
        update = median([1 / rate.value for rate in rates] or [0])
        return Timing(whole, logged[0].wall_time - started, median(steps or [0]), peak / 1e6, update)


def twice_at_once(program, arguments):
    """Half the time until both have ended, to compare with one alone."""
    with ThreadPoolExecutor(2) as pool:
        slower = max(pool.map(measure, [program] * 2, [arguments] * 2))
    return slower._replace(whole=slower.whole / 2)


@contextmanager
def busy_cores():
    with ExitStack() as cleanup:
        for _ in range(len(psutil.Process().cpu_affinity())):
            spinner = cleanup.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            cleanup.callback(spinner.kill)
        yield
