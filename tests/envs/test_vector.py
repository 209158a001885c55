"""One vector env in place of the pool."""

import copy
import sys
from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import sheeprl
from sheeprl.envs import rows
from sheeprl.envs import vector as backlog
from sheeprl.envs.workers import Deadline
from sheeprl.training.inputs import open_envs
from tests.support import tiny
from tests.support.envs import SPACES, Counter, Faulty, HighestLegal, OfSpaces
from tests.support.habits import Goal

VECTOR = ["env.vectorized=True", "env.seed_every_episode=False", "env.num_envs=3"]


class Uneven(Goal):
    """Episodes of 1 to 4 steps, which end or are cut."""

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.length, self.terminal = int(self.np_random.integers(1, 5)), bool(self.np_random.integers(2))
        return result


class Repacked(gym.vector.VectorWrapper):
    """A same-step env as others write it: in torch with the final observations as a batch, or as Gymnasium 0.29."""

    def __init__(self, env, style):
        super().__init__(env)
        self.style, self.metadata = style, {} if style == "0.29" else env.metadata

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        return observation if self.style == "0.29" else torch.from_numpy(observation), info

    def step(self, action):
        assert torch.is_tensor(action) == (self.style != "0.29")
        observation, *numbers, info = self.env.step(np.asarray(action))
        final, done = info.pop("final_obs", None), info.pop("_final_obs", None)
        if self.style == "0.29":
            if final is not None:
                last = info["final_info"]
                keys = last.keys() & {"cost", "is_success"}
                each = [{key: last[key][env] for key in keys if last[f"_{key}"][env]} for env in range(len(done))]
                info |= {"final_observation": final, "final_info": np.array(each)}
            return observation, *numbers, info
        if final is not None and self.style == "torch":
            batch = [own if ended else -x for own, x, ended in zip(final, observation, done, strict=True)]
            info["final_observation"] = torch.from_numpy(np.stack(batch))
        return *map(torch.from_numpy, (observation, *numbers)), info


def sync(env, mode="NEXT_STEP", style=None):
    def make(num_envs):
        envs = SyncVectorEnv([env] * num_envs, autoreset_mode=AutoresetMode[mode])
        return Repacked(envs, style) if style else envs

    return make


def collect(factory, *overrides, steps=40):
    """Rows as [ticks, envs], and each env's episodes. The action depends on the observation alone."""
    with closing(open_envs(tiny.config(*overrides).with_factory(factory), 0, Deadline())) as envs:
        ticks, episodes, codec = [], [], envs.codec
        for step in range(steps):
            seen = (
                envs.row[rows.observation_key(codec.fields[0].key)] if envs.row else np.zeros(envs.config.env.num_envs)
            )
            rngs = (np.random.default_rng(abs(int(100 * own.sum()))) for own in seen)
            legal = envs.row["legal"] if envs.row and codec.mask else [None] * len(seen)
            new, finished = envs.step(np.stack(list(map(codec.actions.random, rngs, legal))), step)
            ticks, episodes = ticks + new, episodes + finished
    return rows.stack(ticks), [[e for e in episodes if e.env == env] for env in range(len(seen))]


def assert_as_the_pool(vector, single, *overrides, steps=40):
    expected, pools = collect(single, *VECTOR[1:], *overrides, steps=steps)
    got, episodes = collect(vector, *VECTOR, *overrides, steps=steps)
    for key, wanted in expected.items():
        assert got[key].dtype == wanted.dtype
        np.testing.assert_array_equal(got[key][:steps], wanted, key)
    assert all(wanted and own[: len(wanted)] == wanted for own, wanted in zip(episodes, pools, strict=True))


@pytest.mark.parametrize(
    ("mode", "style"),
    [("NEXT_STEP", None), ("SAME_STEP", None), ("DISABLED", None), ("SAME_STEP", "torch"), ("SAME_STEP", "0.29")],
)
def test_rows_and_episodes_equal_the_pools_in_every_mode(mode, style, caplog):
    assert_as_the_pool(
        sync(partial(Uneven, 1), mode, style), partial(Uneven, 1), "env.info_keys=[cost]", "env.clip_rewards=True"
    )
    assert not caplog.text


class Seeded(OfSpaces):
    def __init__(self, kind):
        self.observation_space, self.action_space = SPACES[kind]
        self.source = copy.deepcopy(self.observation_space)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        if seed is not None:
            self.source.seed(seed)
        return self.source.sample(), {}

    def step(self, action):
        return self.source.sample(), *super().step(action)[1:]


@pytest.mark.parametrize("env", [*(partial(Seeded, kind) for kind in SPACES), HighestLegal], ids=[*SPACES, "masked"])
def test_every_kind_of_space_gives_the_pools_rows(env):
    assert_as_the_pool(sync(env, "SAME_STEP"), env, steps=9)


def test_without_a_final_observation_the_one_before_stands_in_with_a_notice(caplog):
    batch, _ = collect(sync(Goal, "SAME_STEP", "no final"), *VECTOR, steps=5)
    assert batch["obs/state"][:5, 0, 0].tolist() == [0, 1, 2, 2, 0] and "compute_final_obs" in caplog.text


