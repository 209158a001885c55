"""What sheeprl-export does."""

import json
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from sheeprl.config.schema import Config, ExportCommand
from sheeprl.data import minari_datasets
from sheeprl.data.run_replay import RunReplay
from sheeprl.envs.codec import Codec
from sheeprl.errors import UserError, import_extra
from sheeprl.export.formats import FORMATS, compare
from sheeprl.export.step import ActingStep, description
from sheeprl.files import unused
from sheeprl.policy.loading import load

log = logging.getLogger(__name__)


def export(options: ExportCommand) -> None:
    if options.out or not options.minari:
        _export_policy(options, Path(options.out).expanduser() if options.out else unused(Path("policy.onnx"), "out="))
    if options.minari:
        replay = RunReplay(Path(options.checkpoint_path).expanduser())
        about = "; ".join([f"The replay of a DreamerV3 run on {replay.env_id}", *replay.changes()])
        dataset = minari_datasets.write(options.minari, replay, about)
        counts = f"{dataset.total_episodes:,} episodes and {dataset.total_steps:,} steps"
        log.info("Wrote %s, with %s, to %s", options.minari, counts, minari_datasets.folder_of(options.minari))


def _export_policy(options: ExportCommand, out: Path) -> None:
    """The file takes its place only once it has passed the check."""
    if (name := out.suffix.lower()[1:]) not in FORMATS or out.is_dir():
        raise UserError(f"out={options.out} must be a file that ends in .onnx or .pt2.")
    for module in FORMATS[name].modules:
        import_extra(module, name)
    path, config, player, _ = load(options.checkpoint_path, torch.device("cpu"), options.trust)
    step, outside = ActingStep(player), list(_outside(config, player.codec))
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=out.parent)
    except OSError as error:
        raise UserError(f"{out} cannot be written: {error.strerror}. Choose another out=.") from error
    with scratch:
        draft = Path(scratch.name, f"{out.stem}.{name}")
        FORMATS[name].write(step, json.dumps(description(player.codec, step.state_size, outside)), draft)
        compared = compare(FORMATS[name].open(draft), step, player)
        for file in list(draft.parent.iterdir()):  # a large ONNX model has its weights beside it
            file.replace(out if file == draft else out.with_name(file.name))
    log.info("Wrote %s from %s. It acts as the greedy policy does on %d random steps.", out, path, compared)
    for side, own in (("Input", step.inputs), ("Output", step.outputs)):
        for port in own:
            log.info("%-7s %s: %s [%s]", side, port.name, port.dtype, ", ".join(map(str, ("envs", *port.shape))))
    if outside:
        log.info("The file takes what policy.make_env() gives. These stay outside it: %s.", "; ".join(outside))


def _outside(config: Config, codec: Codec) -> Iterator[str]:
    env = config.env
    if env.wrapper["_target_"].endswith("atari.make"):
        yield "AtariPreprocessing, with its resizing"
    yield from (f"the wrapper {wrapper['_target_']}" for wrapper in env.wrappers)
    if codec.normalizers:
        yield "NormalizeObservation, with the statistics that make_env gives it"
    if env.action_repeat > 1:
        yield f"repeating each action {env.action_repeat} times"
    if env.reward_as_observation:
        yield "passing the last reward as an observation"
    if config.algo.cnn_keys.encoder and env.wrapper["_target_"].endswith(("gym.make", "mujoco.make")):
        yield "rendering the frame, if the env's observation has no image"
