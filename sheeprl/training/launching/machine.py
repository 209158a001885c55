"""What this machine has, and setting torch up on it for the length of a run."""

import ctypes
import math
import os
import platform
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import torch

from sheeprl import scoped
from sheeprl.config.schema import Config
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


@contextmanager
def torch_settings(config: Config, local_ranks: int) -> Iterator[None]:
    """These are global, so a caller in the same process gets its own back."""
    exact, cudnn = config.torch_use_deterministic_algorithms, torch.backends.cudnn
    with ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(config.num_threads or max(1, usable_cores() // local_ranks))
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision(config.float32_matmul_precision)
        if exact != torch.are_deterministic_algorithms_enabled():  # the call imports the compiler
            undo.callback(torch.use_deterministic_algorithms, not exact)
            torch.use_deterministic_algorithms(exact)
        if exact and "CUBLAS_WORKSPACE_CONFIG" not in os.environ:
            undo.enter_context(scoped.environment({"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}))
        # The benchmark's choice of kernel varies between runs.
        undo.enter_context(scoped.attribute(cudnn, "benchmark", config.torch_backends_cudnn_benchmark and not exact))
        undo.enter_context(scoped.attribute(cudnn, "deterministic", config.torch_backends_cudnn_deterministic))
        _keep_freed_memory()
        yield


def resources(config: Config, store: Store, ranks: int, device: torch.device, folder: Path) -> Resources:
    held = store.rows * ranks * store.record.itemsize
    return Resources(
        ranks=ranks,
        threads=torch.get_num_threads(),
        replay_bytes=min(config.buffer.size, config.algo.total_steps) * store.record.itemsize,
        free_disk=shutil.disk_usage(folder).free + held,
        free_memory=psutil.virtual_memory().available + (0 if config.buffer.memmap else held),
        unused_gpu=device.type == "cpu" and torch.cuda.is_available(),
    )


def _keep_freed_memory() -> None:
    """glibc hands large freed blocks back to the kernel, and each update would pay to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 * 2**20)
