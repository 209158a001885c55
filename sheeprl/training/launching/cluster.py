"""Placing this process among a job's ranks, with Fabric."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch.distributed as dist
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.fabric.plugins.environments.lightning import find_free_network_port
from lightning.fabric.strategies import DDPStrategy
from lightning.fabric.utilities.rank_zero import rank_zero_only

from sheeprl import scoped
from sheeprl.config.schema import Config
from sheeprl.errors import Interrupted, UserError
from sheeprl.nn.device import Device
from sheeprl.nn.ranks import Ranks
from sheeprl.training.launching.devices import Devices

_PATIENCE = timedelta(days=1)  # the other ranks wait while the first one evaluates


def started_by_cluster(devices: Devices) -> bool:
    """Whether srun or torchrun has started every rank. Slurm's tasks may also each be a run of their own."""
    tasks = int(os.environ["SLURM_NTASKS"]) if SLURMEnvironment.detect() else 1
    return devices.ranks > 1 and ("LOCAL_RANK" in os.environ or tasks > 1)


def rendezvous(config: Config) -> dict[str, str]:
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
def joined(config: Config, devices: Devices, variables: dict[str, str] | None) -> Iterator[tuple[Device, Ranks]]:
    """`variables` place this rank. Without them Fabric detects the cluster."""
    backend = "nccl" if devices.kind == "cuda" and dist.is_nccl_available() else "gloo"  # Windows has no NCCL
    with scoped.attribute(rank_zero_only, "rank", 0):  # Fabric sets it
        with scoped.environment(variables or {}), scoped.log_level("lightning.fabric", logging.WARNING):
            fabric = Fabric(
                accelerator=devices.kind,
                devices=devices.selection,
                num_nodes=config.fabric.num_nodes,
                strategy=DDPStrategy(process_group_backend=backend),
                plugins=None if variables is None else [LightningEnvironment()],
            )
            fabric.launch()
            group = dist.new_group(backend="gloo", timeout=_PATIENCE) if devices.ranks > 1 else None
        with leaving(backend):
            yield Device(fabric.device, devices.dtype), Ranks(fabric.global_rank, fabric.world_size, group)


@contextmanager
def leaving(backend: str) -> Iterator[None]:
    """Under NCCL an orderly exit waits for the other ranks, and after an error on this one they never come."""
    together = False
    try:
        yield
        together = True
    except Interrupted:
        together = True
        raise
    finally:
        if backend == "nccl" and not together:
            dist.distributed_c10d._abort_process_group()
        else:
            dist.destroy_process_group()
