import copy

import numpy as np
import pytest
import torch
from torch import nn

from sheeprl.nn import optim as optimizer_step
from sheeprl.nn.device import Device
from sheeprl.nn.laprop import LaProp
from sheeprl.nn.optim import OptimizerStep
from sheeprl.nn.ranks import Ranks
from sheeprl.nn.shortcuts import slices
from tests.support import tiny


@pytest.mark.parametrize("cached", [1, 8, 100])
def test_laprop_clips_by_the_parameters_norm_then_scales_then_applies_momentum(cached, monkeypatch):
    monkeypatch.setattr(slices, "CACHED_FLOATS", cached)
    rng = np.random.default_rng(0)
    expected = [rng.normal(size=(2, 3)), np.zeros(2), rng.normal(size=4)]
    parameters = [nn.Parameter(torch.tensor(x, dtype=torch.float32)) for x in expected]
    optimizer = LaProp(parameters, lr=0.1, betas=(0.9, 0.999), eps=1e-20, agc=0.3, warmup=2)
    momentum, square = [0, 0, 0], [0, 0, 0]
    for t in range(1, 6):
        for i, parameter in enumerate(parameters):
            grad = rng.normal(size=parameter.shape) * 10.0 ** rng.integers(-2, 2)
            parameter.grad = torch.tensor(grad, dtype=torch.float32)
            grad *= min(1, 0.3 * max(np.linalg.norm(expected[i]), 1e-3) / np.linalg.norm(grad))
            square[i] = 0.999 * square[i] + 0.001 * grad**2
            momentum[i] = 0.9 * momentum[i] + 0.1 * grad / np.sqrt(square[i] / (1 - 0.999**t))
            expected[i] = expected[i] - 0.1 * min((t - 1) / 2, 1) * momentum[i] / (1 - 0.9**t)
        optimizer.step()
    for parameter, values in zip(parameters, expected, strict=True):
        np.testing.assert_allclose(parameter.detach(), values, rtol=1e-3, atol=1e-5)


def plain_step(dtype=torch.float32, max_norm=None):
    layer = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(layer.weight)
    return layer.weight, OptimizerStep(
        {"layer": {"weight": layer.weight}},
        lambda p: torch.optim.SGD(p, lr=1),
        max_norm,
        Device(tiny.CPU, dtype),
        Ranks(),
    )


def test_the_gradient_is_clipped_and_its_norm_reported_unclipped():
    weight, steps = plain_step(max_norm=2)
    _, norms = steps.minimize(10 * weight.sum())
    assert (norms["layer"], weight.item()) == (10, pytest.approx(-2))


def test_an_overflow_halves_only_its_own_loss_scale_which_is_saved_and_grows_back(monkeypatch):
    monkeypatch.setattr(optimizer_step, "_STEPS_BEFORE_SCALE_GROWS", 2)
    (weight, steps), (other_weight, other_steps) = plain_step(torch.float16), plain_step(torch.float16)
    assert not steps.minimize(1e36 * weight.sum())[0]
    assert other_steps.minimize(3 * other_weight.sum())[0]
    assert (weight.item(), other_weight.item(), steps.loss_scale, other_steps.loss_scale) == (0, -3, 2**15, 2**16)
    other_steps.load_state_dict(steps.state_dict())
    for scale in (2**15, 2**16):
        other_steps.minimize(other_weight.sum())
        assert other_steps.loss_scale == scale
    assert other_weight.item() == -5


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        ("2023", []),
        ("2023", ["optim@algo.actor.optimizer=adamw", "algo.critic.optimizer._target_=torch.optim.RAdam"]),
        ("2025", []),
    ],
)
def test_a_gradient_that_is_not_finite_changes_no_weight_moment_or_percentile(recipe, overrides):
    agent, batch = tiny.agent_and_batch("algo.critic.tau=0", *overrides, recipe=recipe)
    assert agent.train_on(batch)["Grads/skipped"] == 0
    state = [*agent.networks.parameters(), *agent.networks.statistics().values()]
    state += [tensor for steps in agent.optimizers.steps.values() for tensor in steps.tensors()]
    before = [tensor.clone() for tensor in state]
    for key in ("reward", "obs/state"):
        assert agent.train_on(batch | {key: batch[key] * np.nan})["Grads/skipped"] == 1
    assert all(map(torch.equal, before, state))
    assert agent.train_on(batch)["Grads/skipped"] == 0


@pytest.mark.parametrize(
    ("recipe", "overrides", "key", "half_lives"),
    [
        ("2023", [], "algo.world_model.optimizer.lr", {"world_model": 1}),
        ("2023", ["optim@algo.world_model.optimizer=sgd"], "algo.world_model.optimizer.lr", {"world_model": 1}),
        ("2023", [], "algo.actor.optimizer.lr", {"actor": 1}),
        ("2023", ["exploration=p2e"], "algo.actor.optimizer.lr", {"actor": 1}),
        ("2025", [], "algo.optimizer.lr", {"world_model": 1}),
        ("2025", [], "algo.optimizer.lr", {"world_model": 9, "actor": 1}),
    ],
)
def test_a_rate_halves_down_to_an_eighth(recipe, overrides, key, half_lives):
    halving = (f"algo.{part}.lr_half_life={updates}" for part, updates in half_lives.items())
    falling, batch = tiny.agent_and_batch(*overrides, f"{key}=0.08", *halving, recipe=recipe)
    for rate in (0.04, 0.02, 0.01, 0.01):
        constant, _ = tiny.agent_and_batch(*overrides, f"{key}={rate}", recipe=recipe)
        constant.load_state_dict(copy.deepcopy(falling.state_dict()))
        for agent in (falling, constant):
            agent.train_on(batch)
        torch.testing.assert_close(falling.networks.weights(), constant.networks.weights(), rtol=1e-4, atol=1e-5)


OPTIMIZERS = [name for name, kind in vars(torch.optim).items() if isinstance(kind, type) and name != "Optimizer"]


@pytest.mark.parametrize("first_is_skipped", [False, True])
@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.slow
def test_every_optimizer_of_torch_is_refused_by_name_or_repeats_itself_also_across_a_resume(name, first_is_skipped):
    settings = {"lr": 0.01} | ({"momentum": 0.9} if name in ("SGD", "RMSprop") else {})
    overrides = ["~algo.critic.optimizer", f"algo.critic.optimizer._target_=torch.optim.{name}"]
    overrides += [f"algo.critic.optimizer.{key}={value}" for key, value in settings.items()]
    if name in ("LBFGS", "SparseAdam", "Muon"):
        with pytest.raises(ValueError, match=r"algo\.critic\.optimizer"):
            tiny.agent_and_batch(*overrides)
        return
    torch.use_deterministic_algorithms(True)  # fills new memory with NaN
    try:
        (agent, batch), (resumed, _) = (tiny.agent_and_batch(*overrides) for _ in range(2))
        if first_is_skipped:
            assert agent.train_on(batch | {"reward": batch["reward"] * np.nan})["Grads/skipped"] == 1
        agent.train_on(batch)
        resumed.load_state_dict(copy.deepcopy(agent.state_dict()))
        assert [each.train_on(batch)["Grads/skipped"] for each in (agent, resumed)] == [0, 0]
    finally:
        torch.use_deterministic_algorithms(False)
    assert tiny.same_weights(tiny.weights(agent), tiny.weights(resumed))
