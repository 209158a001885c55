"""Episodes that go out and come in again give the rows that the env gave."""

import gymnasium as gym
import minari
import numpy as np
import pytest

import sheeprl
from sheeprl.data.files import NpzWriter
from sheeprl.data.run_replay import RunReplay
from sheeprl.envs.codec import Codec
from sheeprl.envs.pool import EnvPool
from sheeprl.errors import UserError
from tests.support import episodes, tiny

ONLY_COLLECT = ["algo.learning_starts=99", "algo.total_steps=30", "env.num_envs=1"]


@pytest.fixture(autouse=True)
def own_minari_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.setattr("sheeprl.data.minari_datasets.EPISODES_PER_OPENING", 3)


def collected(monkeypatch, *overrides):
    """A run, and the rows that its env gave, less a last one that only starts an episode."""
    step, ticks = EnvPool.step, []
    monkeypatch.setattr(EnvPool, "step", lambda *args: ticks.append(step(*args)) or ticks[-1])
    run = tiny.train(*ONLY_COLLECT, *overrides)
    rows = [tick[0][0] for tick in ticks]
    rows = rows[:-1] if rows[-1]["is_first"][0] else rows
    return run, {key: np.concatenate([row[key] for row in rows]) for key in rows[0]}


def assert_same_rows(rows, expected):
    assert rows.keys() == expected.keys()
    for key in expected:  # a continuous action passes through the env's units, and their rounding
        np.testing.assert_allclose(rows[key], expected[key], rtol=0, atol=1e-6 * (key == "action"), err_msg=key)


ENVS = [tiny.own_env("AnySpaces", "episodes", number=number) for number in range(16)]
ENVS += [tiny.own_env("OfSpaces", kind="images"), [*tiny.own_env("Counter"), "env.clip_rewards=True"]]
ENVS += [[*tiny.own_env("OfSpaces", kind="nested"), "algo.mlp_keys.encoder=[reward]"], tiny.own_env("HighestLegal")]


@pytest.mark.parametrize(
    "env", [pytest.param(env, marks=[pytest.mark.slow] * (n % 4 > 0)) for n, env in enumerate(ENVS)]
)
def test_a_replay_gives_its_rows_again_directly_through_npz_and_through_minari(env, monkeypatch, command, tmp_path):
    run, expected = collected(monkeypatch, *env)
    config, codec, before = tiny.config(*env), RunReplay(run).codec, tiny.contents(run)
    assert_same_rows(episodes.rows_in(run, codec, config), expected)

    writer, config = NpzWriter(tmp_path / "files"), tiny.config(*env, "env.clip_rewards=False")
    for episode in sheeprl.episodes(run):
        writer.write(episode)
    assert_same_rows(episodes.rows_in("files", codec, config), expected)

    assert command(f"checkpoint_path={run}", "minari=me/any-v0", entry="export").code == 0
    assert minari.load_dataset("me/any-v0").total_steps == (~expected["is_first"]).sum()
    for name in ("me/any-v0", "minari/me/any-v0"):
        assert_same_rows(episodes.rows_in(name, codec, tiny.config(*env)), expected)
    assert tiny.contents(run) == before and not (tmp_path / "policy.onnx").exists()


def test_an_action_lies_beside_the_observation_that_it_was_taken_at():
    """The env shows its step count, and pays ten times the next count plus the action."""
    run = tiny.train(*tiny.own_env("Counter"), "algo.total_steps=32", "fabric.devices=1")
    sheeprl.evaluate(run, episodes=8, record="files")
    for source in (run, "files"):
        found = list(sheeprl.episodes(source))
        assert len(found) == 8 and len({tuple(episode["actions"]) for episode in found}) > 3
        for episode in found:
            assert episode["observations"].tolist() == [[0], [1], [2], [3]]
            assert (episode["rewards"] - [10, 20, 30]).tolist() == episode["actions"].tolist()
            assert episode["terminations"].tolist() == [False, False, True] and not episode["truncations"].any()
        rows = episodes.rows_in(source, RunReplay(run).codec, tiny.config())
        steps = ~rows["is_first"]
        assert (rows["reward"] == 10 * rows["obs/state"][:, 0] + rows["action"].argmax(-1))[steps].all()


@pytest.mark.slow
def test_recording_keeps_what_the_env_gave_and_adds_to_a_folder(command):
    env = tiny.own_env("OfSpaces", kind="images")
    run = tiny.train(*env, *ONLY_COLLECT)
    for _ in range(2):
        ended = command(f"checkpoint_path={run}", "episodes=1", "record=é [1]", "env.sync_env=False", entry="evaluate")
    first, second = sheeprl.episodes("é [1]")
    assert "Episodes: é [1]" in ended.out
    assert {key: x.shape for key, x in first["observations"].items()} == {"hwc": (7, 40, 50, 3), "chw": (7, 3, 20, 20)}
    assert np.array_equal(first["observations"]["hwc"], second["observations"]["hwc"])
    assert "hwc is the agent's 32x32x3 image" in command(f"checkpoint_path={run}", "minari=a-v0", entry="export").err


@pytest.mark.filterwarnings("ignore:.*None")
def test_a_dataset_that_minari_wrote_is_read_and_one_of_another_env_is_refused():
    clean = episodes.random_episodes("Pendulum-v1")
    buffers = [minari.data_collector.EpisodeBuffer(**episode) for episode in clean]
    minari.create_dataset_from_buffers("pendulum-v0", buffers, env="Pendulum-v1")
    np.testing.assert_equal(list(sheeprl.episodes("pendulum-v0")), clean)
    other, config = gym.make("MountainCarContinuous-v0"), tiny.config()
    with pytest.raises(UserError, match=r"has the actions Box\(-2.0, 2.0.*, and the env Box\(-1.0, 1.0"):
        episodes.rows_in("pendulum-v0", Codec.of(other.observation_space, other.action_space, config), config)


def test_an_export_never_replaces_a_dataset_and_names_what_it_lacks(command):
    run = tiny.train(*ONLY_COLLECT)
    codes = [command(f"checkpoint_path={run}", f"minari={id}", entry="export") for id in ("a-v0", "a-v0", "../a")]
    assert [ended.code for ended in codes] == [0, 2, 2]
    assert "Raise the version" in codes[1].err and "such as me/pendulum-v0" in codes[2].err
    with pytest.raises(UserError, match="holds no replay"):
        sheeprl.episodes(tiny.train(*ONLY_COLLECT, "buffer.checkpoint=False"))


def test_released_runs_give_the_episodes_that_they_logged_as_far_as_they_have_them():
    run, evicting = (tiny.ROOT / "tests/runs/format_1" / name for name in ("dreamer_v3", "two_ranks"))
    ended = [len(episode["rewards"]) for episode in sheeprl.episodes(run) if episode["terminations"][-1]]
    assert ended == [row["length"] for row in tiny.episodes(run)] != []
    assert sum(len(episode["observations"]) for episode in sheeprl.episodes(evicting)) == 47  # of 48; one is a reset
