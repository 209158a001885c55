"""Loading a trained agent from a checkpoint of ours or of the original SheepRL."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from sheeprl.algos.dreamer_v3.networks import DreamerNetworks
from sheeprl.config.schema import PRIVATE, Config
from sheeprl.config.tree import Tree, flatten
from sheeprl.config.trust import ENV, NETWORKS, Trust
from sheeprl.config.validation import validate
from sheeprl.envs.codec import Codec
from sheeprl.errors import UserError
from sheeprl.nn.device import float32_on_cpu
from sheeprl.policy.player import Player
from sheeprl.runs.checkpoint import Checkpoint, Foreign, find

Factory = Callable[..., Any] | None


@dataclass(frozen=True)
class StoredEnv:
    """A checkpoint's env. Nothing that it names is imported, and no variable is read, until `config` is called."""

    source: Tree
    stored: Config
    trust: bool | None
    factory: Factory

    def config(self, changes: Tree | None = None, factory: Factory = None) -> Config:
        """The config to build it from. `changes` go on top of the run's `eval.env`, and None is the env as trained."""
        trust, config = Trust(self.trust, typed=flatten({"env": changes}) if changes else ()), self.stored
        if changes is not None or PRIVATE in flatten(config.to_tree()["env"], into_lists=True).values():
            from sheeprl.config.sources import for_playing  # it takes Hydra

            trust, config = for_playing(self.source, config, changes, trust)
        config = config.with_factory(factory or self.factory)
        trust.require_code(config, ENV)
        return config


class Loaded(NamedTuple):
    path: Path
    config: Config
    player: Player
    env: StoredEnv
    policy_step: int


def load_original(file: Path, trust: bool | None, factory: Factory = None, changes: Tree | None = None) -> Checkpoint:
    """Convert a checkpoint of the original SheepRL. Its env is built once, for its spaces."""
    from sheeprl.original.importing import checkpoint_of  # it takes Hydra

    return checkpoint_of(file, lambda source, own: StoredEnv(source, own, trust, factory).config(changes))


@float32_on_cpu()
@torch.inference_mode(False)
def load(
    path: str | Path, device: torch.device, trust: bool | None, factory: Factory = None, changes: Tree | None = None
) -> Loaded:
    """The env's `changes` are needed only for the original's checkpoints, whose spaces come from building it."""
    try:
        found = find(path)
        file, checkpoint = found.path, found.checkpoint
    except Foreign as foreign:
        file, checkpoint = foreign.path, load_original(foreign.path, trust, factory, changes)
    config, codec = validate(Config, checkpoint["config"]), Codec.from_dict(checkpoint["codec"])
    strict = trust is False and changes is None
    Trust(trust).require_code(config.with_factory(factory), (*NETWORKS, *ENV) if strict else NETWORKS)
    networks = DreamerNetworks(config.algo, codec, to_learn=False)
    try:
        networks.load_weights(checkpoint["agent"])
    except RuntimeError as error:
        raise UserError(f"The weights of {file} do not fit its config: {str(error).splitlines()[1].strip()}") from error
    if device.type == "mps" and any(x.dtype == torch.float64 for x in networks.buffers()):
        raise UserError("This agent keeps its scales in float64, which Apple's mps lacks. Load it with device='cpu'.")
    player = Player(networks.to(device), codec, device)
    return Loaded(
        file, config, player, StoredEnv(checkpoint["config_source"], config, trust, factory), checkpoint["policy_step"]
    )
