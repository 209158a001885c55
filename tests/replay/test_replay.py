"""Each row holds its own tick and env, so a window shows where it came from."""

from collections import Counter

import numpy as np
import pytest

from sheeprl.replay.buffer import ReplayBuffer
from sheeprl.replay.sampler import Sampler
from sheeprl.replay.segments import files_of

LAYOUT = {"tick": ("int64", ()), "../any: text/é": ("int16", (2,)), "envs": ("uint8", ())}


def append(store, ticks):
    for _ in range(ticks):
        env = np.arange(store.envs)
        store.append(dict(zip(LAYOUT, (store.end, np.stack([env, env], 1), store.envs), strict=True)))


def windows(batch):
    """(first tick, env) of each, after checking that it is consecutive ticks of one env."""
    ticks, env, envs = batch.values()
    assert np.all(np.diff(ticks, axis=0) == 1) and np.all(env == env[:1, :, :1]) and np.all(envs == envs[0])
    return list(zip(ticks[0].tolist(), env[0, :, 0].tolist(), strict=True))


@pytest.mark.parametrize("seed", range(12))
def test_windows_come_from_the_newest_rows_through_wraps_saves_crashes_and_changes(seed, tmp_path):
    rng = np.random.default_rng(seed)
    length, live, kept = int(rng.integers(2, 7)), [], []  # live: (tick, envs) of what may be sampled
    store = ReplayBuffer(tmp_path, LAYOUT, int(rng.integers(24, 120)), 2, memmap=bool(seed % 2))
    for _ in range(40):
        for _ in range(rng.integers(1, 15)):
            live.append((store.end, store.envs))
            append(store, 1)
            while sum(envs for _, envs in live) > store.capacity:
                live.pop(0)
        sampler = Sampler(store, 64, length, None, seed, rank=0)
        runs = [live[i : i + length] for i in range(len(live) - length + 1)]
        possible = {(run[0][0], env) for run in runs if len({envs for _, envs in run}) == 1 for env in range(run[0][1])}
        assert sampler.ready == bool(possible)
        assert not possible or set(windows(sampler.sample())) <= possible
        if rng.random() < 0.5:
            kept = [*kept[-1:], (store.save(), list(live))]
            store.delete_unneeded(set().union(*(files_of(manifest) for manifest, _ in kept)))
        elif kept and rng.random() < 0.5:
            manifest, live = kept[-1]
            store.close()
            store = ReplayBuffer(
                tmp_path, LAYOUT, int(rng.integers(24, 120)), int(rng.integers(1, 4)), bool(rng.integers(2))
            )
            live = list(live)
            store.restore(manifest, tmp_path)
            while sum(envs for _, envs in live) > store.capacity:
                live.pop(0)
    store.close()


def test_every_window_is_equally_likely_also_across_a_change_of_envs(tmp_path):
    store = ReplayBuffer(tmp_path, LAYOUT, 100, 1, memmap=True)
    append(store, 6)
    store.envs = 3
    append(store, 5)
    counts = Counter(windows(Sampler(store, 6500, 3, None, seed=0, rank=0).sample()))
    store.close()
    assert counts.keys() == {(t, 0) for t in range(4)} | {(t, env) for t in (6, 7, 8) for env in range(3)}
    assert all(420 < count < 580 for count in counts.values())


def test_half_of_the_recent_windows_come_from_the_newest_sixteenth(tmp_path):
    store = ReplayBuffer(tmp_path, LAYOUT, 324, 2, memmap=False)
    append(store, 262)  # the live windows start at ticks 100 to 259
    ticks = np.array(windows(Sampler(store, 4000, 3, None, seed=0, rank=0, recent_share=0.5).sample()))[:, 0]
    assert (ticks.min(), ticks.max()) == (100, 259)
    assert [(part >= 250).mean() for part in np.split(ticks, 2)] == pytest.approx([1 / 2, 1 / 16], abs=0.03)


@pytest.mark.parametrize(("paid", "starts"), [(30, {25, 26, 27, 28}), (13, {10, 11}), (None, set(range(10, 47)))])
def test_windows_lead_up_to_a_reward_if_there_is_one_and_stay_within_the_live_rows(paid, starts, tmp_path):
    store = ReplayBuffer(tmp_path, {"tick": ("int64", ()), "reward": ("float32", ())}, 40, 1, memmap=False)
    for tick in range(50):
        store.append({"tick": tick, "reward": -1 if tick == paid else 0})
    ticks = Sampler(store, 1000, 4, None, seed=0, rank=0, reward_share=0.5).sample()["tick"]
    assert ticks.shape == (4, 1000) and set(ticks[0, :500]) == starts and len(set(ticks[0, 500:])) == 37


def test_online_windows_come_once_each_oldest_first_and_the_queue_survives_a_resume(tmp_path):
    store = ReplayBuffer(tmp_path, LAYOUT, 1000, 2, memmap=False)
    sampler, resumed = (Sampler(store, 3, 5, online_stride=4, seed=0, rank=0) for _ in range(2))
    append(store, 13)
    assert windows(sampler.sample()) == [(0, 0), (0, 1), (4, 0)]
    resumed.load_state_dict(sampler.state_dict())
    assert windows(resumed.sample()) == [(4, 1), (8, 0), (8, 1)]
    append(store, 4)
    assert windows(resumed.sample())[:2] == [(12, 0), (12, 1)]


def test_a_segment_is_an_ordinary_npy_file(tmp_path):
    store = ReplayBuffer(tmp_path, LAYOUT, 160, 2, memmap=True)
    append(store, 5)
    (name,) = files_of(store.save())
    assert np.load(tmp_path / name)["f0"][:, 0].tolist() == [0, 1, 2, 3, 4]


@pytest.mark.slow
def test_disk_use_stays_within_the_documented_bound_over_wraps_and_resumes(tmp_path):
    size, every, keep_last, kept = 320, 50, 3, []
    store = ReplayBuffer(tmp_path, LAYOUT, size, 2, memmap=True)
    for save in range(60):
        append(store, every // 2)
        rows_on_disk = sum(np.load(file).size for file in tmp_path.iterdir())
        assert rows_on_disk <= size + keep_last * every + (keep_last + 4) * size / 16
        kept = [*kept, store.save()][-keep_last:]
        store.delete_unneeded(set().union(*map(files_of, kept)))
        if save % 3:
            append(store, 7)  # lost in a crash
            store.save()
            store = ReplayBuffer(tmp_path, LAYOUT, size, 2, memmap=True)
            store.restore(kept[-1], tmp_path)
    store.close()
