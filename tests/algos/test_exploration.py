"""Mistakes under which an explorer still seems to learn. Its losses are checked in test_oracle.py."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from sheeprl.algos.dreamer_v3.agent import DreamerAgent
from sheeprl.envs.codec import Codec
from sheeprl.nn.device import Device
from sheeprl.nn.ranks import Ranks
from tests.support import tiny

pytestmark = pytest.mark.parametrize("recipe", ["2023 exploring", "small exploring"])


def observe(agent, arrays):
    agent.train_on(arrays)  # which gives vectors and disagreement a scale
    batch, noise = agent.device.send(arrays), agent.update_noise(torch.Generator().manual_seed(0))
    return agent.networks.world_model.observe(batch, noise["posterior"]), noise


def test_a_continuous_explorer_has_a_gradient_from_the_bonus_itself(recipe):
    """With flat values and no entropy bonus, nothing else could give it one."""
    alone = ["algo.actor.ent_coef=0", "algo.critics_exploration.extrinsic.weight=0", "algo.continue_gradient=False"]
    agent, arrays = tiny.agent_and_batch(*alone, "algo.horizon=1", recipe=recipe, action="continuous")
    agent.networks.exploration.value_intrinsic.critic.rest[-1].weight.data.zero_()
    assert agent.train_on(arrays)["Grads/actor_exploration"] > 1e-5


def test_the_ensemble_does_not_learn_from_a_pair_of_rows_that_spans_a_reset(recipe):
    agent, arrays = tiny.agent_and_batch(recipe=recipe)
    observed, _ = observe(agent, arrays)
    is_first = observed.batch["is_first"]

    def loss(changed):
        batch = observed.batch | {"action": observed.batch["action"] + 5 * changed.unsqueeze(-1)}
        return agent.networks.ensemble.loss(observed._replace(batch=batch), Ranks(), {})

    assert is_first[1:].any() and loss(is_first) == loss(torch.zeros_like(is_first)) != loss(~is_first)


def test_a_step_is_paid_for_the_novelty_of_its_own_action(recipe):
    agent, arrays = tiny.agent_and_batch(recipe=recipe, action="continuous")
    (observed, noise), explorer = observe(agent, arrays), agent.networks.exploration

    def rewards(changed_step):
        action_noise = noise["action_exploration"].clone()
        action_noise[changed_step] *= -1
        return (
            explorer.imagine(agent.networks.world_model, observed, noise | {"action_exploration": action_noise})
            .predictions[0]
            .rewards
        )

    same = (rewards(1) == rewards([])).all(-1)
    assert same.tolist() == [True, False, False]


def test_the_task_heads_shape_the_state_unless_they_are_detached(recipe):
    def encoder_after(detached, shift):
        settings = [f"algo.detach_task_heads={detached}", "algo.world_model.clip_gradients=null"]
        agent, arrays = tiny.agent_and_batch(*settings, "algo.world_model.optimizer.eps=1", recipe=recipe)
        agent.train_on(
            arrays | {"reward": arrays["reward"] + shift, "is_terminal": arrays["is_terminal"] ^ bool(shift)}
        )
        return agent.networks.world_model.rssm.posterior_from_embedding.weight

    assert torch.equal(encoder_after(True, 0), encoder_after(True, 3))
    assert not torch.equal(encoder_after(False, 0), encoder_after(False, 3))


@pytest.mark.parametrize(
    ("actor_type", "expected"),
    [("task", "TTTT TTTT"), ("exploration", "EEEE EEEE"), ("both", "EETT TTTE")],
)
def test_the_chosen_actor_collects_and_the_tasks_always_plays(actor_type, expected, recipe):
    agent, arrays = tiny.agent_and_batch(f"algo.player.actor_type={actor_type}", "algo.actor.unimix=0", recipe=recipe)
    for actor, choice in ((agent.networks.task.actor, 0), (agent.networks.exploration.actor, 1)):
        actor.rest[-1].bias.data[choice] = 1e3
    memory, chosen = None, []
    for is_first in ([1, 1], [0, 0], [1, 0], [0, 1]):
        row = {key: value[0, :2] for key, value in arrays.items()} | {"is_first": np.array(is_first, bool)}
        action, memory = agent.act(memory, row)
        chosen.append(["TE"[index] for index in action.argmax(-1)])
    assert " ".join(map("".join, zip(*chosen, strict=True))) == expected
    played, _ = agent.networks.act(agent.networks.initial_memory(2), agent.device.send(row), None)
    assert played.argmax(-1).tolist() == [0, 0]


@pytest.mark.parametrize(("units", "numbers"), [(8, 1), (64, 40)])
def test_a_relative_bonus_is_about_one_on_replayed_steps_whatever_the_sizes(units, numbers, recipe):
    config = tiny.config(f"algo.ensembles.dense_units={units}", "algo.ensembles.relative=True", recipe=recipe)
    codec = Codec.of(Box(-1, 1, (numbers,)), tiny.ACTIONS["discrete"], config)
    agent = DreamerAgent(config.algo, codec, Device(tiny.CPU), Ranks(), seed=0)
    observed, _ = observe(agent, tiny.random_batch(codec, 5, 3))
    states = [observed.states.rows(slice(t, t + 3)) for t in range(0, 15, 3)]
    bonus = agent.networks.ensemble.disagreement(states, observed.batch["action"][1:].unbind())
    assert bonus.mean().item() == pytest.approx(1, abs=0.2)
