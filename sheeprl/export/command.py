"""What sheeprl-export does: write the acting step to a file, and check that it acts as the policy does."""

import json
import logging
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from rich.filesize import decimal
from torch.export import ExportedProgram

from sheeprl import scoped
from sheeprl.config.schema import Config, ExportCommand
from sheeprl.config.validation import validate
from sheeprl.data import minari_datasets
from sheeprl.data.run_replay import RunReplay
from sheeprl.envs.codec import Codec
from sheeprl.envs.codec.fields import Field, ImageField, VectorField
from sheeprl.envs.codec.spaces import at, nested
from sheeprl.errors import RunError, UserError, import_extra
from sheeprl.export.step import ActingStep, description, raw_fields
from sheeprl.files import unused
from sheeprl.nn.shortcuts import switch
from sheeprl.policy import Player
from sheeprl.policy.loading import load, load_original
from sheeprl.runs import checkpoint

log = logging.getLogger(__name__)

Run = Callable[[list[np.ndarray]], Sequence[np.ndarray]]
_BATCHES, _STEPS = (1, 5), 8
_MOST_MISSES = 2  # rounding can tip a draw between two classes that are as good as tied


class Format(NamedTuple):
    modules: tuple[str, ...]  # of the extra that is named after it
    write: Callable[[ActingStep, str, Path, int | None], None]  # the step, its description, the file and an opset
    open: Callable[[Path], Run]


def traced(step: ActingStep) -> ExportedProgram:
    examples = tuple(torch.zeros(2, *port.shape, dtype=getattr(torch, port.dtype)) for port in step.inputs)
    envs = tuple({0: torch.export.Dim.DYNAMIC} for _ in examples)
    with switch.turned_off(), torch.no_grad():
        program = torch.export.export(step.eval().requires_grad_(False), examples, dynamic_shapes=(envs,))
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else []:
            node.meta.pop("stack_trace", None)  # it holds the paths of this machine
    return program


def _write_pt2(step: ActingStep, description: str, path: Path, opset: int | None = None) -> None:
    torch.export.save(traced(step), path, extra_files={"description.json": description})


def _open_pt2(path: Path) -> Run:
    module = torch.export.load(path).module()
    return lambda inputs: [output.numpy() for output in module(*map(torch.from_numpy, inputs))]


def _write_onnx(step: ActingStep, description: str, path: Path, opset: int | None = None) -> None:
    inputs, outputs = ([port.name for port in ports] for ports in (step.inputs, step.outputs))
    with warnings.catch_warnings(action="ignore"), ExitStack() as quiet:
        for logger in ("torch.onnx", "onnxscript", "onnx_ir"):
            quiet.enter_context(scoped.log_level(logger, logging.ERROR))
        program = torch.onnx.export(
            traced(step), input_names=inputs, output_names=outputs, opset_version=opset, verbose=False
        )
    assert program is not None
    if opset not in (None, written := program.model.opset_imports[""]):
        raise UserError(f"This agent cannot be written with opset={opset}. Leave that out, or use opset={written}.")
    log.info("ONNX opset %d", written)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.model.metadata_props["description"] = description
    program.save(path)


def _open_onnx(path: Path) -> Run:
    session = import_extra("onnxruntime", "onnx").InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


FORMATS = {
    "onnx": Format(("onnx", "onnxscript", "onnxruntime"), _write_onnx, _open_onnx),
    "pt2": Format((), _write_pt2, _open_pt2),
}


def compare(run: Run, step: ActingStep, player: Player) -> int:
    """On random observations, each step from the player's own state. Return how many were compared."""
    rng, codec, misses = np.random.default_rng(0), player.codec, 0
    for envs in _BATCHES:
        player.reset()
        state = np.zeros((envs, step.state_size), np.float32)
        for tick in range(_STEPS):
            parts = zip(raw_fields(codec), step.inputs, strict=False)
            raw = {port.place: _random(field, envs, rng).astype(port.dtype) for field, port in parts}
            reset = (rng.random(envs) < 0.2) | (tick == 0)
            given = run([*raw.values(), state, reset])
            action = player.act(codec.encode(nested(raw), (envs,)), reset, greedy=True)
            state = np.hstack([torch.cat([*player.memory.values()], 1).numpy(), action])
            decoded = codec.actions.decode(action)
            wanted = [*(at(decoded, port.place) for port in step.outputs[:-1]), state]
            misses += int(np.any([_differs(a, b) for a, b in zip(given, wanted, strict=True)], axis=0).sum())
    if misses > _MOST_MISSES:
        raise RunError(
            f"The exported file differs from the policy in {misses} of {sum(_BATCHES) * _STEPS} steps, so it is not "
            "kept. Try the other format, or the versions in constraints.txt."
        )
    return sum(_BATCHES) * _STEPS


