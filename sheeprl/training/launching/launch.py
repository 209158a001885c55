"""Starting a job's ranks."""

import functools
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import torch

from sheeprl.envs.caller import defined_by_caller
from sheeprl.errors import RunError, UserError
from sheeprl.nn.device import Device
from sheeprl.nn.ranks import Ranks
from sheeprl.reporting.display import Display
from sheeprl.runs.lock import RunLocks
from sheeprl.text import printable
from sheeprl.training.launching import failures
from sheeprl.training.launching.devices import Devices
from sheeprl.training.launching.local_ranks import other_local_ranks
from sheeprl.training.launching.machine import usable_cores
from sheeprl.training.launching.session import Session
from sheeprl.training.launching.settings import torch_settings
from sheeprl.training.loop.callback import Callback, OnLog
from sheeprl.training.planning.job import Job

Place = AbstractContextManager[tuple[Device, Ranks]]  # of this process among the ranks


def launch(job: Job, display: Display, locks: RunLocks, on_log: OnLog | None = None) -> Path:
    """This process is a machine's first rank and starts the others, unless srun or torchrun has started them all.

    Fabric's own launcher would run the user's command again, which fits neither a sweep nor `sheeprl.train`.
    """
    devices = Devices.of(job.config)
    devices.check(job)
    run_rank = functools.partial(_run_rank, job, devices, display, locks, on_log=on_log)
    if devices.ranks == 1 and job.config.fabric.strategy != "ddp":
        return run_rank(_alone(devices))
    from sheeprl.training.launching import cluster  # Lightning takes seconds to import

    if cluster.started_by_cluster(devices):
        return run_rank(cluster.joined(job.config, devices, None))
    rendezvous = cluster.rendezvous(job.config)

    def place(local_rank: int) -> Place:
        return cluster.joined(config, devices, rendezvous | {"LOCAL_RANK": str(local_rank)})

    config, portable = job.config, replace(job, resume=job.resume and replace(job.resume, checkpoint=None))
    child = functools.partial(_child_rank, portable, devices, defined_by_caller(config), place)
    with other_local_ranks(child, devices.count):
        return run_rank(place(0))


@contextmanager
def _alone(devices: Devices) -> Iterator[tuple[Device, Ranks]]:
    with torch.cuda.device(devices.first) if devices.kind == "cuda" else nullcontext():
        yield Device(devices.first, devices.dtype), Ranks()


def _run_rank(
    job: Job, devices: Devices, display: Display, locks: RunLocks, place: Place, on_log: OnLog | None = None
) -> Path:
    cores = max(1, usable_cores() // devices.count)
    with failures.explained(lambda: None), torch_settings(job.config, cores), place as (device, ranks):
        display.quiet |= not ranks.is_first
        return Session(job, device, ranks, display, locks, Callback(on_log)).run()


def _child_rank(
    job: Job, devices: Devices, define_env: Callable[[], None], place: Callable[[int], Place], local_rank: int
) -> None:
    define_env()
    with Display(quiet=True) as display, suppress(KeyboardInterrupt):
        try:
            _run_rank(job, devices, display, RunLocks(), place(local_rank))
        except (UserError, RunError) as error:
            time.sleep(1)  # if the first rank has the same to say, it ends this one meanwhile
            sys.exit(printable(f"Rank {local_rank}: {error}"))
