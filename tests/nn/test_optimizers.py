import numpy as np
import pytest
import torch
from torch import nn

from sheeprl.nn import descent
from sheeprl.nn.descent import Descent
from sheeprl.nn.laprop import LaProp
from sheeprl.nn.platform import Platform
from tests.support import tiny


def test_laprop_clips_by_the_parameters_norm_then_scales_then_applies_momentum():
    rng = np.random.default_rng(0)
    expected = [rng.normal(size=(2, 3)), np.zeros(2)]
    parameters = [nn.Parameter(torch.tensor(x, dtype=torch.float32)) for x in expected]
    optimizer = LaProp(parameters, lr=0.1, betas=(0.9, 0.999), eps=1e-20, agc=0.3, warmup=2)
    momentum, square = [0, 0], [0, 0]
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


def plain_descent(dtype=torch.float32, max_norm=None):
    layer = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(layer.weight)
    return layer.weight, Descent(
        {"layer": layer}, lambda p: torch.optim.SGD(p, lr=1), max_norm, Platform(tiny.CPU, dtype)
    )


def test_the_gradient_is_clipped_and_its_norm_reported_unclipped():
    weight, steps = plain_descent(max_norm=2)
    _, norms = steps.minimize(10 * weight.sum())
    assert (norms["layer"], weight.item()) == (10, pytest.approx(-2))


def test_an_overflow_halves_only_its_own_loss_scale_which_is_saved_and_grows_back(monkeypatch):
    monkeypatch.setattr(descent, "_STEPS_BEFORE_SCALE_GROWS", 2)
    (weight, steps), (other_weight, other_steps) = plain_descent(torch.float16), plain_descent(torch.float16)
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
    assert agent.update(batch)["Grads/skipped"] == 0
    state = [*agent.networks.parameters(), agent.return_range.bounds]
    state += [tensor for steps in agent.steps.descents.values() for tensor in steps.tensors()]
    before = [tensor.clone() for tensor in state]
    for key in ("reward", "obs/state"):
        assert agent.update(batch | {key: batch[key] * np.nan})["Grads/skipped"] == 1
    assert all(map(torch.equal, before, state))
    assert agent.update(batch)["Grads/skipped"] == 0
