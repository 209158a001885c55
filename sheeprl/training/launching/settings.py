"""Setting torch up for the length of a run. Its settings are global, so a caller gets its own back."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from sheeprl import scoped
from sheeprl.config.schema import Config
from sheeprl.envs.codec import Codec
from sheeprl.nn.device import float32_on_cpu

_WORK_PER_THREAD = 150_000_000  # with less, threads wait for each other longer than they save
_WORK_PER_PIXEL_VALUE = 50  # a convolution uses each of its few weights many times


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
