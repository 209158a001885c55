"""The devices, cores and memory that a run gets on this machine, and torch's settings for its length."""

import ctypes
import logging
import math
import os
import platform
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil
import torch
from rich.filesize import decimal

from sheeprl import scoped
from sheeprl.config.schema import Config
from sheeprl.envs.codec import Codec
from sheeprl.errors import UserError
from sheeprl.nn.device import choose_device, float32_on_cpu, gpu_is_usable
from sheeprl.replay.buffer import ReplayBuffer
from sheeprl.reporting.summary import Resources
from sheeprl.training.setup.job import Job

log = logging.getLogger(__name__)

_WORK_PER_THREAD = 150_000_000  # with less, threads wait for each other longer than they save
_WORK_PER_PIXEL_VALUE = 50  # a convolution uses each of its few weights many times
_BYTES_PER_ENV_PROCESS = 20_000_000  # at least
_DTYPES = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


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
        unused_gpu=device.type == "cpu" and gpu_is_usable(),
    )


@contextmanager
def torch_settings(config: Config, cores: int) -> Iterator[None]:
    """Apply the config's torch settings for the block. `cores` is this rank's share of the machine's."""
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


@dataclass(frozen=True)
class Devices:
    """The `fabric` section, resolved for this machine."""

    kind: str
    selection: int | list[int]
    count: int  # on each machine
    ranks: int  # in all
    dtype: torch.dtype
    distributed: bool  # whether there is a process group

    @classmethod
    def of(cls, config: Config) -> Self:
        fabric = config.fabric
        kind = choose_device(fabric.accelerator, "fabric.accelerator").type
        gpus = torch.cuda.device_count() if kind == "cuda" else 0
        asked = max(gpus, 1) if fabric.devices == "auto" else fabric.devices
        indices = range(asked) if isinstance(asked, int) else sorted(asked)
        if kind == "cuda" and indices[-1] >= gpus:
            raise UserError(f"fabric.devices={fabric.devices} asks for more than this machine's {gpus} GPUs. Lower it.")
        selection = list(indices if isinstance(asked, int) else asked) if kind == "cuda" else len(indices)
        ranks = len(indices) * fabric.num_nodes
        return cls(
            kind, selection, len(indices), ranks, _dtype(fabric.precision, kind), ranks > 1 or fabric.strategy == "ddp"
        )

    @property
    def first(self) -> torch.device:
        return torch.device("cuda", self.selection[0]) if isinstance(self.selection, list) else torch.device("cpu")

    def check(self, job: Job) -> None:
        """Refuse a config that does not fit this machine or its launcher."""
        config, envs = job.config, job.config.env.num_envs * self.ranks
        started = int(os.environ.get("WORLD_SIZE", self.ranks)) if "LOCAL_RANK" in os.environ else self.ranks
        if started != self.ranks:
            per_node = int(os.environ.get("LOCAL_WORLD_SIZE", started))
            raise UserError(
                f"{started} processes were started, as by torchrun, but the config has {self.ranks} rank(s). "
                f"Set fabric.devices={per_node} fabric.num_nodes={started // per_node}."
            )
        if not config.env.sync_env and not config.env.vectorized:
            require_memory(
                self.count * config.env.num_envs * _BYTES_PER_ENV_PROCESS, torch.device("cpu"), "env.num_envs"
            )
        if config.buffer.size < envs * config.algo.window:
            raise UserError(
                f"buffer.size={config.buffer.size} cannot hold one window of {config.algo.window} rows for each of "
                f"{envs} envs. Raise it to at least {envs * config.algo.window}."
            )
        if config.algo.train_between_episodes and self.ranks > 1:
            raise UserError(
                "algo.train_between_episodes needs a single rank, as ranks update together. Set fabric.devices=1."
            )
        if job.resume and job.resume.ranks != self.ranks:
            raise UserError(
                f"The checkpoint holds the envs and replay of {job.resume.ranks} rank(s), not {self.ranks}. Make "
                f"fabric.devices x fabric.num_nodes = {job.resume.ranks}, or start a new run from its weights with "
                f"exp=... checkpoint.init_from={job.resume.path}"
            )


def _dtype(precision: str, kind: str) -> torch.dtype:
    if precision == "auto":
        return (
            torch.bfloat16
            if kind == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
            else torch.float32
        )
    if precision == "16-mixed" and kind == "cpu":
        log.warning("fabric.precision=16-mixed is for GPUs; the CPU uses bf16-mixed.")
        return torch.bfloat16
    return _DTYPES[precision]
