"""The update as one graph: recorded on the CPU, and with stand-ins for a CUDA capture that goes wrong."""

import copy
import weakref
from functools import partial
from unittest.mock import MagicMock

import pytest
import torch
from gymnasium.spaces import Dict

import sheeprl
from sheeprl.nn.device import Device
from sheeprl.nn.shortcuts import recording, switch
from sheeprl.nn.shortcuts.recording import record
from sheeprl.training import graphs
from sheeprl.training.graphs import GraphedUpdate
from tests.support import tiny


def rerun(update):
    """Like a capture, it disturbs the state."""
    update()
    return update


def invalidated(update):
    update()
    try:
        raise RuntimeError("operation not permitted when stream is capturing")
    finally:
        raise RuntimeError("capture_end failed")


def graphed_and_plain(capture, tolerance, *overrides, **options):
    (plain, batch), (graphed, _) = (tiny.agent_and_batch(*overrides, **options) for _ in range(2))
    graphed.update_step = GraphedUpdate(
        graphed.update, graphed.changing_tensors(), partial(capture, graphed), tolerance
    )
    return graphed, plain, batch


def assert_same_updates(graphed, plain, batch, updates=4):
    batches = [batch | {"reward": batch["reward"] * (-1) ** number} for number in range(updates)]
    ours, theirs = ([agent.train_on(b) for b in batches] for agent in (graphed, plain))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)
    assert tiny.same_weights(tiny.weights(graphed), tiny.weights(plain))


def with_a_stale_input(agent, update):
    fixed = agent.update_step.inputs[0]["reward"]
    captured = fixed.clone()
    return lambda: (fixed.copy_(captured), update())[1]


def moving_no_weight(agent, update):
    def replay():
        weights, outputs = tiny.weights(agent)["agent"], update()
        agent.networks.load_weights(weights)
        return outputs

    return replay


def with_nan_for_the_smallest_weight(agent, update):
    def replay():
        outputs = update()
        weight = min((x.detach() for x in agent.networks.parameters()), key=lambda x: x.abs().min().item())
        weight.masked_fill_(weight.abs() == weight.abs().min(), torch.nan)
        return outputs

    return replay


@pytest.mark.parametrize(
    ("capture", "warning"),
    [
        (lambda _, update: rerun(update), ""),
        (lambda _, update: invalidated(update), "not permitted"),
        (with_a_stale_input, "differs"),
        (moving_no_weight, "differs"),
        (with_nan_for_the_smallest_weight, "differs"),
    ],
    ids=["sound", "invalidated", "stale input", "moves no weight", "NaN"],
)
def test_a_graph_is_checked_before_use_and_that_leaves_no_trace(capture, warning, recipe, caplog):
    assert_same_updates(*graphed_and_plain(capture, graphs._TOLERANCE, recipe=recipe))
    assert warning in caplog.text and bool(caplog.text) == bool(warning)


@pytest.mark.parametrize("rewarded_from", [2, 1, 0])
def test_a_graph_is_kept_whenever_the_first_reward_comes(rewarded_from, caplog):
    """Until then the bound on rewards is infinite."""
    graphed, plain, batch = graphed_and_plain(lambda _, update: rerun(update), 0, recipe="small")
    for number in range(3):
        assert_same_updates(graphed, plain, batch | {"reward": batch["reward"] * (number >= rewarded_from)}, updates=1)
    assert not caplog.text


def test_a_failed_captures_tensors_are_freed_before_the_update_that_takes_its_place():
    def runs_out(agent, update):
        held = torch.ones(3)
        tensors.append(weakref.ref(held))
        agent.update_step.update = lambda *inputs: (alive.append(tensors[0]() is not None), agent.update(*inputs))[1]
        raise torch.OutOfMemoryError("CUDA out of memory")

    tensors, alive = [], []
    assert_same_updates(*graphed_and_plain(runs_out, 0), updates=2)
    assert alive == [False]


def test_garbage_of_the_warm_up_is_gone_when_a_capture_begins(monkeypatch):
    """Compiling leaves such cycles, and freeing one during the capture would invalidate it."""

    def update():
        cycle = torch.ones(1)
        cycle.itself = cycle
        made.append(weakref.ref(cycle))
        return {}

    made, alive, cuda = [], [], MagicMock()
    cuda.graph.return_value.__enter__.side_effect = lambda: alive.append([own() is not None for own in made])
    monkeypatch.setattr(torch, "cuda", cuda)
    graphs.capture_on_cuda(update)
    assert alive == [[False] * 3]


