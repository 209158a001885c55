"""Whether a shortcut may be taken."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


class _Mode(threading.local):
    on = True


_mode = _Mode()


@contextmanager
def turned_off() -> Iterator[None]:
    """Like `torch.no_grad`, it holds for this block and this thread."""
    before, _mode.on = _mode.on, False
    try:
        yield
    finally:
        _mode.on = before


def is_on() -> bool:
    return _mode.on


def on_for(x: Tensor) -> bool:
    """Most shortcuts are for float32 on a CPU."""
    return _mode.on and x.is_cpu and not torch.is_autocast_enabled("cpu")


def own_backward_for(x: Tensor) -> bool:
    """Whether a gradient will flow into `x`, and no compiler is there to write the backward pass."""
    return _mode.on and x.requires_grad and torch.is_grad_enabled() and not torch.compiler.is_compiling()


def pays_for(x: Tensor, least_floats: int = 2**14) -> bool:
    """Whether `x` is large enough for several fast kernels to beat one slow one. The compiler makes its own."""
    return on_for(x) and x.numel() >= least_floats and not torch.compiler.is_compiling()
