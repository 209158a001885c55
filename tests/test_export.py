"""A policy as an ONNX or a torch.export file."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple

import sheeprl
from sheeprl.envs.codec import Codec
from sheeprl.export import step as exported
from sheeprl.export.command import FORMATS, compare
from sheeprl.export.step import ActingStep
from tests.support import tiny
from tests.support.envs import SPACES

slow = pytest.mark.slow
ALL = {kind: spaces[0] for kind, spaces in SPACES.items()}
ALL |= {"shade": Box(-1, 1, (9, 70)), "action_mask": MultiBinary(25)}
EVERYTHING = Dict(ALL), Tuple([*(spaces[1] for spaces in SPACES.values()), Discrete(2)])
KEYS = [
    "algo.cnn_keys.encoder=[images/hwc,images/chw,stack,shade]",
    "algo.mlp_keys.encoder=[boxes,scalars,multi,bits,tuples,nested]",
]


@pytest.mark.parametrize(
    ("name", "recipe", "more"),
    [
        (None, "2023", "env.grayscale=True"),
        (None, "small", "seed=1"),
        pytest.param("pt2", "2025", "seed=1", marks=slow),
        pytest.param("onnx", "2025", "env.grayscale=True", marks=slow),
        pytest.param("onnx", "small", "seed=1", marks=slow),
        pytest.param("onnx", "pixels", "seed=1", marks=slow),
    ],
)
def test_the_step_acts_as_the_policy_on_every_kind_of_space(name, recipe, more):
    step = ActingStep(player := tiny.player_of(EVERYTHING, *KEYS, more, recipe=recipe))
    if name:
        FORMATS[name].write(step, "", Path(f"a.{name}"))
    with torch.no_grad():
        run = (
            FORMATS[name].open(Path(f"a.{name}"))
            if name
            else lambda xs: [y.numpy() for y in step(*map(torch.from_numpy, xs))]
        )
        assert compare(run, step, player) == 48


@pytest.mark.parametrize("shape", [(210, 160, 3), (7, 9, 3), (3, 20, 96), (192, 192)])
def test_resizing_inside_the_file_gives_the_codecs_pixels(shape):
    (field,) = Codec.of(Box(0, 255, shape, np.uint8), Discrete(2), tiny.config("algo.cnn_keys.encoder=[rgb]")).images
    raw = np.random.default_rng(0).integers(0, 256, (2, *shape), np.uint8)
    assert np.array_equal(exported._image(field, torch.from_numpy(raw)), field.encode(raw, (2,)))


@slow
def test_an_onnx_file_describes_itself_and_plays_as_greedy_evaluation_does(command, monkeypatch, caplog):
    run = tiny.train("env.wrappers=[gymnasium.wrappers.OrderEnforcing]")
    ended = command(f"checkpoint_path={run}", "out=to/policy.onnx", entry="export")
    assert (ended.code, ended.err) == (0, "") and "observation: float32 [envs, 4]" in ended.out
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    assert "outside it: the wrapper gymnasium.wrappers.OrderEnforcing" in ended.out
    assert [file.name for file in Path("to").iterdir()] == ["policy.onnx"]
    session = onnxruntime.InferenceSession("to/policy.onnx")
    described = json.loads(session.get_modelmeta().custom_metadata_map["description"])
    assert [port["name"] for port in described["inputs"]] == [port.name for port in session.get_inputs()]
    assert described["outputs"][0] == {"name": "action", "dtype": "int64", "shape": [], "place": []}
    monkeypatch.setattr(sys, "argv", ["", "to/policy.onnx"])
    returns = runpy.run_path(str(tiny.ROOT / "examples/run_onnx.py"))["returns"]
    assert returns == sheeprl.evaluate(run, greedy=True, seed=0)["returns"] and len(set(returns)) > 1


@pytest.mark.slow
def test_a_file_that_acts_otherwise_is_not_kept(command, monkeypatch):
    run, vector = tiny.train("algo.total_steps=2"), exported._vector
    Path("a.pt2").write_text("earlier")
    monkeypatch.setattr(exported, "_vector", lambda *args: -vector(*args))
    ended = command(f"checkpoint_path={run}", "out=a.pt2", entry="export")
    assert ended.code == 1 and "differs from the policy" in ended.err and Path("a.pt2").read_text() == "earlier"
    assert {path.name for path in Path().iterdir()} == {"a.pt2", "logs"}


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        (["checkpoint_path=a", "out=a.h5"], "ends in .onnx, .pt2 or .ckpt"),
        (["checkpoint_path=a"], 'pip install ".[onnx]"'),
        (["checkpoint_path=a", "out=a.pt2"], "does not exist"),
        (["checkpoint_path=a", "ot=a.pt2"], "Did you mean out?"),
        (["out=a.pt2"], "Say what to export"),
    ],
)
def test_a_mistake_is_named(typed, message, command, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    ended = command(*typed, entry="export")
    assert ended.code == 2 and message in ended.err
