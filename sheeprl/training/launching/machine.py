"""What this machine has."""

import math
import os
import shutil
from pathlib import Path

import psutil
import torch

from sheeprl.config.schema import Config
from sheeprl.nn import gpu
from sheeprl.replay.store import Store
from sheeprl.reporting.summary import Resources


def usable_cores() -> int:
    """Physical cores, within the process's affinity and its container's quota."""
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    quota = Path("/sys/fs/cgroup/cpu.max")
    if quota.exists() and (words := quota.read_text().split())[0] != "max":
        limits.append(math.ceil(int(words[0]) / int(words[1])))
    return min(limits)


def host_memory() -> int:
    """RAM and swap, within the process's limits and its container's."""
    limits = [psutil.virtual_memory().total + psutil.swap_memory().total]
    if hasattr(psutil, "RLIMIT_AS"):
        limits += [psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)]
    quota = Path("/sys/fs/cgroup/memory.max")
    if quota.exists() and (text := quota.read_text().strip()) != "max":
        limits.append(int(text))
    return min(limit for limit in limits if limit > 0)


def model_memory(device: torch.device) -> tuple[int, str]:
    """The most that the model can have, and what to call it."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory, "GPU memory"
    return host_memory(), "memory"


def resources(config: Config, store: Store, ranks: int, device: torch.device, folder: Path, helped: bool) -> Resources:
    held = store.rows * ranks * store.record.itemsize
    return Resources(
        ranks=ranks,
        threads=torch.get_num_threads(),
        helped=helped,
        replay_bytes=min(config.buffer.size, config.algo.total_steps) * store.record.itemsize,
        free_disk=shutil.disk_usage(folder).free + held,
        free_memory=psutil.virtual_memory().available + (0 if config.buffer.memmap else held),
        unused_gpu=device.type == "cpu" and gpu.is_usable(),
    )
