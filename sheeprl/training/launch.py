"""Launching a job with Lightning Fabric, which owns the device, the ranks, the logger and the callbacks.

Three of Fabric's parts would break the exact resume or the update, so `nn.optim` and `nn.device` do their work:
- `setup_optimizers` hides `found_inf`, by which a step is skipped without waiting for the device.
- Its precision plugin keeps autocast's cache, which is stale after an optimizer's step, and casts the inputs.
- Its optimizers share one `GradScaler`, which it does not save.
"""

import errno
import functools
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.fabric.plugins.environments.lightning import find_free_network_port
from lightning.fabric.strategies import DDPStrategy, SingleDeviceStrategy
from lightning.fabric.utilities.rank_zero import rank_zero_only

from sheeprl import scoped
from sheeprl.config.schema import Config
from sheeprl.envs.process_state import defined_by_caller
from sheeprl.errors import Interrupted, RunError, UserError
from sheeprl.nn import torch_internals
from sheeprl.nn.device import Device
from sheeprl.nn.ranks import Ranks
from sheeprl.reporting.display import Display
from sheeprl.runs.folder import RunFolder, RunLocks
from sheeprl.text import printable
from sheeprl.training.local_ranks import other_local_ranks
from sheeprl.training.machine import Devices, torch_settings, usable_cores
from sheeprl.training.rank import RankRunner
from sheeprl.training.setup.job import Job
from sheeprl.training.trainer import FunctionCallback, OnLog, build_callbacks

_RANK_TIMEOUT = timedelta(days=1)  # the other ranks wait while the first one evaluates
_NO_ROOM = {errno.ENOSPC, errno.EFBIG, getattr(errno, "EDQUOT", errno.ENOSPC)}


def launch(job: Job, display: Display, locks: RunLocks, on_log: OnLog | None = None) -> Path:
    """Run the job. This process is a machine's first rank and starts the others, unless srun or torchrun has.

    Fabric itself would start them by running the user's command again, which fits neither a sweep nor `sheeprl.train`.
    """
    config, devices = job.config, Devices.of(job.config)
    devices.check(job)
    runner = RankRunner(job, display, locks, FunctionCallback(on_log))
    callbacks = [*build_callbacks(config), runner.callback]
    if _started_by_cluster(devices):
        return _run_rank(runner, devices, callbacks, None)
    variables = _rendezvous(config) if devices.distributed else {}
    portable = replace(job, resume=job.resume and replace(job.resume, checkpoint=None))
    child = functools.partial(_child_rank, portable, devices, defined_by_caller(config), variables)
    with other_local_ranks(child, devices.count):
        return _run_rank(runner, devices, callbacks, variables | {"LOCAL_RANK": "0"})


