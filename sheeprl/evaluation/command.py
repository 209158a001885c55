"""What sheeprl-eval does."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from sheeprl import scoped
from sheeprl.config.schema import EvalCommand
from sheeprl.data.npz import NpzWriter
from sheeprl.envs import rows
from sheeprl.evaluation.episodes import Results, play
from sheeprl.nn.device import float32_on_cpu
from sheeprl.nn.gpu import choose_device
from sheeprl.policy.loading import load
from sheeprl.reporting.display import Display, open_display
from sheeprl.reporting.dreams import save_dream
from sheeprl.runs.folder import RunFolder, new_version

log = logging.getLogger(__name__)


def evaluate(options: EvalCommand, factory: Callable[..., Any] | None = None) -> Results:
    with scoped.one_run_at_a_time, open_display() as display, float32_on_cpu(), ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(options.num_threads)
        return _evaluate(options, factory, display)


def _evaluate(options: EvalCommand, factory: Callable[..., Any] | None, display: Display) -> Results:
    device = choose_device(options.fabric.accelerator, "fabric.accelerator")
    path, _, player, env = load(options.checkpoint_path, device, options.trust, factory, options.env)
    config = env.config(options.env)
    seed = config.seed if options.seed is None else options.seed
    log.info("Evaluating %s on %s, from seed %d", path, config.env.id, seed)

    record = None if options.record is None else NpzWriter(Path(options.record).expanduser())
    beside = (RunFolder.around(path) or RunFolder(path.parent)).path / "evaluation"
    parent = beside if options.output_dir is None else Path(options.output_dir).expanduser()
    folder = new_version(parent, "Set output_dir to a place that you can write to.")
    display.status.phase = "evaluating"
    try:
        results = play(player, config, range(seed, seed + options.episodes), options.greedy, folder, record=record)
        assert results is not None
        log.info("%s\nResults: %s", results, results.save(folder))
    finally:
        if not any(folder.iterdir()):
            folder.rmdir()
    if record:
        log.info("Episodes: %s", record.folder)
    if (folder / "test_videos").exists():
        log.info("Videos: %s", folder / "test_videos")
    if options.dream:
        for file in save_dream(
            player.networks, player.codec, device, rows.stack(results.opening), folder / "dream"
        ).values():
            log.info("Dream: %s", file)
    return results
