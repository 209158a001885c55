"""Starting a job's ranks."""

import functools
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sheeprl.envs.pool.workers import defined_by_caller
from sheeprl.errors import RunError, UserError
from sheeprl.reporting.display import Display
from sheeprl.runs.lock import RunLocks
from sheeprl.training.launching import cluster, failures
from sheeprl.training.launching.devices import Devices
from sheeprl.training.launching.local_ranks import other_local_ranks
from sheeprl.training.launching.machine import torch_settings
from sheeprl.training.launching.session import Session
from sheeprl.training.planning.job import Job


def launch(job: Job, display: Display, locks: RunLocks) -> Path:
    """This process is a machine's first rank and starts the others, unless srun or torchrun has started them all.

    Fabric's own launcher would run the user's command again, which fits neither a sweep nor `sheeprl.train`.
    """
    devices = Devices.of(job.config)
    devices.check(job)
    if cluster.started_by_cluster(devices):
        return _run_rank(job, devices, display, locks, None)
    rendezvous = cluster.rendezvous(job.config)
    portable = replace(job, resume=job.resume and replace(job.resume, checkpoint=None))
    child = functools.partial(_child_rank, portable, devices, defined_by_caller(job.config), rendezvous)
    with other_local_ranks(child, devices.count):
        return _run_rank(job, devices, display, locks, rendezvous | {"LOCAL_RANK": "0"})


def _run_rank(job: Job, devices: Devices, display: Display, locks: RunLocks, variables: dict[str, str] | None) -> Path:
    with (
        failures.explained(),
        torch_settings(job.config, devices.count),
        cluster.joined(job.config, devices, variables) as (device, ranks),
    ):
        display.quiet |= not ranks.is_first
        return Session(job, device, ranks, display, locks).run()


def _child_rank(
    job: Job, devices: Devices, define_env: Callable[[], None], rendezvous: dict[str, str], local_rank: int
) -> None:
    define_env()
    with Display(quiet=True) as display, suppress(KeyboardInterrupt):
        try:
            _run_rank(job, devices, display, RunLocks(), rendezvous | {"LOCAL_RANK": str(local_rank)})
        except (UserError, RunError) as error:
            time.sleep(1)  # if the first rank has the same to say, it ends this one meanwhile
            sys.exit(f"Rank {local_rank}: {error}")
