"""Where tensors live: the device, the precision, and the other ranks."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from sheeprl.errors import UserError

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Platform:
    device: torch.device
    dtype: torch.dtype = torch.float32  # of matrix products; weights and losses are always float32
    rank: int = 0
    ranks: int = 1

    def autocast(self, enabled: bool = True) -> AbstractContextManager[object]:
        if self.dtype == torch.float32:
            return nullcontext()
        # A cached cast would outlive the optimizer steps that happen inside the block.
        return torch.autocast(self.device.type, self.dtype, enabled=enabled, cache_enabled=False)

    def send(self, arrays: dict[str, np.ndarray]) -> Tensors:
        """Copy arrays to the device in their own dtype, without waiting for it."""
        tensors = {key: torch.from_numpy(array) for key, array in arrays.items()}
        if self.device.type == "cuda":
            tensors = {key: tensor.pin_memory() for key, tensor in tensors.items()}
        return {key: tensor.to(self.device, non_blocking=True) for key, tensor in tensors.items()}

    def average(self, tensors: list[Tensor]) -> None:
        """Replace each tensor by its mean over the ranks, with one collective."""
        if self.ranks > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            dist.all_reduce(flat)
            parts = flat.div_(self.ranks).split([tensor.numel() for tensor in tensors])
            torch._foreach_copy_(tensors, [part.view_as(tensor) for part, tensor in zip(parts, tensors, strict=True)])

    def gather(self, x: Tensor) -> Tensor:
        """The ranks' tensors, joined along the first axis."""
        if self.ranks == 1:
            return x
        parts = [torch.empty_like(x) for _ in range(self.ranks)]
        dist.all_gather(parts, x.contiguous())
        return torch.cat(parts)


def choose_device(name: str, setting: str) -> torch.device:
    """`auto` is CUDA if there is one, and `gpu` is another word for `cuda`."""
    device = torch.device({"auto": "cuda" if torch.cuda.is_available() else "cpu", "gpu": "cuda"}.get(name, name))
    if device.type == "cuda" and not torch.cuda.is_available():
        raise UserError(
            f"{setting}={name} needs a CUDA GPU, and torch {torch.__version__} finds none. Use {setting}=cpu."
        )
    return device
