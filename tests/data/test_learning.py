"""Runs that learn from recorded data, beside their own play or without any."""

import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import sheeprl
from sheeprl.config.schema import DataConfig
from sheeprl.errors import UserError
from sheeprl.replay.sampler import RecordedRows
from sheeprl.reporting.history import History
from tests.support import tiny
from tests.support.episodes import random_episodes, save

PENDULUM = ["env.id=Pendulum-v1", "env.max_episode_steps=5"]
OFFLINE = ["algo.total_steps=8", "eval.every=4", "metric.log_every=4"]


@pytest.fixture
def data():
    """Its rewards are 7, which Pendulum's never are."""
    return save([episode | {"rewards": np.full(8, 7)} for episode in random_episodes("Pendulum-v1")])


def test_demonstrations_fill_their_share_of_every_batch_and_are_never_evicted(data, before_update):
    batches, before = [], tiny.contents(Path(data))
    before_update(lambda _, batch: batches.append(batch["reward"]))
    sources = f"data.source=[{data}, {data}/episode_0.npz]"
    tiny.train(*PENDULUM, sources, "data.share=0.5", "algo.per_rank_batch_size=6", "buffer.size=12")
    assert [(rewards == 7).any(0).tolist() for rewards in batches] == [[True] * 3 + [False] * 3] * 10
    assert tiny.contents(Path(data)) == before


@pytest.mark.parametrize(("share", "windows"), [(0, 0), (0.001, 1), (0.25, 4), (0.999, 15), (1, 16)])
def test_a_share_between_none_and_all_leaves_each_side_a_window(share, windows):
    assert DataConfig(source="a", share=share).windows_of(16) == windows


def test_a_window_goes_on_from_the_last_row_to_the_first():
    rows = RecordedRows(Path(), {"is_first": ("bool", ()), "reward": ("float32", ())})
    rows.extend({"is_first": np.array([True, False, False]), "reward": np.arange(3)})
    assert rows.read(np.array([2, 0]), 5)["reward"].T.tolist() == [[2, 0, 1, 2, 0], [0, 1, 2, 0, 1]]
    assert not list(Path().iterdir())


def test_an_offline_run_is_clocked_in_updates_and_its_env_only_evaluates(data, before_update, command):
    rewards = set()
    before_update(lambda _, batch: rewards.update(batch["reward"].flat))
    run = tiny.train(*PENDULUM, *OFFLINE, recipe="offline")
    saved = tiny.last_checkpoint(run)
    assert rewards == {0, 7} and (saved["policy_step"], saved["updates"]) == (8, 8)
    assert History(run).returns()[0].tolist() == [4, 8] and (run / "checkpoint/best.ckpt").exists()
    assert command(run, entry="plot").code == 0


def test_without_an_env_it_trains_loads_and_plays_in_an_env_that_is_named_later(data, command):
    ended = command(*tiny.arguments(*OFFLINE, "algo.run_test=True", "root_dir=.", "run_name=a", recipe="offline"))
    assert (ended.code, ended.err) == (0, "") and "24 steps in 3 episodes, with a mean return of 56\n" in ended.out
    run = "logs/runs/a"
    assert gym.make("Pendulum-v1").action_space.contains(sheeprl.load(run)([1, 0, 0]))
    assert sheeprl.evaluate(run, episodes=1, env={"id": "Pendulum-v1"})["lengths"] == [200]
    with pytest.raises(UserError, match="has no env"):
        sheeprl.evaluate(run)
    with pytest.raises(UserError, match="does not fit"):
        sheeprl.evaluate(run, env={"id": "MountainCarContinuous-v0"})


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("offline", OFFLINE),
        pytest.param("offline", [*OFFLINE, *PENDULUM, "algo.capture_graph=True"], marks=pytest.mark.slow),
        pytest.param("small", [*PENDULUM, "data.source=data"], marks=pytest.mark.slow),
        ("2025", [*PENDULUM, "data.source=data", "buffer.online=True", "algo.loss_scales.cloning=1"]),
    ],
)
def test_the_resume_is_exact_from_any_folder(recipe, settings, data, interrupted, monkeypatch):
    run, whole = interrupted(3, *settings, recipe=recipe), tiny.train(*settings, recipe=recipe).absolute()
    monkeypatch.chdir(run)
    tiny.assert_same_run(tiny.resume(run), whole)


@pytest.mark.slow
def test_a_resume_notices_changed_data_and_finds_data_that_has_moved(data, interrupted):
    run = interrupted(3, *OFFLINE, recipe="offline")
    before = tiny.contents(run)
    shutil.copytree(data, "moved")
    save([dict(np.load("data/episode_0.npz")) | {"rewards": np.full(8, 6)}])
    with pytest.raises(UserError, match=r"has changed since the checkpoint: its values differ.*data.accept_changes"):
        tiny.resume(run)
    assert tiny.contents(run) == before
    tiny.resume(run, "data.source=moved")
    Path("moved/episode_2.npz").unlink()
    with pytest.raises(UserError, match="27 rows have become 18"):
        tiny.resume(run, "algo.total_steps=9")
    tiny.resume(run, "algo.total_steps=9", "data.accept_changes=True")
    assert tiny.last_checkpoint(tiny.resume(run, "algo.total_steps=10"))["updates"] == 10


def test_bad_data_is_refused_before_the_run_has_a_folder(data, command):
    ended = command(*tiny.arguments(f"data.source={data}"))
    assert ended.code == 2 and "episode_0.npz" in ended.err and len(ended.err.splitlines()) == 1
    assert not Path("logs").exists()
    assert "Set data.source" in command("exp=dreamer_v3_offline").err
