"""Writing the acting step as an ONNX or torch.export file, and checking that the file acts as the policy does."""

import logging
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.export import ExportedProgram

from sheeprl import scoped
from sheeprl.envs.codec.fields import Field, ImageField, VectorField
from sheeprl.envs.codec.spaces import at, nested
from sheeprl.errors import RunError, import_extra
from sheeprl.export.step import ActingStep, raw_fields
from sheeprl.nn.shortcuts import switch
from sheeprl.policy import Player

Run = Callable[[list[np.ndarray]], Sequence[np.ndarray]]
_BATCHES, _STEPS = (1, 5), 8
_MOST_MISSES = 2  # rounding can tip a draw between two classes that are as good as tied


class Format(NamedTuple):
    modules: tuple[str, ...]  # of the extra that is named after it
    write: Callable[[ActingStep, str, Path], None]  # the step and its description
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


def _write_pt2(step: ActingStep, description: str, path: Path) -> None:
    torch.export.save(traced(step), path, extra_files={"description.json": description})


def _open_pt2(path: Path) -> Run:
    module = torch.export.load(path).module()
    return lambda inputs: [output.numpy() for output in module(*map(torch.from_numpy, inputs))]


def _write_onnx(step: ActingStep, description: str, path: Path) -> None:
    inputs, outputs = ([port.name for port in ports] for ports in (step.inputs, step.outputs))
    with warnings.catch_warnings(action="ignore"), ExitStack() as quiet:
        for logger in ("torch.onnx", "onnxscript", "onnx_ir"):
            quiet.enter_context(scoped.log_level(logger, logging.ERROR))
        program = torch.onnx.export(traced(step), input_names=inputs, output_names=outputs, verbose=False)
    assert program is not None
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
