"""Logs as other projects lay them out. A step's observation, action and reward are n, n + 100 and n + 200."""

from pathlib import Path

import duckdb
import gymnasium as gym
import h5py
import numpy as np
import pytest

import sheeprl
from sheeprl.data import arrays, steps, tables
from sheeprl.envs.codec import Codec
from sheeprl.errors import UserError
from tests.support import tiny
from tests.support.episodes import rows_in

SPANS = [(0, 4, True), (10, 17, False)]  # the first and the last observation, and whether that is terminal
N = np.concatenate([np.arange(first, last) for first, last, _ in SPANS]) * 1.0
ALL = np.concatenate([np.arange(first, last + 1) for first, last, _ in SPANS]) * 1.0
STEPS = {"observations": N[:, None], "actions": N[:, None] + 100, "rewards": N + 200}
NEXT = {"next_observations": N[:, None] + 1}
NAMED = {"observations": ["o"], "actions": ["a"], "rewards": "r"}


def assert_read(source, drops_last=False, **options):
    found = list(sheeprl.episodes(source, **options))
    assert len(found) == len(SPANS)
    for episode, (first, last, terminal) in zip(found, SPANS, strict=True):
        n = np.arange(first, last + 1 - drops_last)
        ends, terminal = n[1:] == n[-1], terminal and not drops_last
        expected = [n[:, None], n[:-1, None] + 100, n[:-1] + 200, ends & terminal, ends & (not terminal)]
        np.testing.assert_equal([episode[key] for key in (*STEPS, "terminations", "truncations")], expected)


@pytest.fixture(params=["whole", "in pieces"], autouse=True)
def pieces(request, monkeypatch):
    for module in (steps, arrays, tables) if request.param == "in pieces" else ():
        monkeypatch.setattr(module, "PIECE", 2)
        monkeypatch.setattr(tables, "_PIECE_CHARACTERS", 30)


