"""Episode files as people save them."""

import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

import sheeprl
from sheeprl.data.sources import open_source, spaces_of
from sheeprl.envs.codec import Codec
from sheeprl.errors import UserError
from tests.support import tiny
from tests.support.episodes import random_episodes, rows_in, save

FLAGS = ("terminations", "truncations")


@pytest.fixture(scope="module")
def config():
    return tiny.config()


def rows(folder, config, id="Pendulum-v1"):
    env = gym.make(id)
    return rows_in(folder, Codec.of(env.observation_space, env.action_space, config), config)


HABITS = {
    "lists": lambda e: {key: value.tolist() for key, value in e.items()},
    "float64": lambda e: {key: value.astype(np.float64) for key, value in e.items()},
    "integer flags": lambda e: e | {key: e[key].astype(int) for key in FLAGS},
    "columns": lambda e: e | {key: e[key][:, None] for key in ("rewards", *FLAGS)},
    "an axis of one env": lambda e: {key: value[:, None] for key, value in e.items()},
    "flat actions": lambda e: e | {"actions": e["actions"].ravel()},
    "marked as cut": lambda e: e | {"truncations": np.arange(len(e["rewards"])) == len(e["rewards"]) - 1},
    "pickled infos": lambda e: e | {"infos": [{"a": 1}]},
    "capitals": lambda e: {key.upper(): value for key, value in e.items()},
    "short names": lambda e: dict(zip(["obs", "acts", "rews", "terminals", "timeouts"], e.values(), strict=True)),
    "no truncations": lambda e: {key: value for key, value in e.items() if key != "truncations"},
    "big-endian": lambda e: {key: value.astype(value.dtype.newbyteorder(">")) for key, value in e.items()},
}


@pytest.mark.parametrize("id", ["Pendulum-v1", "CartPole-v1"])
@pytest.mark.parametrize("habit", HABITS)
def test_a_habit_of_saving_changes_no_row(habit, id, config):
    clean = [*random_episodes(id, steps=30), *random_episodes(id, count=1, steps=1)]
    theirs = save(map(HABITS[habit], clean), "theirs", np.savez_compressed)
    np.testing.assert_equal(rows(theirs, config, id), rows(save(clean), config, id))


def test_stray_files_and_empty_episodes_change_no_row_and_files_count_in_their_order(config, caplog):
    clean = random_episodes("Pendulum-v1", count=11, steps=2)
    expected = rows(save(clean), config)
    for name in ("notes.txt", ".DS_Store", "._episode_0.npz", "metadata.json", "episode_11.npz.tmp"):
        Path("data", name).write_text("not an episode")
    Path("data/old.npz").mkdir()
    np.savez("data/statistics.npz", mean=1, std=2)
    np.savez("data/empty.npz", **{key: x[: key == "observations"] for key, x in clean[0].items()})
    Path("data/episode_3.npz").rename("data/episode_3.NPZ")
    np.testing.assert_equal(rows("data", config), expected)
    np.testing.assert_equal([e["rewards"] for e in sheeprl.episodes("data")], [e["rewards"] for e in clean])
    assert "statistics.npz is left out" in caplog.text


def renamed(episode, **names):
    return {names.get(key, key): value for key, value in episode.items() if names.get(key, key)}


def changed(episode, key, row, value):
    array = episode[key].astype(float)
    array[row] = value
    return episode | {key: array}


class Runs:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