def _differs(given: np.ndarray, wanted: np.ndarray) -> Any:
    """For each env."""
    if (given.shape, given.dtype) != (wanted.shape, wanted.dtype):
        return np.ones(len(wanted), bool)
    tolerance = 1e-3 * max(1.0, float(np.abs(wanted).max())) if wanted.dtype.kind == "f" else 0
    return ~np.isclose(given, wanted, rtol=0, atol=tolerance).reshape(len(wanted), -1).all(1)


def _random(field: Field, envs: int, rng: np.random.Generator) -> np.ndarray:
    shape = (envs, *field.given_shape)
    if isinstance(field, ImageField):
        return rng.uniform(field.black, field.white, shape)
    if isinstance(field, VectorField) and field.counts:
        return (field.starts + rng.integers(field.counts, size=(envs, len(field.counts)))).reshape(shape)
    return rng.normal(size=shape) * (rng.random(shape) < 0.6)  # the zeros are for masks


def export(options: ExportCommand) -> None:
    if options.opset and not (options.out or "policy.onnx").lower().endswith(".onnx"):
        raise UserError("opset applies only to an .onnx file. Leave it out.")
    if options.out and options.out.lower().endswith(".ckpt"):
        _export_weights(options, Path(options.out).expanduser())
    elif options.out or not options.minari:
        _export_policy(options, Path(options.out).expanduser() if options.out else unused(Path("policy.onnx"), "out="))
    if options.minari:
        replay = RunReplay(Path(options.checkpoint_path).expanduser())
        about = "; ".join([f"The replay of a DreamerV3 run on {replay.env_id}", *replay.changes()])
        dataset = minari_datasets.write(options.minari, replay, about)
        counts = f"{dataset.total_episodes:,} episodes and {dataset.total_steps:,} steps"
        log.info("Wrote %s, with %s, to %s", options.minari, counts, minari_datasets.folder_of(options.minari))


def _export_weights(options: ExportCommand, out: Path) -> None:
    """Write what acting and `checkpoint.init_from` need. No code that the config names is called."""
    if re.fullmatch(r"ckpt_\d+_\d+\.ckpt", out.name) or out.is_dir():
        raise UserError(f"out={options.out} would pass for a checkpoint that can be resumed. Name it agent.ckpt, say.")
    try:
        found = checkpoint.find(options.checkpoint_path)
    except checkpoint.Foreign as foreign:
        path, saved = foreign.path, load_original(foreign.path, options.trust)
    else:
        path, saved = found.path, found.checkpoint
    if out.exists() and out.samefile(path):
        raise UserError(
            f"out={options.out} is the checkpoint itself, which would lose its optimizers. Name another file."
        )
    kept = {key: saved[key] for key in ("config_source", "policy_step", "agent")} | {"updates": saved.get("updates", 0)}
    try:
        checkpoint.write(out, validate(Config, saved["config"]), Codec.from_dict(saved["codec"]), kept)
    except OSError as error:
        raise UserError(f"{out} cannot be written: {error.strerror}. Choose another out=.") from error
    log.info("Wrote %s, of %s, from %s", out, decimal(out.stat().st_size), path)


def _export_policy(options: ExportCommand, out: Path) -> None:
    """The file takes its place only once it has passed the check."""
    if (name := out.suffix.lower()[1:]) not in FORMATS or out.is_dir():
        raise UserError(f"out={options.out} must be a file that ends in .onnx, .pt2 or .ckpt.")
    for module in FORMATS[name].modules:
        import_extra(module, name)
    path, config, player, *_ = load(options.checkpoint_path, torch.device("cpu"), options.trust)
    step, outside = ActingStep(player), list(_outside(config, player.codec))
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=out.parent)
    except OSError as error:
        raise UserError(f"{out} cannot be written: {error.strerror}. Choose another out=.") from error
    with scratch:
        draft = Path(scratch.name, f"{out.stem}.{name}")
        FORMATS[name].write(step, json.dumps(description(player.codec, step.state_size, outside)), draft, options.opset)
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
