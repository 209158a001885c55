"""Starting a job's ranks on Fabric."""

import functools
import logging
import multiprocessing.connection
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from multiprocessing.process import BaseProcess
from pathlib import Path
from unittest import mock

import torch.distributed as dist
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.fabric.plugins.environments.lightning import find_free_network_port

from sheeprl import processes
from sheeprl.config.schema import Config
from sheeprl.envs.workers import defined_by_caller
from sheeprl.errors import Interrupted, RunError, UserError
from sheeprl.nn.platform import Platform
from sheeprl.reporting.display import Display
from sheeprl.training import failures
from sheeprl.training.devices import Devices
from sheeprl.training.job import Job
from sheeprl.training.machine import torch_settings
from sheeprl.training.session import Session
from sheeprl.training.team import Team

_SECONDS_TO_NOTICE_A_DEAD_RANK = 20
_PATIENCE = timedelta(days=1)  # the other ranks wait while the first one evaluates


def launch(job: Job, display: Display) -> Path:
    """This process is a machine's first rank and starts the others, unless srun or torchrun has started them all.

    Fabric's own launcher would run the user's command again, which fits neither a sweep nor `sheeprl.train`.
    """
    devices = Devices.of(job.config)
    devices.check(job)
    if devices.ranks > 1 and _started_by_cluster():
        return _run_rank(job, devices, display, None)
    rendezvous = _rendezvous(job.config)
    with _other_local_ranks(job, devices, rendezvous):
        return _run_rank(job, devices, display, rendezvous | {"LOCAL_RANK": "0"})


def _started_by_cluster() -> bool:
    return "LOCAL_RANK" in os.environ or (SLURMEnvironment.detect() and int(os.environ["SLURM_NTASKS"]) > 1)


def _rendezvous(config: Config) -> dict[str, str]:
    if config.fabric.num_nodes == 1:
        loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
        return loopback | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_network_port()), "NODE_RANK": "0"}
    if not {"MASTER_ADDR", "MASTER_PORT", "NODE_RANK"} <= os.environ.keys():
        raise UserError(
            f"fabric.num_nodes={config.fabric.num_nodes} needs the machines to find each other. Start it with srun or "
            "torchrun, or set MASTER_ADDR, MASTER_PORT and NODE_RANK on each machine."
        )
    return {}


def _run_rank(job: Job, devices: Devices, display: Display, variables: dict[str, str] | None) -> Path:
    """`variables` place this rank. Without them Fabric detects the cluster."""
    with failures.explained(), torch_settings(job.config, devices.count), ExitStack() as stack:
        with mock.patch.dict(os.environ, variables or {}):
            fabric = Fabric(
                accelerator=devices.kind,
                devices=devices.selection,
                num_nodes=job.config.fabric.num_nodes,
                strategy="ddp" if devices.ranks > 1 or job.config.fabric.strategy == "ddp" else "auto",
                plugins=None if variables is None else [LightningEnvironment()],
            )
            with _without_banners():
                fabric.launch()
            if dist.is_initialized():
                stack.callback(dist.destroy_process_group)
            group = dist.new_group(backend="gloo", timeout=_PATIENCE) if devices.ranks > 1 else None
            team = Team(fabric.global_rank, fabric.world_size, group)
            platform = Platform(fabric.device, devices.dtype, team.rank, team.size)
        display.quiet |= not team.leads
        return Session(job, platform, team, display).run()


@contextmanager
def _without_banners() -> Iterator[None]:
    logging.disable(logging.INFO)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


@contextmanager
def _other_local_ranks(job: Job, devices: Devices, rendezvous: dict[str, str]) -> Iterator[None]:
    children = [
        processes.spawn(
            functools.partial(_child_rank, job, devices, defined_by_caller(job.config)),
            rendezvous | {"LOCAL_RANK": str(rank)},
        )
        for rank in range(1, devices.count)
    ]
    over = threading.Event()
    if children:
        threading.Thread(target=_exit_if_one_dies, args=(children, over), daemon=True).start()
    grace = 0
    try:
        yield
        grace = 10
    except (Interrupted, RunError):
        grace = 10
        raise
    finally:
        over.set()
        for child in children:
            processes.end(child, grace)


def _child_rank(job: Job, devices: Devices, define_env: Callable[[], None], variables: dict[str, str]) -> None:
    define_env()
    with Display(quiet=True) as display, suppress(KeyboardInterrupt):
        try:
            _run_rank(job, devices, display, variables)
        except (UserError, RunError) as error:
            time.sleep(1)  # if the first rank has the same to say, it ends this one meanwhile
            sys.exit(f"Rank {variables['LOCAL_RANK']}: {error}")


def _exit_if_one_dies(children: list[BaseProcess], over: threading.Event) -> None:
    """Gloo notices a dead peer by itself, but NCCL and the first rendezvous would wait for half an hour."""
    multiprocessing.connection.wait([child.sentinel for child in children])
    if not over.wait(_SECONDS_TO_NOTICE_A_DEAD_RANK) and any(child.exitcode for child in children):
        print("Another rank has died, so the run stops. Resume from the run's folder.", file=sys.stderr, flush=True)
        os._exit(1)