def save(name, columns):
    if name.endswith(".npz"):
        np.savez(name, **columns)
    elif name.endswith(".hdf5"):
        with h5py.File(name, "w") as file:
            file.update(columns)
    else:
        rows = [columns, *zip(*map(np.ravel, columns.values()), strict=True)]
        Path(name).with_suffix(".csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
        if name.endswith(".parquet"):
            duckdb.read_csv(str(Path(name).with_suffix(".csv"))).write_parquet(name)
    return name


FLAT = {
    "D4RL": (NEXT | {"terminals": N == 3, "timeouts": N == 16}, False),
    "D4RL without next observations": ({"terminals": N == 3, "timeouts": N == 16}, True),
    "a terminal flag at time limits too": (NEXT | {"terminals": np.isin(N, (3, 16)), "timeouts": N == 16}, False),
    "ends that only a jump shows": (NEXT | {"terminals": N == 3}, False),
    "done beside timeouts": (NEXT | {"dones": np.isin(N, (3, 16)), "timeouts": N == 16}, False),
    "d3rlpy": ({"terminals": N == 3, "episode_terminals": np.isin(N, (3, 16))}, True),
    "Stable-Baselines": ({"episode_starts": np.isin(N, (0, 10)), "episode_returns": np.zeros(2)}, True),
    "imitation": ({"observations": ALL[:, None], "indices": [4], "terminal": [True, True]}, False),
}


@pytest.mark.parametrize("name", ["a.npz", "a.hdf5"])
@pytest.mark.parametrize("layout", FLAT)
def test_flat_arrays(layout, name):
    more, drops_last = FLAT[layout]
    assert_read(save(name, STEPS | more), drops_last)


def test_other_keys_are_named_and_a_vague_flag_must_be():
    save("a.npz", {"x": N[:, None], "y": N[:, None] + 1, "u": N[:, None] + 100, "Reward": N + 200, "done": N == 3})
    columns = {"observations": "x", "next_observations": "y", "actions": "u"}
    with pytest.raises(UserError, match=r"terminations=done or data\.columns\.truncations=done"):
        list(sheeprl.episodes("a.npz", columns=columns))
    assert_read("a.npz", columns=columns | {"terminations": "done"})


def test_robomimic():
    own = {
        "obs": N[:, None],
        "next_obs": N[:, None] + 1,
        "actions": N[:, None] + 100,
        "rewards": N + 200,
        "dones": N == 3,
    }
    demos = {f"data/demo_{n}/{key}": x[part] for n, part in ((9, N < 10), (10, N >= 10)) for key, x in own.items()}
    assert_read(save("a.hdf5", demos), columns={"terminations": "dones"})


def dreamers_rows():
    first = np.isin(ALL, (0, 10))
    flags = {"is_first": first, "is_last": np.isin(ALL, (4, 17)), "is_terminal": ALL == 4}
    return flags | {"state": ALL[:, None], "action": ((ALL + 99) * ~first)[:, None], "reward": (ALL + 199) * ~first}


@pytest.mark.parametrize("keys", [("is_first", "is_last", "is_terminal"), ("discount",)])
def test_episodes_of_dreamer_v2_in_subfolders(keys):
    rows = dreamers_rows() | {"discount": 1.0 - (ALL == 4)}
    for folder, part in (("logs/day 9", ALL < 10), ("logs/day 10", ALL >= 10)):
        Path(folder).mkdir(parents=True)
        np.savez(f"{folder}/a.npz", **{key: rows[key][part] for key in ("state", "action", "reward", *keys)})
    assert_read("logs")


def test_chunks_of_the_official_dreamer_are_chained_by_their_successors():
    rows = dreamers_rows() | {"action": ALL[:, None] + 100, "stepid": np.zeros((13, 20)), "dyn/deter": np.ones((13, 2))}
    Path("replay").mkdir()
    for name, start, end in [("3-c-b-3", 0, 3), ("2-b-a-5", 3, 8), ("2-b-0-2", 3, 5), ("1-a-0-5", 8, 13)]:
        np.savez(f"replay/{name}.npz", **{key: x[start:end] for key, x in rows.items()})
    assert_read("replay")


@pytest.mark.parametrize(
    ("id", "logged", "expected"),
    [("Pendulum-v1", [[0.0], [0.5], [-1.5]], [[1], [-2]]), ("CartPole-v1", [[0.0, 0], [0, 1], [1, 0]], [1, 0])],
)
def test_a_dreamers_actions_come_back_in_the_envs_terms(id, logged, expected):
    env, config = gym.make(id), tiny.config()
    seen = np.zeros((3, *env.observation_space.shape))
    np.savez("a.npz", state=seen, action=logged, reward=np.zeros(3), discount=np.ones(3))
    codec = Codec.of(env.observation_space, env.action_space, config)
    np.testing.assert_equal(codec.actions.decode(rows_in("a.npz", codec, config)["action"][1:]), expected)


def test_a_dreamers_keys_without_its_row_of_zeros_are_refused():
    np.savez("a.npz", **dreamers_rows() | {"action": ALL[:, None] + 100})
    with pytest.raises(UserError, match=r"set data\.action_leads_to_row=True"):
        list(sheeprl.episodes("a.npz"))


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_tables(name):
    table = {"o": N, "a": N + 100, "r": N + 200, "next": N + 1, "fell": N == 3, "run": np.where(N < 10, "1.1", "x")}
    assert_read(save(name, table), drops_last=True, columns=NAMED | {"episode": "run"})
    assert_read(name, columns=NAMED | {"next_observations": ["next"], "terminations": "fell"})
    assert_read(name, True, columns=NAMED | {"rewards": None, "episode": "run"}, reward=lambda o, a, n: a + n - o + 99)
    columns = NAMED | {"episode": "run", "terminations": "fell"}
    unused, table = np.isin(ALL, (4, 17)), {"o": ALL, "run": ALL < 10, "fell": ALL == 3}
    logged = {"a": np.where(unused, "", ALL + 100), "r": np.where(unused, "", ALL + 200)}
    assert_read(save(name, table | logged), columns=columns)
    led = {key: np.roll(x, 1) for key, x in logged.items()} | {"fell": ALL == 4}
    assert_read(save(name, table | led), columns=columns, action_leads_to_row=True)


def test_parquet_lists_are_vectors():
    duckdb.sql('SELECT [n, -n] AS "observation.state", [n + 100] AS action FROM range(3) t(n)').write_parquet(
        "a.parquet"
    )
    columns = {"observations": "observation.state", "actions": ["action"]}
    (episode,) = sheeprl.episodes("a.parquet", columns=columns, reward=lambda *_: 1)
    assert episode["observations"].tolist() == [[0, 0], [1, -1], [2, -2]]
    assert episode["actions"].tolist() == [[100], [101]]


def test_a_long_episode_gives_the_same_rows_in_parts():
    env, n = gym.make("Pendulum-v1"), np.arange(9)
    save("a.csv", {"o": n, "a": n / 8, "r": n})
    config = tiny.config("data.source=a.csv", "data.columns={observations:[o,o,o],actions:a,rewards:r}")
    rows = rows_in("a.csv", Codec.of(env.observation_space, env.action_space, config), config)
    found = [rows["obs/state"][:, 0], rows["action"][1:, 0], rows["reward"][1:], rows["is_first"]]
    np.testing.assert_equal(found, [n, n[:-1] / 16, n[:-1], n == 0])