def _run_rank(runner: RankRunner, devices: Devices, callbacks: list[Any], variables: dict[str, str] | None) -> Path:
    config, cores = runner.job.config, max(1, usable_cores() // devices.count)
    with (
        _explaining_failures(runner),
        torch_settings(config, cores),
        _fabric(config, devices, callbacks, variables) as fabric,
    ):
        group = dist.new_group(backend="gloo", timeout=_RANK_TIMEOUT) if devices.ranks > 1 else None
        return runner.run(
            fabric, Device(fabric.device, devices.dtype), Ranks(fabric.global_rank, fabric.world_size, group)
        )


def _child_rank(job: Job, devices: Devices, define: Callable[[], None], variables: dict[str, str], rank: int) -> None:
    define()
    with Display(quiet=True) as display, suppress(KeyboardInterrupt):
        try:
            runner = RankRunner(job, display, RunLocks(), FunctionCallback(None))
            _run_rank(runner, devices, [], variables | {"LOCAL_RANK": str(rank)})
        except (UserError, RunError) as error:
            time.sleep(1)  # if the first rank has the same to say, it ends this one meanwhile
            sys.exit(printable(f"Rank {rank}: {error}"))


@contextmanager
def _fabric(
    config: Config, devices: Devices, callbacks: list[Any], variables: dict[str, str] | None
) -> Iterator[Fabric]:
    """A launched Fabric. `variables` place this rank among the others, and without them it detects the cluster."""
    backend = "nccl" if devices.kind == "cuda" and dist.is_nccl_available() else "gloo"  # Windows has no NCCL
    with ExitStack() as undo:
        # Lightning's loggers write only on its rank 0, which it took from variables such as SLURM_PROCID at import.
        undo.enter_context(scoped.attribute(rank_zero_only, "rank", 0))
        if devices.kind == "cuda":
            undo.callback(torch.cuda.set_device, torch.cuda.current_device())
        with scoped.environment(variables or {}), scoped.log_level("lightning.fabric", logging.WARNING):
            fabric = Fabric(
                accelerator=devices.kind,
                devices=devices.selection,
                num_nodes=config.fabric.num_nodes,
                strategy=DDPStrategy(process_group_backend=backend)
                if devices.distributed
                else SingleDeviceStrategy(devices.first),
                plugins=None if variables is None else [LightningEnvironment()],
                callbacks=callbacks,
            )
            fabric.launch()
        if devices.distributed:
            undo.enter_context(leaving_process_group(backend))
        yield fabric


def _started_by_cluster(devices: Devices) -> bool:
    """Whether srun or torchrun has started every rank. Slurm's tasks may also each be a run of their own."""
    tasks = int(os.environ["SLURM_NTASKS"]) if SLURMEnvironment.detect() else 1
    return devices.ranks > 1 and ("LOCAL_RANK" in os.environ or tasks > 1)


def _rendezvous(config: Config) -> dict[str, str]:
    """The variables by which ranks that we start find each other."""
    if config.fabric.num_nodes == 1:
        loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
        return loopback | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_network_port()), "NODE_RANK": "0"}
    if not {"MASTER_ADDR", "MASTER_PORT", "NODE_RANK"} <= os.environ.keys():
        raise UserError(
            f"fabric.num_nodes={config.fabric.num_nodes} needs the machines to find each other. Start it with srun or "
            "torchrun, or set MASTER_ADDR, MASTER_PORT and NODE_RANK on each machine."
        )
    return {}


@contextmanager
def leaving_process_group(backend: str) -> Iterator[None]:
    """Under NCCL an orderly exit waits for the other ranks, and after an error on this one they never come."""
    together = False
    try:
        yield
        together = True
    except Interrupted:
        together = True
        raise
    finally:
        abort = (
            backend == "nccl"
            and not together
            and torch_internals.find("distributed.distributed_c10d._abort_process_group")
        )
        (abort or dist.destroy_process_group)()


@contextmanager
def _explaining_failures(runner: RankRunner) -> Iterator[None]:
    """Turn a failure of the machine into a message that says what to do."""
    try:
        yield
    except (UserError, RunError):
        raise
    except Exception as error:
        for cause in _chain(error):
            if message := _explain(cause, runner.folder):
                raise RunError(message) from error
        raise


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Torch reports a failed write as an error of its own."""
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _explain(error: BaseException, folder: RunFolder | None) -> str | None:
    saved = folder.checkpoints() if folder else []
    go_on = (
        f"resume from the run's folder, where {saved[-1].name} is intact"
        if saved
        else "start again, as it had no checkpoint yet"
    )
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        return (
            f"The disk is full ({error.strerror}), so the run stops. Free some space, or lower buffer.size or "
            f"checkpoint.keep_last, and {go_on}."
        )
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return (
            f"Out of {'GPU memory' if isinstance(error, torch.OutOfMemoryError) else 'memory'}. Lower the precision "
            "(fabric.precision=bf16-mixed), algo.per_rank_batch_size, algo.per_rank_sequence_length, or the model size "
            "(algo=dreamer_v3_XS). With buffer.memmap=False the replay takes RAM too."
        )
    if isinstance(error, dist.DistError):
        return f"Another rank has died or cannot be reached, so the run stops. Find out why, and {go_on}."
    return None
