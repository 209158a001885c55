"""What sheeprl-eval does."""

import logging
from pathlib import Path

import torch

from sheeprl.config.interpolation import as_literal, resolve, without_environment
from sheeprl.config.overrides import Overrides
from sheeprl.config.schema import Config, EvalCommand
from sheeprl.config.tree import flatten
from sheeprl.config.trust import refuse_foreign_code
from sheeprl.config.validation import validate
from sheeprl.envs import rows
from sheeprl.evaluation.episodes import play
from sheeprl.nn.device import choose_device
from sheeprl.nn.factory import ACTIVATIONS
from sheeprl.policy import Player
from sheeprl.reporting.display import Display
from sheeprl.reporting.dreams import save_dream
from sheeprl.runs.checkpoint import Checkpoint
from sheeprl.runs.folder import RunFolder, new_version
from sheeprl.runs.lookup import find

log = logging.getLogger(__name__)


def evaluate(options: EvalCommand, display: Display) -> None:
    device = choose_device(options.fabric.accelerator, "fabric.accelerator")
    torch.set_num_threads(options.num_threads)
    found = find(options.checkpoint_path)
    config = _with_env_changes(found.checkpoint, options)
    if not options.trust:
        refuse_foreign_code(config, ACTIVATIONS, flatten({"env": options.env}))
    player = Player.of(found.checkpoint, config, device)
    seed = config.seed if options.seed is None else options.seed
    log.info("Evaluating %s on %s, from seed %d", found.path, config.env.id, seed)

    beside = (RunFolder.around(found.path) or RunFolder(found.path.parent)).path / "evaluation"
    parent = beside if options.output_dir is None else Path(options.output_dir).expanduser()
    folder = new_version(parent, "Set output_dir to a place that you can write to.")
    display.status.phase = "evaluating"
    try:
        results = play(player, config, range(seed, seed + options.episodes), options.greedy, folder)
        assert results is not None
        log.info("%s\nResults: %s", results, results.save(folder))
    finally:
        if not any(folder.iterdir()):
            folder.rmdir()
    if (folder / "test_videos").exists():
        log.info("Videos: %s", folder / "test_videos")
    if options.dream:
        for file in save_dream(
            player.networks, player.codec, device, rows.stack(results.opening), folder / "dream"
        ).values():
            log.info("Dream: %s", file)


def _with_env_changes(checkpoint: Checkpoint, options: EvalCommand) -> Config:
    """Any env whose spaces fit the codec may be played."""
    saved = validate(Config, checkpoint["config"])
    if not options.env:
        return saved
    stored = without_environment(checkpoint["config_source"], checkpoint["config"])
    source = as_literal(checkpoint["config"]) | {"env": stored["env"]}
    Overrides(values=flatten({"env": options.env})).apply(source)
    return validate(Config, resolve(source))
