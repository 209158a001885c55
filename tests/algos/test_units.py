"""What lets `exp=dreamer_v3_small` learn an env that it was not tuned on."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Dict, Discrete

import sheeprl
from sheeprl.algos.dreamer_v3.agent import DreamerAgent
from sheeprl.algos.dreamer_v3.normalization import RunningMean
from sheeprl.envs.codec import Codec
from sheeprl.nn.device import Device
from sheeprl.nn.ranks import Ranks
from tests.support import tiny

SCALE, SHIFT = np.float32([1e-3, 1, 1e3, 30]), np.float32([2e-3, -5, 7e3, 100])


def small(*overrides, **options):
    return tiny.agent_and_batch(*overrides, recipe="small", **options)


@pytest.mark.parametrize("reward_scale", [0.01, 100])
@pytest.mark.parametrize("action", ["discrete", "continuous"])
def test_updates_and_actions_do_not_depend_on_the_units_of_observations_or_rewards(action, reward_scale):
    (agent, batch), (other, _) = (small(action=action) for _ in range(2))
    converted = batch | {"obs/state": batch["obs/state"] * SCALE + SHIFT, "reward": batch["reward"] * reward_scale}
    for _ in range(3):
        ours, theirs = agent.train_on(batch), other.train_on(converted)
        assert theirs.pop("Params/reward_scale") == pytest.approx(reward_scale * ours.pop("Params/reward_scale"))
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-5)
    actions = [
        a.act(None, {key: x[0] for key, x in rows.items()})[0] for a, rows in ((agent, batch), (other, converted))
    ]
    np.testing.assert_allclose(*actions, atol=1e-3)


def test_constant_rare_and_one_hot_coordinates_and_no_reward_at_all_are_safe():
    agent, batch = small(observation=Dict(state=tiny.VECTOR, tile=Discrete(2)))
    batch["obs/state"][:], batch["obs/tile"][:], batch["reward"][:] = (0, 1e6, 0.1, 0), (1, 0), 0
    batch["obs/state"][2, 0] += np.float64([0, 1e-9, 0, 1e-4])  # rounding noise on a million, and a rare event
    for _ in range(3):
        assert all(value.isfinite() for value in agent.train_on(batch).values())
    unseen = {"obs/state": torch.tensor([5, -1e6, 0.2, 1e30]), "obs/tile": torch.tensor([0.0, 1])}
    *constants, rare, zero, one = agent.networks.world_model.vectors(unseen).tolist()
    assert (constants, zero, one) == ([0, 0, 0], 0, 1) and 3 < rare < 20


def test_a_running_mean_is_plain_at_first_and_then_forgets():
    mean = RunningMean()
    for value in (1.0, 2.0, 6.0):
        mean.update(torch.tensor(value, dtype=torch.float64))
    assert mean.mean == pytest.approx(3)
    mean.count += 1e6
    mean.update(torch.tensor(1003, dtype=torch.float64))
    assert mean.mean == pytest.approx(4)


def test_a_skipped_update_leaves_the_statistics_as_they_were():
    agent, batch = small()
    agent.train_on(batch)
    before = {name: value.clone() for name, value in agent.networks.statistics().items()}
    assert agent.train_on(batch | {"obs/state": batch["obs/state"] * np.nan})["Grads/skipped"]
    assert len(before) == 16
    torch.testing.assert_close(agent.networks.statistics(), before, rtol=0, atol=0)


@pytest.mark.parametrize("carried", [True, False])
def test_dreams_are_in_the_envs_units(carried):
    agent, batch = small(f"algo.carry_vectors={carried}")
    batch["obs/state"] = batch["obs/state"] * np.float32(1e-2) + np.float32(50)
    agent.train_on(batch)
    episode = {key: value[:, :1] for key, value in agent.device.send(batch).items()}
    with torch.no_grad():
        dreamt = agent.networks.dream(episode, 2, torch.Generator().manual_seed(0))["obs/state"]
    assert dreamt.shape == (5, 4) and 0 < (dreamt - 50).abs().max() < 2
    assert torch.allclose(dreamt[:2], episode["obs/state"][:2, 0], rtol=1e-6) == carried


def test_a_loaded_policy_has_the_runs_statistics_and_leaves_them_alone():
    run = tiny.train(recipe="small")
    policy, name = sheeprl.load(run), "world_model.vectors.moments.mean"
    policy([9, 9, 9, 9])
    saved = tiny.last_checkpoint(run)["agent"][name]
    assert saved.all() and torch.equal(policy._player.networks.weights()[name], saved)


def ledge(rng, steps, envs):
    """Each step pays 1, and a push to the left risks the end. The observation is the last push."""
    action = rng.uniform(-1, 1, (steps, envs, 2)).astype(np.float32)
    ends = rng.random((steps, envs)) < (0.5 - action[..., 0] / 2)
    flags = {"is_terminal": ends, "is_first": np.zeros_like(ends), "reward": np.ones(ends.shape, np.float32)}
    return {"obs/state": np.concatenate([action, 0 * action], -1), "action": action} | flags


@pytest.mark.parametrize("through_continues", [True, False])
@pytest.mark.slow
def test_when_only_staying_alive_pays_the_actor_is_pushed_away_from_the_end(through_continues):
    """The value is the same in every state, so without that gradient nothing tells left from right."""
    settings = ["algo.per_rank_batch_size=32", "algo.actor.ent_coef=0", "algo.actor.optimizer.lr=0", "algo.horizon=1"]
    settings += ["algo.imagine_from=null"]
    config = tiny.config(
        *settings, f"algo.continue_gradient={through_continues}", "algo.world_model.optimizer.lr=1e-2", recipe="small"
    )
    agent = DreamerAgent(
        config.algo, Codec.of(tiny.VECTOR, tiny.ACTIONS["continuous"], config), Device(tiny.CPU), Ranks(), 0
    )
    rng, model, task = np.random.default_rng(0), agent.networks.world_model, agent.networks.task
    for _ in range(60):
        agent.train_on(ledge(rng, 5, 32))
    for head in (model.reward, task.value.critic):
        head.rest[-1].weight.data.zero_()
    noise = agent.update_noise(torch.Generator().manual_seed(0))
    observed = model.observe_batch(agent.device.send(ledge(rng, 5, 32)), noise["posterior"], Ranks())
    dream = task.imagine(model, observed, noise)
    loss = task.actor_loss(dream, task.lambda_returns(dream, Ranks()), {})
    rightward, sideways = -torch.autograd.grad(loss, task.actor.rest[-1].bias)[0][:2]
    assert rightward > 3 * sideways.abs() if through_continues else rightward == 0
