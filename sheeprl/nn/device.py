"""Where a rank's tensors live, and in what precision they are multiplied."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sheeprl.errors import UserError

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


def product_dtype(weight: Tensor) -> torch.dtype:
    """What a matrix product with it is computed in just now."""
    kind = weight.device.type
    return torch.get_autocast_dtype(kind) if kind != "meta" and torch.is_autocast_enabled(kind) else weight.dtype


def choose_device(name: str, setting: str) -> torch.device:
    """`auto` is CUDA if there is one, and `gpu` is another word for `cuda`."""
    device = torch.device({"auto": "cuda" if torch.cuda.is_available() else "cpu", "gpu": "cuda"}.get(name, name))
    if device.type == "cuda" and not torch.cuda.is_available():
        raise UserError(
            f"{setting}={name} needs a CUDA GPU, and torch {torch.__version__} finds none. Use {setting}=cpu."
        )
    return device