def test_the_check_waits_for_an_update_that_is_not_skipped(caplog):
    """Under float16 the first ones overflow, and a graph that does nothing would agree with them."""
    graphed, plain, batch = graphed_and_plain(moving_no_weight, 0.05, device=Device(tiny.CPU, torch.float16))
    for agent in (graphed, plain):
        agent.optimizers.steps["world_model"].loss_scale.fill_(2.0**22)
    assert_same_updates(graphed, plain, batch, updates=3)
    assert not caplog.text
    assert_same_updates(graphed, plain, batch, updates=14)
    assert "differs" in caplog.text


@pytest.mark.parametrize(
    ("observation", "action", "dtype", "overrides"),
    [
        (Dict(rgb=tiny.IMAGE, state=tiny.VECTOR), "continuous", torch.float32, ["algo.world_model.discrete_size=16"]),
        pytest.param(tiny.MASKED, "mixed", torch.bfloat16, [], marks=pytest.mark.slow),
    ],
)
def test_a_recorded_update_gives_the_same_bits_without_running_the_model(
    observation, action, dtype, overrides, recipe, monkeypatch, caplog
):
    options = {"recipe": recipe, "observation": observation, "action": action, "device": Device(tiny.CPU, dtype)}
    graphed, plain, batch = graphed_and_plain(lambda _, update: record(update), 0, *overrides, **options)
    assert_same_updates(graphed, plain, batch, updates=2)
    monkeypatch.setattr(graphed.networks.world_model, "observe_batch", None)
    assert_same_updates(graphed, plain, batch, updates=2)
    assert not caplog.text


@pytest.mark.parametrize("with_helper", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_recorded_update_follows_the_falling_learning_rate(with_helper, recipe, caplog):
    agents = graphed_and_plain(
        lambda _, update: record(update, with_helper), 0, "algo.world_model.lr_half_life=2", recipe=recipe
    )
    assert_same_updates(*agents)
    assert not caplog.text


def test_a_function_that_reads_a_value_is_not_recorded():
    with pytest.raises(RuntimeError, match="reads a value"):
        record(lambda: torch.ones(int(torch.ones(()))))


def test_a_constant_is_made_afresh_by_each_replay_if_something_writes_to_it():
    def function():
        whole, part = torch.zeros_like(x).add_(x), x.new_full((2,), 5)
        part[1:].add_(x[1:])
        return whole + part + x.new_full((2,), 10) * x

    x = torch.ones(2)
    replay = record(function)
    x += 1
    assert [replay().tolist() for _ in range(2)] == [[27, 29]] * 2


def test_a_buffer_is_not_used_again_while_a_view_or_a_change_of_it_lives_and_results_are_the_callers_own():
    def function():
        view, changed = (x * 2)[1:], (x * 3).tanh()
        later = x * 5 + x * 7
        return torch.cat([view, changed, later])

    x = torch.zeros(2)
    replay, results = record(function), []
    for _ in range(2):
        x += torch.tensor([0.1, 0.2])
        results.append((replay(), function()))
    assert all(torch.equal(*pair) for pair in results)


def test_a_run_with_a_graph_resumes_to_the_run_without_one(interrupted, monkeypatch):
    plain, recorded = tiny.train(), []
    monkeypatch.setattr(recording, "CALLS_BEFORE_RECORDING", 1)
    monkeypatch.setattr(graphs, "record", lambda update, **how: recorded.append(update) or record(update, **how))
    tiny.assert_same_run(tiny.resume(interrupted(4, "algo.capture_graph=True")), plain)
    assert len(recorded) == 2


def test_recorded_acting_equals_plain_acting_also_in_a_copy_of_the_policy(monkeypatch):
    monkeypatch.setattr(recording, "CALLS_BEFORE_RECORDING", 1)
    policy = sheeprl.load(tiny.train("env.id=Pendulum-v1", "algo.total_steps=24"))

    def actions(policy):
        policy.reset(seed=0)
        return [policy([0.1 * step, 1, -step]).item() for step in range(4)]

    with switch.turned_off():
        plain = actions(policy)
    assert len(set(plain)) == 4 and actions(policy) == actions(copy.deepcopy(policy)) == plain
