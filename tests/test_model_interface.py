"""Looking into a trained model, and carrying parts of it to another run."""

import copy
import runpy
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, MultiBinary
from gymnasium.vector.utils import batch_space

import sheeprl
from sheeprl.envs.codec import Codec
from sheeprl.policy import Policy
from sheeprl.policy.loading import Loaded
from tests.support import tiny
from tests.support.envs import SPACES

PENDULUM = Box(-8, 8, (3,)), Box(-2, 2, (1,))


def policy_of(spaces, *overrides, recipe="2023", greedy=False):
    policy = Policy(
        Loaded(
            None, tiny.config(*overrides, recipe=recipe), tiny.player_of(spaces, *overrides, recipe=recipe), None, 0
        ),
        greedy,
    )
    policy.reset(seed=0)
    return policy


@pytest.mark.parametrize("kind", SPACES)
def test_observations_and_actions_come_back_in_the_envs_own_form(kind):
    observations, actions = copy.deepcopy(SPACES[kind])
    observations.seed(0), actions.seed(0)
    codec = Codec.of(observations, actions, tiny.config("env.screen_size=64"))
    observation, action = (
        observations.sample(),
        codec.actions.decode(codec.actions.random(np.random.default_rng(0), None)),
    )
    back = codec.decode(codec.encode(observation))
    observation = {key: observation[key] for key in back} if kind == "images" else observation
    np.testing.assert_equal(back, np.float32(observation) if kind == "boxes" else observation)
    np.testing.assert_equal(codec.actions.decode(codec.actions.encode(action)), action)

    policy = policy_of((observations, actions), recipe="small")
    policy(observations.sample())
    future = policy.imagine(horizon=2)
    assert all(map(actions.contains, future.actions)) and len(future.observations) == 2
    assert codec.encode(future.observations[1]).keys() == codec.encode(observation).keys()


def test_imagining_leaves_the_policy_and_its_stream_as_they_were(recipe):
    policy, twin = policy_of(PENDULUM, recipe=recipe), policy_of(PENDULUM, recipe=recipe)
    assert policy([1, 0, 2]) == twin([1, 0, 2])
    first, again, other = policy.imagine(horizon=4), policy.imagine(horizon=4), policy.imagine(horizon=4, seed=1)
    np.testing.assert_equal(first, again)
    assert not np.allclose(first.actions, other.actions) and first.observations.shape == (4, 3)
    assert (
        first.rewards.shape == first.values.shape == (4,) and (first.continues > 0).all() and first.continues.max() <= 1
    )
    assert policy([0, 1, 3]) == twin([0, 1, 3]) and np.array_equal(policy.features(), twin.features())


def test_given_actions_drive_the_model_as_previous_actions_drive_the_policy():
    policy = policy_of(PENDULUM, greedy=True)
    own = policy([1, 0, 2])
    future = policy.imagine(horizon=3)
    np.testing.assert_allclose(future.actions[0], own)
    np.testing.assert_allclose(policy.imagine(list(future.actions)).values, future.values, rtol=1e-4)
    assert policy.imagine([[-2]]).rewards != policy.imagine([[2]]).rewards
    states = []
    for sent in (None, own, -own):
        twin = copy.deepcopy(policy)
        twin([0, 1, 3], previous_action=sent)
        states.append(twin.features())
    assert np.allclose(states[0], states[1], atol=1e-6) and not np.allclose(states[0], states[2], atol=1e-3)
    assert states[0].dtype == np.float32 and states[0][16:].reshape(3, 4).sum(1).tolist() == [1, 1, 1]


def test_values_rewards_and_observations_are_in_the_envs_units():
    def trained(scale):
        def make():
            env = gym.wrappers.TransformReward(gym.make("Pendulum-v1"), lambda reward: scale * reward)
            return gym.wrappers.TransformObservation(env, lambda x: scale * x, Box(-np.inf, np.inf, (3,)))

        policy = sheeprl.load(
            sheeprl.train(tiny.arguments("algo.total_steps=32", recipe="small"), env=make), greedy=True
        )
        policy(scale * np.float32([1, 0, 2]))
        future = policy.imagine(horizon=2)
        return np.hstack([policy.value(), future.rewards, future.values, future.observations.ravel()])

    plain = trained(1)
    assert plain.all()
    np.testing.assert_allclose(trained(1024), 1024 * plain, rtol=1e-3)


def test_imagined_actions_start_from_the_real_mask_and_a_batch_has_a_row_per_env():
    spaces = Dict(action_mask=MultiBinary(3)), tiny.ACTIONS["discrete"]
    policy = policy_of(spaces)
    policy({"action_mask": [0, 1, 0]})
    assert {policy.imagine(horizon=1, seed=seed).actions[0] for seed in range(9)} == {1}
    policy.reset()
    policy.batch(batch_space(spaces[0], 5).sample(), previous_action=[0, 1, 2, 0, 1])
    assert policy.features().shape == (5, 28) and policy.value().shape == (5,)


def test_a_mistake_is_named():
    policy = policy_of((tiny.VECTOR, tiny.ACTIONS["discrete"]))
    for call in (policy.features, policy.value, policy.imagine):
        with pytest.raises(ValueError, match=r"Call policy\(observation\) first"):
            call()
    policy([0, 0, 0, 0])
    for actions, message in ([3], "3 is not an action"), ([[0, 1]], "is not an action"), ([], "one or more"):
        with pytest.raises(ValueError, match=message):
            policy.imagine(actions)


@pytest.mark.slow
def test_the_example_plots_a_prediction(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", str(tiny.train("env.id=Pendulum-v1", "algo.total_steps=24"))])
    runpy.run_path(str(tiny.ROOT / "examples/predict.py"))
    assert "RMS error" in capsys.readouterr().out and Path("prediction.png").exists()


def test_only_the_named_parts_are_taken_over_and_one_that_does_not_fit_is_named(command):
    source = tiny.train("algo.total_steps=30")
    new = [
        "env.id=MountainCar-v0",
        "algo.total_steps=2",
        "seed=1",
        f"checkpoint.init_from={source}",
        "root_dir=.",
        "run_name=a",
    ]
    for parts, message in ("[world_model]", "this agent's world_model.encoder"), ("[critc]", "Did you mean critic?"):
        ended = command(*tiny.arguments(*new, f"checkpoint.init_parts={parts}"))
        assert ended.code == 2 and message in ended.err
    ended = command(*tiny.arguments(*new, "checkpoint.init_parts=[critic,world_model.reward]"))
    assert (
        "afresh: actor, world_model.continues, world_model.decoder, world_model.encoder, world_model.rssm," in ended.out
    )
    saved = tiny.last_checkpoint(tiny.resume("logs/runs/a", "algo.total_steps=4"))
    old = tiny.last_checkpoint(source)["agent"]
    same = {
        name.rpartition(".first")[0]
        for name, x in saved["agent"].items()
        if "first.h" in name and torch.equal(x, old[name])
    }
    assert same == {"critic", "slow_critic", "world_model.reward"} and saved["schedule"]["random_prefill"]
    assert "needs a run to take them from" in command(*tiny.arguments("checkpoint.init_parts=[actor]")).err
