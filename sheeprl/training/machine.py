"""What this machine has, and torch's global settings for the length of a run."""

import ctypes
import math
import os
import platform
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import torch
from rich.filesize import decimal

from sheeprl import scoped
from sheeprl.config.schema import Config
from sheeprl.envs.codec import Codec
from sheeprl.errors import UserError
from sheeprl.nn import gpu
from sheeprl.nn.device import float32_on_cpu
from sheeprl.replay.buffer import ReplayBuffer
from sheeprl.reporting.summary import Resources

_WORK_PER_THREAD = 150_000_000  # with less, threads wait for each other longer than they save
_WORK_PER_PIXEL_VALUE = 50  # a convolution uses each of its few weights many times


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


def require_memory(needed: int, device: torch.device, keys: str) -> None:
    """Refuse a run that would be killed for lack of memory, and name the `keys` to lower."""
    on_gpu = device.type == "cuda"
    if needed > (limit := torch.cuda.get_device_properties(device).total_memory if on_gpu else host_memory()):
        what = f"{decimal(needed)} of {'GPU ' * on_gpu}memory"
        raise UserError(f"The run needs at least {what}, and can have {decimal(limit)}. Lower {keys}.")


def resources(
    config: Config, buffer: ReplayBuffer, ranks: int, device: torch.device, folder: Path, helped: bool
) -> Resources:
    held = buffer.rows * ranks * buffer.record.itemsize
    return Resources(
        ranks=ranks,
        threads=torch.get_num_threads(),
        helped=helped,
        replay_bytes=min(config.buffer.size, config.algo.total_steps) * buffer.record.itemsize,
        free_disk=shutil.disk_usage(folder).free + held,
        free_memory=psutil.virtual_memory().available + (0 if config.buffer.memmap else held),
        unused_gpu=device.type == "cpu" and gpu.is_usable(),
    )


@contextmanager
def torch_settings(config: Config, cores: int) -> Iterator[None]:
    """`cores` is this rank's share of the machine's."""
    exact, cudnn = config.torch_use_deterministic_algorithms, torch.backends.cudnn
    with ExitStack() as undo:
        for context in (float32_on_cpu(), torch.inference_mode(False), torch.enable_grad()):
            undo.enter_context(context)
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(config.num_threads if isinstance(config.num_threads, int) else cores)
        undo.enter_context(_float32_precision(config.float32_matmul_precision))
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


def fit_threads(config: Config, codec: Codec, parameters: int) -> bool:
    """Under `num_threads=auto`, give up the threads that an update has no work for. The load plays no part.

    Return whether that leaves one thread, and a core to spare for a helper beside it.
    """
    if config.num_threads != "auto":
        return False
    rows, cores = config.algo.per_rank_batch_size * config.algo.per_rank_sequence_length, torch.get_num_threads()
    pixels = sum(field.side**2 * field.channels for field in codec.images)
    useful = rows * (parameters + _WORK_PER_PIXEL_VALUE * pixels) // _WORK_PER_THREAD
    torch.set_num_threads(max(1, min(useful, cores)))
    return useful <= 1 < cores


@contextmanager
def _float32_precision(precision: str) -> Iterator[None]:
    """Torch has older and newer switches for this, and refuses to read the older ones where the two disagree."""
    backends: Any = torch.backends
    newer = (backends.cuda.matmul, backends.mkldnn.matmul, backends.cudnn.conv, backends.cudnn.rnn)
    with ExitStack() as undo:
        for backend in newer:
            undo.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
        backends.cuda.matmul.fp32_precision = backends.mkldnn.matmul.fp32_precision = "ieee"
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision(precision)
        if precision == "highest":  # which by itself leaves convolutions in TF32
            with suppress(RuntimeError):
                undo.enter_context(scoped.attribute(backends.cudnn, "allow_tf32", False))
            backends.cudnn.conv.fp32_precision = backends.cudnn.rnn.fp32_precision = "ieee"
        yield


def _keep_freed_memory() -> None:
    """glibc hands large freed blocks back to the kernel, and each update would pay to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 * 2**20)
