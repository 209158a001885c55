"""Writing a traced step to a file, and running that file."""

import logging
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.export import ExportedProgram

from sheeprl import scoped
from sheeprl.errors import import_extra
from sheeprl.export.step import ActingStep
from sheeprl.nn.shortcuts import switch

Run = Callable[[list[np.ndarray]], Sequence[np.ndarray]]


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
