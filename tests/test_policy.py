import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import sheeprl
from tests.support import tiny


@pytest.mark.parametrize("greedy", [False, True])
def test_a_users_loop_on_a_lone_checkpoint_gets_the_returns_of_sheeprl_eval(greedy, recipe, command):
    run = tiny.train("env.id=Pendulum-v1", "env.max_episode_steps=15", "env.action_repeat=2", recipe=recipe)
    shutil.copy(run / "checkpoint/ckpt_60_0.ckpt", "alone.ckpt")
    shutil.rmtree("logs")
    command("checkpoint_path=alone.ckpt", "episodes=2", "seed=3", f"greedy={greedy}", entry="evaluate")
    policy, returns = sheeprl.load("alone.ckpt", greedy=greedy), []
    env = policy.make_env()
    for seed in (3, 4):
        observation, _ = env.reset(seed=seed)
        policy.reset(seed=seed)
        returns.append(0.0)
        for _ in range(15):
            observation, reward, *_ = env.step(policy(observation))
            returns[-1] += reward
    assert json.loads(Path("evaluation/version_0/results.json").read_text())["returns"] == returns


def test_a_batched_call_resets_only_the_envs_in_its_mask():
    policy = sheeprl.load(tiny.train("env.id=Pendulum-v1"), greedy=True)
    envs = gym.make_vec("Pendulum-v1", 2, vectorization_mode="sync")
    observations, _ = envs.reset(seed=0)
    first = policy.batch(observations)
    second = policy.batch(observations, reset=[True, False])
    assert envs.action_space.contains(first)
    assert second[0] == first[0] and second[1] != first[1]
    with pytest.raises(ValueError, match=r"policy\.reset"):
        policy(observations[0])
    policy.reset()
    np.testing.assert_allclose(policy(observations[1]), first[1], atol=1e-5)


def test_a_wrong_observation_is_blamed_on_the_call_and_not_on_the_env():
    policy = sheeprl.load(tiny.train("algo.total_steps=4"))
    for wrong in (policy.make_env().reset(), np.zeros((3, 4))):
        with pytest.raises(ValueError, match=r"does not fit the policy: 'state' .* policy\.batch"):
            policy(wrong)


def test_train_works_off_the_main_thread_as_in_a_notebook_or_a_server():
    with ThreadPoolExecutor() as pool:
        assert tiny.last_checkpoint(pool.submit(tiny.train).result())["updates"] == 10


@pytest.mark.slow
def test_load_needs_neither_hydra_nor_fabric():
    code = f"import sheeprl, sys; sheeprl.load({str(tiny.train())!r})([0, 0, 0, 0]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "torch" in modules and not {"hydra", "lightning"} & set(modules)
