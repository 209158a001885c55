"""The user's own modules in `algo.plugins`, as `examples/plugins` has them."""

import random

import numpy as np
import pytest
import torch
from torch import nn

import sheeprl
from sheeprl.nn.shortcuts import recording
from sheeprl.reporting.history import History
from sheeprl.training.graphs import GraphedUpdate
from tests.support import tiny

NETS = "examples.plugins.my_nets"
ENCODER = [f"algo.plugins.image_encoder._target_={NETS}.Encoder", "algo.plugins.image_encoder.width=2"]
ENCODER += [
    "algo.cnn_keys.encoder=[rgb]",
    "algo.mlp_keys.encoder=[state]",
    "env.wrapper._target_=tests.support.stored_env.Slider",
]
CORE = [f"algo.plugins.core._target_={NETS}.MinimalGRU"]
GRU_CELL = ["algo.plugins.core._target_=torch.nn.GRUCell"]
LOSS = [f"algo.plugins.losses.inverse._target_={NETS}.InverseDynamics"]
AS_USERS_HAVE_IT = ["algo.capture_graph=True", "algo.world_model.discrete_size=16"]
ALL = [*ENCODER, *GRU_CELL, *LOSS, *AS_USERS_HAVE_IT]
slow = pytest.mark.slow


def own(name):
    return f"{__name__}.{name}"


class Noisy(nn.GRUCell):
    """Draws from every global generator, also when it acts, and has a weight that it never uses."""

    def __init__(self, input_size, state_size):
        super().__init__(input_size, state_size)
        self.unused = nn.Parameter(torch.zeros(1))
        self.register_buffer("calls", torch.zeros(()), persistent=False)

    def forward(self, x, h):
        self.calls = self.calls + self.training
        return super().forward(x + torch.randn_like(x) + random.random() + np.random.rand() + 0.01 * self.calls, h)


class Spy(nn.Module):
    seen = []

    def __init__(self, feature_size, action_size, shape=()):
        super().__init__()
        self.sizes, self.shape = (feature_size, action_size), shape

    def forward(self, features, batch):
        self.seen.append((self.sizes, self.training, features, batch))
        return (0 * features.sum() + len(self.seen)).expand(self.shape)


@pytest.mark.parametrize(
    ("plugin", "recipe"),
    [
        (ALL, "small"),
        pytest.param(ALL, "2025", marks=slow),
        pytest.param([*CORE, *AS_USERS_HAVE_IT], "2023", marks=slow),
        pytest.param([f"algo.plugins.core._target_={own('Noisy')}"], "2023", marks=slow),
    ],
)
def test_a_plugin_learns_and_resumes_exactly_whatever_is_evaluated_meanwhile(plugin, recipe, interrupted, monkeypatch):
    monkeypatch.setattr(recording, "CALLS_BEFORE_RECORDING", 2)
    stopped = interrupted(5, *plugin, "eval.every=16", "metric.dream_every=16", recipe=recipe)
    early, run = tiny.last_checkpoint(stopped)["agent"], tiny.resume(stopped)
    tiny.assert_same_run(run, tiny.train(*plugin, recipe=recipe))
    final = tiny.last_checkpoint(run)["agent"]
    names = [name for name in final if ".module." in name and "unused" not in name]
    assert names and not any(torch.equal(final[name], early[name]) for name in names)
    assert sheeprl.evaluate(run, 2)["returns"] == sheeprl.evaluate(run, 2)["returns"]


def test_a_loss_sees_plain_tensors_at_every_update_and_is_logged_by_its_name():
    Spy.seen.clear()
    run = tiny.train(f"algo.plugins.losses.spy._target_={own('Spy')}", *AS_USERS_HAVE_IT, recipe="small")
    sizes, training, features, batch = Spy.seen[-1]
    assert (len(Spy.seen), sizes, training, type(features), features.shape) == (
        10,
        (64, 2),
        True,
        torch.Tensor,
        (5, 3, 64),
    )
    assert features.requires_grad and batch["obs/state"].dtype == torch.float32 and batch["action"].shape == (5, 3, 2)
    assert History(run).scalars("Loss/spy")[1].tolist() == [3, 8]


