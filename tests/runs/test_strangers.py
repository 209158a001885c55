"""Checkpoints that someone else wrote, or changed."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import sheeprl
from sheeprl.config.tree import put
from sheeprl.reporting.history import History
from tests.support import tiny


def rewrite(run, change):
    saved = tiny.last_checkpoint(run)
    change(saved)
    torch.save(saved, run / "checkpoint/ckpt_60_0.ckpt")


def configure(run, key, value):
    rewrite(run, lambda saved: [put(saved[tree], key, value) for tree in ("config", "config_source")])


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"format_version": 1, "agent": Trap()}, "not written by this trainer"),
        ({"world_model": {}, "actor": {}, "iter_num": 3}, "original SheepRL"),
        ({"world_model": {}, "rb": np.zeros(2)}, "original SheepRL"),
        ({"format_version": 99}, "format_version 99"),
    ],
)
def test_a_foreign_file_is_called_what_it_is_and_none_of_its_code_runs(content, message):
    torch.save(content, "file.ckpt")
    for use in (sheeprl.load, tiny.resume):
        with pytest.raises(ValueError, match=message):
            use("file.ckpt")
    assert not Path("sprung").exists()


@pytest.mark.parametrize("name", ["{absolute}", "../../config.yaml", "notes.npy", "{own}\n", 7])
@pytest.mark.slow
def test_a_manifest_that_names_anything_but_a_segment_is_refused(name, command):
    run, victim = tiny.train("buffer.size=32"), Path("victim").absolute()
    victim.write_bytes(bytes(10_000))

    def change(saved):
        entry = saved["ranks"][0]["replay"]["segments"][0]
        entry["file"] = name.format(absolute=victim, own=entry["file"]) if isinstance(name, str) else name

    rewrite(run, change)
    before, ended = tiny.contents(Path()), command(f"checkpoint.resume_from={run}", "algo.total_steps=100")
    assert ended.code == 2 and "is refused" in ended.err and tiny.contents(Path()) == before


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("algo.dense_act", "trap.Module"),
        ("algo.cnn_act", "torch.nn.Linear"),
        ("env.wrapper._target_", "trap.Env"),
        ("env.wrapper._target_", "sheeprl.nn.laprop.torch.load"),
        ("env.wrapper.id", "trap:CartPole-v1"),
        ("env.wrapper.argument._target_", "torch.optim.Adam"),
        ("algo.actor.optimizer._target_", "trap.Optimizer"),
        ("metric.logger._target_", "trap.Logger"),
    ],
)
@pytest.mark.slow
def test_without_trust_foreign_code_is_named_and_never_imported(key, value, command):
    Path("trap.py").write_text("open('sprung', 'w')")
    run = tiny.train("algo.dense_act=torch.nn.Tanh")
    assert sheeprl.load(run, trust=False).make_env().action_space.n == 2
    configure(run, key, value)
    with pytest.raises(ValueError, match=f"{key}={value}"):
        sheeprl.load(run, trust=False)
    ended = command(f"checkpoint_path={run}", "trust=False", "env.max_episode_steps=5", entry="evaluate")
    assert ended.code == 2 and f"{key}={value}" in ended.err and not Path("sprung").exists()


def test_without_trust_the_user_may_still_name_an_env_of_their_own(command):
    run = tiny.train(*tiny.own_env("Counter"))
    evaluate = [f"checkpoint_path={run}", "trust=False", "episodes=1"]
    assert command(*evaluate, entry="evaluate").code == 2
    assert command(*evaluate, "env.wrapper._target_=tests.support.envs.Counter", entry="evaluate").code == 0


@pytest.mark.slow
def test_a_stored_config_keeps_the_values_that_the_environment_had_when_the_run_began(monkeypatch, command):
    monkeypatch.setenv("NAME", r"then \${oc.env:SECRET}")
    monkeypatch.setenv("LENGTH", "3")
    length = "'${oc.decode:${oc.env:LENGTH}}'"
    run = tiny.train("exp_name=${oc.env:NAME}", "run_name=a", *tiny.own_env("Counter", length=length))
    monkeypatch.setenv("SECRET", "hunter2")
    monkeypatch.setenv("NAME", "now")
    monkeypatch.delenv("LENGTH")
    for total in (70, 80):
        tiny.resume(run, f"algo.total_steps={total}")
        assert History(run).config["exp_name"] == r"then \${oc.env:SECRET}"
    assert command(f"checkpoint_path={run}", "env.clip_rewards=True", "episodes=1", entry="evaluate").code == 0
    assert json.loads((run / "evaluation/version_0/results.json").read_text())["lengths"] == [3]


@pytest.mark.parametrize("text", ["${oc.env:SECRET}", "${file_name:${ oc.env :SECRET}}", "${${env.id}.env:SECRET}"])
@pytest.mark.slow
def test_a_stranger_cannot_make_a_resume_write_down_the_environment(text, monkeypatch):
    run = tiny.train("run_name=a")
    monkeypatch.setenv("SECRET", "hunter2")
    rewrite(run, lambda saved: put(saved["config_source"], "exp_name", text))
    assert "hunter2" not in (tiny.resume(run, "algo.total_steps=70") / "config.yaml").read_text()
