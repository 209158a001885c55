"""Whether a shortcut may be taken. Each has a name, by which `benchmarks/shortcuts.py` times it alone."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

_ALL = ("all",)


class _Mode(threading.local):
    off: tuple[str, ...] = ()


_mode = _Mode()


@contextmanager
def turned_off(*names: str) -> Iterator[None]:
    """Turn these off, or all of them. Like `torch.no_grad`, it holds for this block and this thread."""
    before, _mode.off = _mode.off, names or _ALL
    try:
        yield
    finally:
        _mode.off = before


def is_on(name: str) -> bool:
    return name not in _mode.off and _mode.off != _ALL


def on_for(name: str, x: Tensor) -> bool:
    """Whether it is on, and `x` is multiplied in float32 on a CPU, which most shortcuts are for."""
    return is_on(name) and x.is_cpu and not torch.is_autocast_enabled("cpu")


def own_backward_for(x: Tensor) -> bool:
    """Whether a gradient will flow into `x`, and no compiler is there to write the backward pass."""
    return is_on("kernels") and x.requires_grad and torch.is_grad_enabled() and not torch.compiler.is_compiling()


def pays_for(name: str, x: Tensor, least_floats: int = 2**14) -> bool:
    """Whether `x` is also large enough for several fast kernels to beat one slow one. The compiler makes its own."""
    return on_for(name, x) and x.numel() >= least_floats and not torch.compiler.is_compiling()
