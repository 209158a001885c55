"""Crafter's score."""

import math

import pytest

import sheeprl
from tests.support import tiny
from tests.support.envs import Counter


class Achiever(Counter):
    """It always eats, never mines, and sleeps in its first episode only."""

    episodes = 0

    def reset(self, **options):
        self.episodes += 1
        return super().reset(**options)

    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"achievements": {"eat": 3, "mine": False, "sleep": self.episodes == 1}}


def test_the_score_is_of_the_success_rates_over_all_episodes_also_after_a_resume():
    logged, keys = {}, "env.info_keys=[achievements/eat,achievements/mine,achievements/sleep]"
    run = sheeprl.train(tiny.arguments(keys, "algo.total_steps=16", "checkpoint.restore_envs=False"), env=Achiever)
    resume = [f"checkpoint.resume_from={run}", "algo.total_steps=24"]
    sheeprl.train(resume, env=Achiever, callback=lambda _, metrics: logged.update(metrics))
    slept = [episode["achievements/sleep"] for episode in tiny.episodes(run)]
    assert slept == [1, 1, 0, 0, 1, 1]
    assert logged["Game/score"] == pytest.approx(math.cbrt(101 * 1 * (1 + 400 / 6)) - 1)
