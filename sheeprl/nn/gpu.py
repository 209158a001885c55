"""Whether torch can use this machine's GPU, and if not, why."""

import logging
import os
import re
import shutil
import subprocess
import sys
import warnings

import torch

from sheeprl.errors import UserError

log = logging.getLogger(__name__)

_INSTALL = "PyTorch's installation page has the command"


def choose_device(name: str, setting: str) -> torch.device:
    """`auto` is CUDA if torch can use it, and `gpu` is another word for `cuda`."""
    device = torch.device("cuda" if name in ("auto", "gpu") else name)
    if device.type != "cuda" or is_usable():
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


def is_usable() -> bool:
    with warnings.catch_warnings(action="ignore"):  # `obstacle` says what torch would warn of
        if not torch.cuda.is_available():
            return False
        (major, minor), built = torch.cuda.get_device_capability(), re.findall(r"sm_(\d+)", _architectures())
    return 10 * major + minor >= min(map(int, built), default=0)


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
            f"The {name} is older than any card that this {build} has kernels for ({_architectures()}). "
            f"Install a build for an earlier CUDA: {_INSTALL}."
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
