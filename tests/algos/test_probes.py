"""Whole runs on envs whose true values are known."""

import shlex
from statistics import fmean

import pytest
import torch

import sheeprl
from sheeprl.algos.dreamer_v3.rssm import State
from tests.support import tiny

pytestmark = pytest.mark.slow

LEARNING = shlex.split(
    "algo.dense_units=32 algo.world_model.recurrent_model.recurrent_state_size=32 "
    "algo.world_model.stochastic_size=4 algo.world_model.reward_model.bins=63 algo.critic.bins=63 "
    "algo.per_rank_batch_size=16 algo.horizon=4 algo.per_rank_sequence_length=6 algo.gamma=0.7 algo.critic.tau=0.3 "
    "algo.loss_scales.observation=10 env.num_envs=4 algo.learning_starts=400 algo.total_steps=1400 "
    "algo.replay_ratio=0.25 metric.log_every=0 algo.capture_graph=True"
)
# A cue is less than one nat, and the actor must keep trying both answers until the model has learned it.
MEMORY = ["algo.world_model.kl_free_nats=0", "algo.actor.ent_coef=0.05", "algo.horizon=3", "algo.total_steps=2400"]
SLOWER = {"2023": [], "2025": ["algo.optimizer.lr=3e-3"]}
RATES = {
    "2023": [
        f"algo.{name}.optimizer.lr={lr}" for name, lr in (("world_model", 1e-2), ("actor", 3e-3), ("critic", 1e-2))
    ],
    "2025": ["algo.optimizer.lr=1e-2", "algo.actor.ent_coef=0.01"],
}


def learn(recipe, env, *overrides, **settings):
    run = tiny.train(*LEARNING, *RATES[recipe], *tiny.own_env(env, **settings), *overrides, recipe=recipe)
    return sheeprl.load(run, greedy=True)


def mean_return(policy):
    env, returns = policy.make_env(), []
    for seed in range(40):
        observation, _ = env.reset(seed=seed)
        policy.reset()
        total, done = 0.0, False
        while not done:
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total, done = total + reward, terminated or truncated
        returns.append(total)
    return fmean(returns)


@torch.no_grad()
def first_value(policy):
    policy.reset()
    policy(policy.make_env().reset(seed=0)[0])
    player = policy._player
    return player.networks.task.value.critic.predict(State(player.memory["h"], player.memory["z"])).item()


@pytest.mark.parametrize(("terminal", "true_value"), [(True, 1 + 0.7), (False, 1 / (1 - 0.7))])
def test_the_value_stops_at_a_terminal_and_goes_on_past_a_time_limit(terminal, true_value, recipe):
    assert first_value(learn(recipe, "Steady", length=2, terminal=terminal)) == pytest.approx(true_value, rel=0.15)


def test_a_delayed_reward_is_credited_to_the_first_action(recipe):
    policy = learn(recipe, "Delayed")
    assert mean_return(policy) == 1
    assert first_value(policy) == pytest.approx(0.7**2, rel=0.2)


def test_a_cue_is_remembered(recipe):
    assert mean_return(learn(recipe, "Cue", *MEMORY, *SLOWER[recipe])) > 0.9


def test_the_control_without_its_cue_fails():
    assert mean_return(learn("2023", "Cue", *MEMORY, shown=False)) < 0.75


def test_a_dict_action_is_learned_in_both_its_parts():
    assert mean_return(learn("2023", "Aim")) > 0.9  # either part alone gets 0.75


def test_a_masked_env_is_learned_without_an_illegal_move(capsys):
    assert mean_return(learn("2023", "HighestLegal")) > 2.7  # of 3; a random legal move gets 1.5
    assert "Illegal" not in capsys.readouterr().err
