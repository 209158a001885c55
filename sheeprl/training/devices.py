"""The devices and the precision that the `fabric` section selects on this machine."""

import logging
import os
from dataclasses import dataclass
from typing import Self

import torch

from sheeprl.config.schema import Config
from sheeprl.errors import UserError
from sheeprl.nn.gpu import choose_device
from sheeprl.training.machine import require_memory
from sheeprl.training.setup.job import Job

log = logging.getLogger(__name__)

_BYTES_PER_ENV_PROCESS = 20_000_000  # at least
_DTYPES = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


@dataclass(frozen=True)
class Devices:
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
        """What cannot be validated without the machine."""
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
