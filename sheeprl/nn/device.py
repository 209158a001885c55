"""Where a rank's tensors live, and in what precision they are multiplied."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Device:
    torch_device: torch.device
    dtype: torch.dtype = torch.float32  # of matrix products; weights and losses are always float32

    @property
    def is_cuda(self) -> bool:
        return self.torch_device.type == "cuda"

    def autocast(self, enabled: bool = True) -> AbstractContextManager[object]:
        if self.dtype == torch.float32:
            return nullcontext()
        # A cached cast would outlive the optimizer steps that happen inside the block.
        return torch.autocast(self.torch_device.type, self.dtype, enabled=enabled, cache_enabled=False)

    def send(self, arrays: dict[str, np.ndarray]) -> Tensors:
        """Copy arrays to the device in their own dtype, without waiting for it."""
        tensors = {key: torch.from_numpy(array) for key, array in arrays.items()}
        if self.is_cuda:
            tensors = {key: tensor.pin_memory() for key, tensor in tensors.items()}
        return {key: tensor.to(self.torch_device, non_blocking=True) for key, tensor in tensors.items()}


@contextmanager
def float32_on_cpu() -> Iterator[None]:
    """Torch's own defaults for new tensors and for precision, whatever the caller has set."""
    with ExitStack() as undo:
        if torch.get_default_dtype() != torch.float32:
            undo.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float32)
        if torch.empty(()).device.type != "cpu":
            undo.enter_context(torch.device("cpu"))
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            undo.enter_context(torch.autocast(kind, enabled=False))
        yield


def fetch(tensor: Tensor) -> Callable[[], np.ndarray]:
    """Start copying to the host. The result waits for the copy, and not for work that the device is given later."""
    copy = tensor.to("cpu", non_blocking=tensor.is_cuda, copy=True)
    if not tensor.is_cuda:
        return copy.numpy
    copied = torch.cuda.current_stream(tensor.device).record_event()

    def wait() -> np.ndarray:
        copied.synchronize()
        return copy.numpy()

    return wait


def product_dtype(weight: Tensor) -> torch.dtype:
    """What a matrix product with it is computed in just now."""
    kind = weight.device.type
    return torch.get_autocast_dtype(kind) if kind != "meta" and torch.is_autocast_enabled(kind) else weight.dtype
