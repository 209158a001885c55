"""Mistakes under which the losses still converge. Those about rows and seeds are in tests/envs/test_pool.py."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Dict

from sheeprl.algos.dreamer_v3.agent import DreamerAgent
from sheeprl.algos.dreamer_v3.critic import ReturnNormalizer, lambda_returns, replay_returns
from sheeprl.config.presets import Presets
from sheeprl.envs.codec import Codec
from sheeprl.envs.stepper import Stepper
from sheeprl.nn.device import Device
from sheeprl.nn.ranks import Ranks
from sheeprl.training.setup.prepare import prepare
from tests.support import tiny


def column(*values):
    return torch.tensor(values).unsqueeze(-1)


def observe(agent, arrays):
    batch, noise = agent.device.send(arrays), agent.update_noise(torch.Generator().manual_seed(0))
    return agent.networks.world_model.observe(batch, noise["posterior"]), batch, noise


def test_a_return_pairs_each_reward_with_the_value_of_the_state_it_came_with():
    returns = lambda_returns(column(1.0, 2.0), column(0.9, 0.9), column(10.0, 20.0), 0.5)
    assert returns.flatten().tolist() == pytest.approx([1 + 0.9 * (5 + 10), 2 + 0.9 * 20])


def test_replayed_returns_bootstrap_at_a_time_limit_but_not_at_a_terminal():
    batch = {"reward": column(0.0, 1.0, 0.0, 2.0, 0.0), "is_first": column(True, False, True, False, True)}
    batch["is_terminal"] = column(False, False, False, True, False)
    returns, counts = replay_returns(batch, column(5.0, 10.0, 7.0, 8.0, 9.0), gamma=0.5, lmbda=0.9)
    assert counts.flatten().tolist() == [True, False, True, False]
    assert returns[counts].tolist() == [1 + 0.5 * 10, 2]


def test_the_state_and_action_are_reset_at_is_first_and_not_a_tick_early(recipe):
    agent, arrays = tiny.agent_and_batch(recipe=recipe)
    arrays["is_first"][:] = False
    arrays["is_first"][3] = True
    other = {key: value.copy() for key, value in arrays.items()}
    other["obs/state"][0] += 5
    other["action"][1:4] = np.roll(other["action"][1:4], 1, -1)
    h, other_h = (observe(agent, rows)[0].states.h.unflatten(0, (-1, 3)) for rows in (arrays, other))
    other["action"][2] = arrays["action"][2]
    other["obs/state"][1:3] = arrays["obs/state"][1:3]
    assert torch.equal(h[3:], other_h[3:])
    assert not torch.allclose(h[2], observe(agent, other)[0].states.h.unflatten(0, (-1, 3))[2])


def test_imagination_from_a_terminal_row_has_no_weight():
    agent, arrays = tiny.agent_and_batch("algo.continue_as_probability=True")
    observed, _, noise = observe(agent, arrays)
    terminal = observed.rows["is_terminal"]
    dream = agent.networks.task.imagine(agent.networks.world_model, observed, noise)
    assert terminal.any() and torch.all(dream.weights[:, terminal] == 0)
    assert torch.all(dream.weights[0, ~terminal] == 1)


@pytest.mark.parametrize("action", tiny.ACTIONS)
def test_the_actor_has_a_gradient_without_the_entropy_bonus(action, recipe):
    agent, batch = tiny.agent_and_batch("algo.actor.ent_coef=0", action=action, recipe=recipe)
    assert agent.train_on(batch)["Grads/actor"] > 1e-4


@pytest.mark.parametrize("recipe", tiny.PRESETS)
def test_acting_reaches_the_same_states_as_learning(recipe):
    both = Dict(rgb=tiny.IMAGE, state=tiny.VECTOR)
    agent, arrays = tiny.agent_and_batch("algo.world_model.discrete_size=16", observation=both, recipe=recipe)
    agent.train_on(arrays)  # which gives the vectors a scale
    arrays["is_first"][0] = True
    observed, batch, noise = observe(agent, arrays)
    memory, seen = agent.networks.initial_memory(3), []
    for t, latent in enumerate(noise["posterior"]):
        row = {key: value[t] for key, value in batch.items()}
        _, memory = agent.networks.act(memory, row, {"latent": latent, "action": torch.zeros(3, 1)})
        seen.append(memory)
    torch.testing.assert_close(torch.cat([memory["h"] for memory in seen]), observed.states.h)
    assert torch.equal(torch.cat([memory["z"] for memory in seen]), observed.states.z.to_dense())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_losses_probabilities_and_returns_stay_float32_under_mixed_precision(dtype, recipe):
    options = {"recipe": recipe, "action": "mixed", "device": Device(tiny.CPU, dtype)}
    agent, arrays = tiny.agent_and_batch("algo.replay_context=0", **options)
    with agent.device.autocast():
        observed, _, noise = observe(agent, arrays)
        dream = agent.networks.task.imagine(agent.networks.world_model, observed, noise)
        prior = agent.networks.world_model.rssm.prior(observed.states.h)
        assert agent.networks.task.value.critic.first(observed.states).dtype == dtype
    values = [
        observed.states.h,
        prior,
        dream.weights,
        *agent.networks.task.lambda_returns(dream, Ranks())[0],
        dream.decisions.output,
        *agent.train_on(arrays).values(),
    ]
    assert {value.dtype for value in values} == {torch.float32}


def test_untrained_reward_and_value_are_exactly_zero(recipe):
    config = tiny.config("algo.critic.bins=255", recipe=recipe)
    codec = Codec.of(tiny.VECTOR, tiny.ACTIONS["discrete"], config)
    agent = DreamerAgent(config.algo, codec, Device(tiny.CPU), Ranks(), seed=0)
    states = observe(agent, tiny.random_batch(codec, config.algo.window, 3))[0].states
    assert not agent.networks.task.value.critic.predict(states).any()
    assert not agent.networks.world_model.reward.predict(states).any()


def test_the_return_scale_follows_the_percentiles_and_has_a_floor():
    moments = ReturnNormalizer(
        tiny.config("algo.actor.moments.decay=0.5", "algo.actor.moments.max=0.5").algo.actor.moments
    )
    moments.update(torch.ones(5))
    assert moments.scale() == 2
    moments.update(torch.arange(101.0))
    assert moments.scale() == pytest.approx(0.5 * 90)


def test_the_slow_critic_follows_at_tau_every_so_many_updates():
    agent, batch = tiny.agent_and_batch("algo.critic.tau=0.25", "algo.critic.per_rank_target_network_update_freq=2")
    slow, critic = agent.networks.task.value.slow_critic.first.h.weight, agent.networks.task.value.critic.first.h.weight
    start = slow.clone()
    agent.train_on(batch)
    assert torch.equal(slow, start)
    agent.train_on(batch)
    torch.testing.assert_close(slow, 0.75 * start + 0.25 * critic)


@pytest.mark.parametrize("learned", [True, False])
def test_the_initial_state_is_learned_only_if_asked(learned):
    agent, batch = tiny.agent_and_batch(f"algo.world_model.learnable_initial_recurrent_state={learned}")
    start = agent.networks.world_model.rssm.start.h.clone()
    agent.train_on(batch)
    assert torch.equal(agent.networks.world_model.rssm.start.h, start) != learned


@pytest.mark.parametrize(("size", "official"), [("1M", 637_381), ("12M", 9_724_165)])
@pytest.mark.slow
def test_the_2025_sizes_have_the_official_parameter_counts(size, official):
    config = prepare(["exp=dreamer_v3_5", f"algo=dreamer_v3_5_{size}", "env=gym"], Presets()).config
    assert (
        DreamerAgent(config.algo, Stepper(config).codec, Device(tiny.CPU), Ranks(), seed=0).parameter_count == official
    )
