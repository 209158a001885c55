"""The device that a rank's tensors live on, its precision, and why a GPU may be unusable."""

import logging
import os
import re
import shutil
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sheeprl.errors import UserError

log = logging.getLogger(__name__)

Tensors = dict[str, Tensor]
_INSTALL = "PyTorch's installation page has the command"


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


def without_autocast(x: Tensor) -> AbstractContextManager[object]:
    """For a block whose operators on this tensor's device keep the types that they are given."""
    return nullcontext() if x.is_meta else torch.autocast(x.device.type, enabled=False)


def choose_device(name: str, setting: str) -> torch.device:
    """`auto` is CUDA if torch can use it, and `gpu` is another word for `cuda`."""
    device = torch.device("cuda" if name in ("auto", "gpu") else name)
    if device.type != "cuda" or gpu_is_usable():
        return device
    cause = obstacle()
    if name != "auto":
        none = "A Mac trains on its CPU." if sys.platform == "darwin" else "Torch finds none."
        raise UserError(f"{setting}={name} needs a CUDA GPU. {cause or none} Use {setting}=cpu to do without.")
    if cause:
        log.warning(
            "The CPU is used although there is a GPU. %s To use the CPU in silence, set %s=cpu.", cause, setting
        )
    return torch.device("cpu")


def gpu_is_usable() -> bool:
    with warnings.catch_warnings(action="ignore"):  # `obstacle` says what torch would warn of
        if not torch.cuda.is_available():
            return False
        major, minor = torch.cuda.get_device_capability()
    # A compiled kernel runs within its own generation, and PTX on any later card.
    built = [(kind, int(number)) for kind, number in re.findall(r"(sm|compute)_(\d+)", _architectures())]
    return not built or any(n <= 10 * major + minor and (kind == "compute" or n // 10 == major) for kind, n in built)


def obstacle() -> str | None:
    """What keeps torch from an NVIDIA card, and the fix. None if there is no card, or it is hidden on purpose."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not (card := _first_card()):
        return None
    (name, driver), build = card, f"torch {torch.__version__}"
    if torch.version.cuda is None:
        return f"This {build} is built without CUDA, so it cannot use the {name}. Install a CUDA build: {_INSTALL}."
    with warnings.catch_warnings(action="ignore"):
        driver_works = torch.cuda.is_available()
    if driver_works:
        return (
            f"This {build} has no kernels for the {name}, only for {_architectures()}. "
            f"Install a build for an earlier CUDA if the card is old, and a later one if it is new: {_INSTALL}."
        )
    return (
        f"This {build} is built for CUDA {torch.version.cuda}, and cannot reach the {name} through driver {driver}. "
        f"Update the driver, or install a build for an earlier CUDA: {_INSTALL}."
    )


def _architectures() -> str:
    return ", ".join(torch.cuda.get_arch_list())


def _first_card() -> tuple[str, str] | None:
    """Its name and its driver's version."""
    if not (program := shutil.which("nvidia-smi")):
        return None
    query = [program, "--query-gpu=name,driver_version", "--format=csv,noheader"]
    found = re.match(r"(.+), ([\d.]+)", subprocess.run(query, capture_output=True, text=True).stdout)
    return (found[1], found[2]) if found else None
