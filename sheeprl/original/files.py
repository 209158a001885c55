"""A checkpoint of the original, and the config that lies beside its folder."""

import pickle
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
import yaml

from sheeprl.config.tree import Tree, get
from sheeprl.errors import UserError
from sheeprl.nn.device import Tensors

_NETWORKS = ("world_model", "actor", "critic", "target_critic")


class _Ignored:
    """Stands in for every class and function that the file names, such as those of a saved replay buffer."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


@dataclass(frozen=True)
class OriginalRun:
    path: Path
    config: Tree
    weights: Tensors  # by network and name

    @classmethod
    def read(cls, path: Path) -> Self:
        """Never runs code from the file."""
        saved = _load(path)
        if not isinstance(saved, dict) or not isinstance(saved.get("world_model"), dict):
            raise UserError(
                f"{path} was not written by this trainer, or by the original SheepRL's DreamerV3. "
                "Open it with the program that wrote it."
            )
        weights = {f"{network}.{name}": x for network in _NETWORKS for name, x in saved.get(network, {}).items()}
        run = cls(path, _config(path), {name: x.float() for name, x in weights.items() if torch.is_tensor(x)})
        if (name := get(run.config, "algo.name")) != "dreamer_v3":
            raise run.refusal(f"its algo.name is {name}, and only dreamer_v3 is read")
        if "world_model.rssm.initial_recurrent_state" not in weights:
            raise run.refusal("it has no rssm.initial_recurrent_state, so it is another model, from before 0.5.5")
        return run

    @property
    def policy_step(self) -> int:
        return int(found[1]) if (found := re.match(r"ckpt_(\d+)", self.path.name)) else 0

    def refusal(self, reason: str) -> UserError:
        return UserError(f"{self.path}, from the original SheepRL, cannot be taken over: {reason}.")


def _load(path: Path) -> Any:
    try:
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        stand_ins: list[Any] = [(list if name.endswith(".BufferFiles") else _Ignored, name) for name in names]
        with torch.serialization.safe_globals(stand_ins):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (pickle.UnpicklingError, RuntimeError, TypeError, ValueError):
        return None


def _config(checkpoint: Path) -> Tree:
    places = [folder / "config.yaml" for folder in checkpoint.absolute().parents[1::-1]]
    if not (path := next(filter(Path.is_file, places), None)):
        raise UserError(
            f"{checkpoint} is from the original SheepRL, which keeps the model's sizes in {places[0]}. That file is "
            "missing: copy it there from the run's version folder."
        )
    try:
        config = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not all(get(config, key) for key in ("algo.world_model", "env.wrapper._target_")):
        raise UserError(f"{path} is not the whole config of the run. Copy that of its version folder, not of .hydra.")
    return config
