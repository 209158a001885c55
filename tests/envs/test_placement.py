"""Under env.sync_env=auto, slow envs move to their own processes, and no result shows where an env ran."""

import os
import threading
import time
from pathlib import Path

import pytest
from gymnasium.envs.classic_control import CartPoleEnv

import sheeprl
from sheeprl.envs import placement
from sheeprl.training import reporter
from tests.support import tiny

pytestmark = pytest.mark.slow
SMALL = ["env.sync_env=auto", "algo.replay_ratio=0.5"]


class Slow(CartPoleEnv):
    """It notes the process of each step. Its pole is longer in each episode, which a fresh copy would not know."""

    exists = False

    def __init__(self, seconds=0.005, alone=False, noisy=False):
        super().__init__()
        if alone and Slow.exists:
            raise RuntimeError("There is one in this process already.")
        self.seconds, self.noisy, Slow.exists = seconds, noisy, True

    def reset(self, **options):
        self.length += 0.01
        return super().reset(**options)

    def step(self, action):
        time.sleep(self.seconds)
        with Path("steps").open("a") as file:
            print(os.getpid(), file=file)
        observation, reward, *rest = super().step(action)
        return observation, reward + self.noisy * time.time(), *rest

    def close(self):
        Slow.exists = False


def train(*overrides, **settings):
    """The run, and whether each env's last step was in this process."""
    made = ["env.id=Slow", f"env.wrapper._target_={__name__}.Slow"]
    run = tiny.train(*made, *(f"env.wrapper.{k}={v}" for k, v in settings.items()), *SMALL, *overrides, recipe="small")
    return run, sorted(int(pid) == os.getpid() for pid in Path("steps").read_text().split()[-2:])


def test_slow_envs_move_and_fast_ones_stay_with_the_same_result(monkeypatch):
    moved, here = train()
    assert here == [False, False]
    monkeypatch.setattr(placement, "_SLOW_SECONDS", 10)
    stayed, here = train()
    assert here == [True, True]
    tiny.assert_same_run(moved, stayed)


def test_a_step_that_is_under_way_at_a_stop_leaves_the_resume_exact(interrupted):
    settings = ["env.sync_env=False", "algo.replay_ratio=1.5"]
    resumed = tiny.resume(interrupted(11, *settings, recipe="small"))
    tiny.assert_same_run(resumed, tiny.train(*settings, "env.sync_env=True", recipe="small"))


def test_an_env_that_allows_one_in_a_process_works_and_is_evaluated():
    run, _ = train("algo.run_test=True", alone=True, seconds=0)
    assert list(run.glob("evaluation/*/results.json"))


def test_an_env_that_a_copy_does_not_repeat_stays_and_the_run_says_what_would_help(monkeypatch, capsys):
    monkeypatch.setattr(reporter, "_SECONDS_BEFORE_ADVICE", 0)
    assert train("algo.total_steps=36", "algo.replay_ratio=0.25", noisy=True, seconds=0.1)[1] == [True, True]
    said = capsys.readouterr().out
    assert said.count("Most of the time goes to the envs. With env.sync_env=False") == 1


def test_an_env_that_cannot_be_sent_stays():
    lock = threading.Lock()
    sheeprl.train(tiny.arguments(*SMALL, recipe="small"), env=lambda: lock and Slow())
    assert set(Path("steps").read_text().split()) == {str(os.getpid())}