FAULTS = {
    "rewards has 9 rows for 8 actions. Save": lambda e: e | {"rewards": np.zeros(9)},
    "terminations has no rows": lambda e: e | {"terminations": True},
    "it has no key rewards, only .* data.columns.rewards=rewords": lambda e: renamed(e, rewards="rewords"),
    "it has no key terminations, .*=terminatons": lambda e: renamed(e, terminations="terminatons"),
    "done may mark .* data.columns.terminations=done or": lambda e: renamed(
        changed(e, "terminations", 7, 1), terminations="done", truncations=None
    ),
    "observations is NaN or infinite in row 4. Mend": lambda e: changed(e, "observations", 4, np.nan),
    "actions is NaN or infinite in row 1": lambda e: changed(e, "actions", 1, np.nan),
    "rewards is NaN or infinite in row 2": lambda e: changed(e, "rewards", 2, 1e300),
    r"a row of actions is float64 of shape \(2,\)": lambda e: e | {"actions": np.zeros((8, 2))},
    r"among its observations, 'state' has shape \(9, 4\), not \(9, 3\). Name": lambda e: (
        e | {"observations": np.zeros((9, 4))}
    ),
    r"rewards is float64 of shape \(8, 2\)": lambda e: e | {"rewards": np.zeros((8, 2))},
    "rewards is <U1": lambda e: e | {"rewards": ["1"] * 8},
    "terminations is set at step 2, before the last of 8": lambda e: changed(e, "terminations", 2, 1),
    "truncations has other values than 0 and 1": lambda e: changed(e, "truncations", 7, 0.5),
    "observations is not a plain array, and is never unpickled": lambda e: e | {"observations": [Runs()] * 9},
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_refused_with_its_file_its_key_and_the_fix(message, config):
    good, bad = random_episodes("Pendulum-v1", count=2)
    with pytest.raises(UserError, match=rf"episode_1\.npz: {message}"):
        rows(save([good, FAULTS[message](bad)]), config)
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("value", [2, -1, 0.5])
def test_a_choice_that_the_env_does_not_have_is_refused(value, config):
    with pytest.raises(UserError, match=rf"actions is {value}.* at step 1, outside Discrete\(2\)"):
        rows(save([changed(random_episodes("CartPole-v1")[0], "actions", 1, value)]), config, "CartPole-v1")


@pytest.mark.parametrize(
    ("image", "message"),
    [(np.full((40, 40, 3), 0.5), "goes from 0.5 to 0.5"), (np.zeros((64, 64, 3), np.uint8), "env.screen_size=64")],
)
def test_images_on_another_scale_or_of_another_size_are_refused(image, message, config):
    episode = random_episodes("CartPole-v1")[0] | {"observations": [image] * 9}
    with pytest.raises(UserError, match=message):
        rows_in(save([episode]), Codec.of(Box(0, 255, (40, 40, 3), np.uint8), Discrete(2), config), config)


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 and no more"])
def test_a_file_that_is_cut_short_is_named(content):
    Path(save(random_episodes("Pendulum-v1")), "episode_1.npz").write_bytes(content)
    with pytest.raises(UserError, match=r"episode_1\.npz: it cannot be read"):
        list(sheeprl.episodes("data"))


@pytest.mark.parametrize(
    ("name", "message"),
    [("nowhere", "does not exist"), ("empty", "holds no episodes"), ("me/none-v0", "minari download me/none-v0")],
)
def test_a_source_that_holds_nothing_is_refused_at_once(name, message):
    Path("empty").mkdir()
    with pytest.raises(UserError, match=re.escape(message)):
        sheeprl.episodes(name)


def test_without_an_env_the_spaces_just_hold_the_data():
    def episode(push, tile):
        observations = {
            "tile": [0, tile],
            "image": np.full((2, 9, 9, 3), 7.0),
            "speed": [[0.5], [2]],
            "note": ["a", "b"],
        }
        actions = {"push": [[push, 1.0]], "gear": [float(tile)], "keys": [[1, tile]]}
        keyed = {f"observations/{k}": x for k, x in observations.items()} | {
            f"actions/{k}": x for k, x in actions.items()
        }
        return keyed | {"rewards": [1], "terminations": [0], "truncations": [0]}

    (observations, actions), _ = spaces_of([open_source(save([episode(-0.5, 1), episode(3, 2)]))])
    assert actions == Dict(
        gear=Discrete(2, start=1),
        keys=MultiDiscrete([1, 2], start=[1, 1]),
        push=Box(np.float32([-0.5, 1]), np.float32([3, 1])),
    )
    assert observations["tile"] == Discrete(3) and observations["speed"] == Box(-np.inf, np.inf, (1,), np.float64)
    assert observations["image"] == Box(0, 255, (9, 9, 3), np.uint8)