@pytest.mark.parametrize("lengths", [(3, 999, 999), (1, 2, 999), (11, 40, 999), (2, 2, 3)])
@pytest.mark.parametrize("mode", ["SAME_STEP", "DISABLED"])
def test_no_step_is_lost_or_invented_where_some_envs_always_have_the_shortest_episodes(lengths, mode, monkeypatch):
    monkeypatch.setattr(backlog, "_MOST_ROWS", 16)
    each, steps = iter(lengths), 400
    config = tiny.config(*VECTOR).with_factory(sync(lambda: Counter(next(each)), mode))
    with closing(open_envs(config, 0, Deadline())) as envs:
        ticks = [tick for step in range(steps + 1) for tick in envs.step(np.eye(3)[[0] * 3], step)[0]]
        queued = envs.state_dict()["backlog"]
    found = []
    for env, waiting in enumerate(queued["lengths"]):
        own = {key: np.concatenate([x[:, env], queued[key][:waiting, env]]) for key, x in rows.stack(ticks).items()}
        counts, is_step = own["obs/state"][:, 0], ~own["is_first"]
        assert (np.diff(counts) == 1)[is_step[1:]].all() and (own["reward"] == 10 * counts * is_step).all()
        found += zip(counts[is_step], own["is_terminal"][is_step], strict=True)
    taken = [(step % length + 1, step % length + 1 == length) for length in lengths for step in range(steps)]
    assert sorted(found) == sorted(taken) and len(ticks) < 1.15 * np.mean([steps + steps / n for n in lengths])


def test_an_env_that_does_not_say_how_it_resets_is_refused_unless_the_config_does():
    def unlabelled(num_envs):
        envs = sync(Counter)(num_envs)
        envs.metadata = {}
        return envs

    with pytest.raises(ValueError, match=r"env\.autoreset_mode"):
        sheeprl.train(tiny.arguments(*VECTOR), env=unlabelled)
    run = sheeprl.train(tiny.arguments(*VECTOR, "env.autoreset_mode=next_step"), env=unlabelled)
    assert {episode["length"] for episode in tiny.episodes(run)} == {3}


def test_no_python_runs_for_each_env():
    def calls(count):
        config, made = tiny.config("env.vectorized=True", f"env.num_envs={count}"), []
        with closing(open_envs(config, 0, Deadline())) as envs:
            sys.setprofile(lambda *_: made.append(1))
            for step in range(4):
                envs.step(envs.codec.actions.random(np.random.default_rng(0), None, (count,)), step)
            sys.setprofile(None)
        return len(made)

    calls(2)
    assert calls(1024) < 1.05 * calls(2)


@pytest.mark.parametrize("mode", [[], pytest.param(["env.sync_env=False"], marks=pytest.mark.slow)])
def test_gymnasiums_native_cartpole_trains_evaluates_and_loads(mode):
    run = tiny.train("env.vectorized=True", "env.max_episode_steps=5", "algo.run_test=True", *mode)
    assert {episode["length"] for episode in tiny.episodes(run)} == {5}
    assert sheeprl.evaluate(run, episodes=2)["lengths"] == [5, 5]
    policy = sheeprl.load(run)
    env = policy.make_env()
    assert env.step(policy(env.reset(seed=0)[0]))[1] == 1


def test_a_resume_keeps_every_row_and_starts_new_episodes(capsys):
    factory = sync(partial(Uneven, 1), "SAME_STEP")
    run = sheeprl.train(tiny.arguments(*VECTOR, "eval.every=30"), env=factory)
    before = tiny.last_checkpoint(run)["ranks"][0]
    waiting = before["collector"]["envs"]["backlog"]["lengths"]
    sheeprl.train([f"checkpoint.resume_from={run}", "algo.total_steps=63"], env=factory)
    after = tiny.last_checkpoint(run)["ranks"][0]
    assert waiting.any() and after["collector"]["envs"]["backlog"]["lengths"].tolist() == waiting.tolist()
    assert after["replay"]["end"] == before["replay"]["end"] + 1 and "cannot be restored" in capsys.readouterr().err


def test_a_vector_env_that_fails_is_rebuilt_and_after_three_times_the_run_saves(capsys):
    sheeprl.train(tiny.arguments(*VECTOR), env=sync(partial(Faulty, "observation")))
    assert capsys.readouterr().err.count("It is rebuilt") == 1
    with pytest.raises(RuntimeError, match="motor burnt out"):
        sheeprl.train(tiny.arguments(*VECTOR), env=sync(partial(Faulty, "raise", times=9)))
    assert "Resume with: sheeprl.train(" in capsys.readouterr().err


def test_a_vector_env_of_another_size_names_the_key():
    with pytest.raises(ValueError, match=r"Set env\.num_envs=5"):
        sheeprl.train(tiny.arguments(*VECTOR), env=lambda: gym.make_vec("CartPole-v1", 5))


@pytest.mark.slow
def test_envpool_gives_rows_that_follow_cartpoles_physics(caplog):
    pytest.importorskip("envpool")
    target = ["env.wrapper._target_=envpool.make_gymnasium", "env.wrapper.task_id=CartPole-v1", "env.wrapper.seed=null"]
    (batch, episodes), env = collect(None, *VECTOR, *target, steps=80), gym.make("CartPole-v1").unwrapped
    assert all(episodes) and not caplog.text
    assert (batch["is_first"][1:] == batch["is_terminal"][:-1]).all()
    for tick, column in np.argwhere(~batch["is_first"]):
        env.state, env.steps_beyond_terminated = batch["obs/state"][tick - 1, column], None
        observation, reward, terminated, *_ = env.step(int(batch["action"][tick, column].argmax()))
        np.testing.assert_allclose(batch["obs/state"][tick, column], observation, atol=1e-5)
        assert (reward, terminated) == (batch["reward"][tick, column], batch["is_terminal"][tick, column])