def test_an_extra_loss_shapes_the_world_model():
    (agent, batch), (plain, _) = tiny.agent_and_batch(*LOSS), tiny.agent_and_batch()
    assert agent.train_on(batch)["Grads/world_model"] != plain.train_on(batch)["Grads/world_model"]


@slow
def test_only_plugins_that_opt_in_are_recorded(monkeypatch):
    recorded = []
    monkeypatch.setattr(GraphedUpdate, "_update_and_capture", lambda graph, *x: recorded.append(1) or graph.update(*x))
    for plugins, expected in ((CORE, True), ([*CORE, *LOSS], False), (GRU_CELL, False)):
        recorded.clear()
        run = tiny.train(*plugins, "algo.capture_graph=True")
        assert bool(recorded) == expected
    assert not isinstance(sheeprl.load(run)._player.acting_step, recording.Recorded)
    assert not isinstance(tiny.agent_and_batch("algo.capture_graph=False")[0].acting_steps[1], recording.Recorded)


def test_an_acting_step_whose_recording_differs_is_not_used(monkeypatch):
    monkeypatch.setattr(recording, "CALLS_BEFORE_RECORDING", 0)
    step = recording.Recorded(lambda inputs: inputs["x"] + step.calls)
    assert [step({"x": torch.zeros(1)}).item() for _ in range(4)] == [1, 2, 3, 4]


def test_acting_leaves_a_batch_norm_alone_and_drops_nothing_out():
    policy = sheeprl.load(tiny.train(*ENCODER), greedy=True)
    observation, before = policy.make_env().reset(seed=0)[0], tiny.weights(policy._player)
    features = [(policy.reset(), policy(observation), policy.features())[2] for _ in range(2)]
    assert np.array_equal(*features) and tiny.same_weights(before, tiny.weights(policy._player))


@slow
@pytest.mark.parametrize("out", ["a.pt2", "a.onnx"])
def test_plugins_are_exported_and_a_loss_is_not_needed_to_act(out, command, monkeypatch):
    run = tiny.train(*ALL, recipe="small")
    monkeypatch.delattr(f"{NETS}.InverseDynamics")
    assert "acts as the greedy policy" in command(f"checkpoint_path={run}", f"out={out}", entry="export").out


@slow
def test_plugins_resume_exactly_on_two_ranks(interrupted, warm_children):
    settings = [*ALL, "fabric.devices=2"]
    tiny.assert_same_run(tiny.resume(interrupted(3, *settings)), tiny.train(*settings))


def test_a_strangers_plugin_needs_trust_and_torchs_own_cell_does_not(monkeypatch, tmp_path):
    runs = [tiny.train(*core, *LOSS, "dry_run=True") for core in (CORE, GRU_CELL)]
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another user"))
    with pytest.raises(ValueError, match=r"MinimalGRU.*trust=True"):
        sheeprl.load(runs[0])
    assert sheeprl.load(runs[1])([0, 0, 0, 0]) in (0, 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (ENCODER[:1], "no key is an image"),
        (["algo.plugins.core._target_=torch.nn.LSTMCell"], "algo.plugins.core"),
        (["algo.plugins.core._target_=operator.add"], "must give a torch.nn.Module"),
        ([*ENCODER[2:], "algo.plugins.image_encoder._target_=torch.nn.Identity"], r"must return \[N, features\]"),
        ([f"algo.plugins.losses.a._target_={own('Spy')}", "algo.plugins.losses.a.shape=[2]"], "must return a scalar"),
        ([f"algo.plugins.losses.reward_loss._target_={own('Spy')}"], "is taken"),
        (["algo.plugins.losses.a.weight=1"], "needs a _target_"),
    ],
)
def test_a_plugin_that_breaks_its_contract_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        tiny.train(*settings)
