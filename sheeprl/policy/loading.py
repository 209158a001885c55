"""From a path to a player: for a checkpoint of ours, or of the original SheepRL."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from sheeprl.algos import build_networks
from sheeprl.config.interpolation import without_environment
from sheeprl.config.schema import Config
from sheeprl.config.tree import Tree, flatten
from sheeprl.config.trust import refuse_foreign_code
from sheeprl.config.validation import validate
from sheeprl.envs.codec import Codec
from sheeprl.errors import UserError
from sheeprl.nn.factory import ACTIVATIONS
from sheeprl.policy.player import Player
from sheeprl.runs.checkpoint import Foreign
from sheeprl.runs.lookup import find


class Loaded(NamedTuple):
    path: Path
    config: Config
    player: Player


def load(
    path: str | Path,
    device: torch.device,
    trust: bool,
    factory: Callable[..., Any] | None = None,
    evaluating: Tree | None = None,
) -> Loaded:
    """`evaluating` holds changes to the env, on top of the run's own `eval.env`. None is the env as trained."""

    def settle(source: Tree, config: Config) -> Config:
        if evaluating is not None:
            from sheeprl.config.sources import for_evaluation  # it takes Hydra

            config = for_evaluation(source, config, evaluating)
        config = config.with_factory(factory)
        if not trust:
            refuse_foreign_code(config, ACTIVATIONS, flatten({"env": evaluating}) if evaluating else ())
        return config

    try:
        found = find(path)
        file, checkpoint = found.path, found.checkpoint
    except Foreign as foreign:
        from sheeprl.original.importing import checkpoint_of

        file, checkpoint = foreign.path, checkpoint_of(foreign.path, settle)
    source = without_environment(checkpoint["config_source"], checkpoint["config"])
    config, codec = settle(source, validate(Config, checkpoint["config"])), Codec.from_dict(checkpoint["codec"])
    networks = build_networks(config.algo, codec, device)
    try:
        networks.load_weights(checkpoint["agent"])
    except RuntimeError as error:
        raise UserError(f"The weights of {file} do not fit its config: {str(error).splitlines()[1].strip()}") from error
    return Loaded(file, config, Player(networks, codec, device))
