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


@pytest.mark.slow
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
        ("offline", [*OFFLINE, *PENDULUM, "algo.capture_graph=True"]),
        ("small", [*PENDULUM, "data.source=data"]),
        ("2025", [*PENDULUM, "data.source=data", "buffer.online=True", "algo.loss_scales.cloning=1"]),
    ],
)
@pytest.mark.slow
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


def offline(source, *more):
    return tiny.train(f"data.source={source}", "algo.total_steps=2", "eval.every=0", *more, recipe="offline")


def test_the_summary_says_what_was_understood_and_counts_clipped_actions(capsys):
    n = np.arange(9)
    np.savez("a.npz", obs=np.zeros((9, 3)), actions=n[:, None] - 3.0, rewards=n, terminals=n == 3, timeouts=n == 8)
    offline("a.npz", "env.id=Pendulum-v1")
    said = capsys.readouterr().out
    for words in ("7 steps in 2 episodes", "read as flat arrays", "3 to 4 steps each; 0 terminate, and 2 are cut off"):
        assert words in said
    for words in ("actions from -3 to 4, rewards from 0 to 7", "1 terminal steps are lost", "3 actions lie outside"):
        assert words in said


class Heater(gym.Env):
    observation_space = gym.spaces.Box(-9, 9, (1,))

    def __init__(self, space, sent):
        self.action_space, self.sent = space, sent

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.sent.append(np.ravel(action)[0])
        return np.zeros(1, np.float32), 0.0, len(self.sent) % 40 == 0, False, {}


def reward(observation, action, following):
    return following[0] - observation[0]


@pytest.mark.parametrize(
    ("logged", "space", "allowed"),
    [
        ([18, 20, 19], gym.spaces.Discrete(7, start=18), lambda x: x in (18, 19, 20)),
        ([18, 20, 19], gym.spaces.Box(0, 30, (1,)), lambda x: x in (18, 19, 20)),
        ([10, 90, 50], gym.spaces.Discrete(101), lambda x: 10 <= x <= 90),
        ([-9.5, 0.5, 0], gym.spaces.Box(-1, 1, (1,)), lambda x: -1 <= x <= 0.5),
    ],
)
def test_a_policy_from_a_table_keeps_to_its_range_in_the_env_that_made_it(logged, space, allowed):
    Path("a.csv").write_text("T,Q\n" + "".join(f"{n / 2},{x}\n" for n, x in enumerate(logged * 3)))
    run, sent = offline("a.csv", "data.columns={observations:[T],actions:[Q]}", f"data.reward={__name__}.reward"), []
    sheeprl.evaluate(run, episodes=1, env=lambda: Heater(space, sent))
    assert len(set(sent)) > 1 and all(map(allowed, sent))


def test_a_policy_from_a_dreamers_files_is_scaled_to_the_envs_bounds():
    np.savez("a.npz", x=np.zeros((7, 1)), action=[[0.0], *[[0.5], [1.2]] * 3], reward=np.ones(7), discount=np.ones(7))
    sent = []
    sheeprl.evaluate(offline("a.npz"), episodes=1, env=lambda: Heater(gym.spaces.Box(0, 100, (1,)), sent))
    assert 75 <= min(sent) < max(sent) <= 100


@pytest.mark.slow
@pytest.mark.parametrize("through", ["replay", "record", "minari"])
def test_data_remembers_its_action_repeat(through, command, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
    run = tiny.train("env.id=Pendulum-v1", "env.action_repeat=4", "algo.learning_starts=60")
    sheeprl.evaluate(run, episodes=1, record="played")
    assert command(f"checkpoint_path={run}", "minari=me/a-v0", entry="export").code == 0
    source = {"replay": run, "record": "played", "minari": "me/a-v0"}[through]
    assert sheeprl.evaluate(offline(source), episodes=1, env={"id": "Pendulum-v1"})["lengths"] == [50]
    for typed in ("env.id=Pendulum-v1", "env.action_repeat=2"):
        with pytest.raises(UserError, match=r"Set env\.action_repeat=4"):
            offline(source, typed)
