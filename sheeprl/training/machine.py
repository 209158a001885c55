"""What this machine has, and setting torch up on it for the length of a run."""

import ctypes
import math
import os
import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import torch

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


@contextmanager
def torch_settings(config: Config, local_ranks: int) -> Iterator[None]:
    """These are global, so a caller in the same process gets its own back."""
    threads, precision = torch.get_num_threads(), torch.get_float32_matmul_precision()
    cudnn, deterministic = torch.backends.cudnn, torch.are_deterministic_algorithms_enabled()
    cudnn_before = cudnn.benchmark, cudnn.deterministic
    exact = config.torch_use_deterministic_algorithms
    if exact:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    if exact != deterministic:
        torch.use_deterministic_algorithms(exact)
    torch.set_num_threads(config.num_threads or max(1, usable_cores() // local_ranks))
    torch.set_float32_matmul_precision(config.float32_matmul_precision)
    cudnn.benchmark = config.torch_backends_cudnn_benchmark and not exact  # its choice of kernel varies between runs
    cudnn.deterministic = config.torch_backends_cudnn_deterministic
    _keep_freed_memory()
    try:
        yield
    finally:
        if exact != deterministic:
            torch.use_deterministic_algorithms(deterministic)
        torch.set_num_threads(threads)
        torch.set_float32_matmul_precision(precision)
        cudnn.benchmark, cudnn.deterministic = cudnn_before


def resources(config: Config, store: Store, ranks: int, device: torch.device, folder: Path) -> Resources:
    held = store.rows * ranks * store.record.itemsize
    return Resources(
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
