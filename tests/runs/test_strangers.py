"""Checkpoints that someone else wrote, or changed."""

import json
import os
from contextlib import nullcontext
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml

import sheeprl
from sheeprl.config.tree import put
from sheeprl.reporting.history import History
from tests.support import tiny
from tests.support.envs import Counter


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


FOREIGN = [
    ("algo.dense_act", "trap.Module"),
    ("env.wrapper._target_", "trap.Env"),
    ("env.wrapper._target_", "sheeprl.nn.laprop.torch.load"),
    ("env.wrapper.id", "trap:CartPole-v1"),
    ("env.wrapper.argument._target_", "torch.optim.Adam"),
    ("eval.env.wrapper._target_", "trap.Env"),
    ("algo.actor.optimizer._target_", "trap.Optimizer"),
    ("metric.logger._target_", "trap.Logger"),
    ("metric.logger._target_", "lightning.pytorch.loggers.WandbLogger"),
]


@pytest.mark.parametrize(("key", "value"), FOREIGN)
@pytest.mark.parametrize("trust", [None, False])
@pytest.mark.slow
def test_foreign_code_is_refused_by_name_just_where_it_would_be_called(key, value, trust):
    Path("trap.py").write_text("open('sprung', 'w')")
    run = tiny.train("algo.dense_act=torch.nn.Tanh")
    configure(run, key, value)
    uses = {
        ("algo.dense", "env." if trust is False else "-"): lambda: sheeprl.load(run, trust=trust),
        ("algo.dense", "env."): lambda: sheeprl.load(run, trust=trust).make_env(),
        ("algo.dense", "env.", "eval."): lambda: sheeprl.evaluate(run, 1, trust=trust),
        ("",): lambda: tiny.resume(run, "algo.total_steps=70", *["trust=False"] * (trust is False)),
        (): lambda: tiny.train(f"checkpoint.init_from={run}", f"data.source={run}", "dry_run=True"),
    }
    for calls, use in uses.items():
        refusal = pytest.raises(ValueError, match=f"{key.removeprefix('eval.')}={value}.*trust=True")
        with refusal if key.startswith(calls) else nullcontext():
            use()
    assert not Path("sprung").exists()


@pytest.mark.slow
def test_code_runs_for_a_user_who_has_trained_with_it_or_says_so(monkeypatch, tmp_path):
    run = tiny.train(*tiny.own_env("Counter"), "eval.env.wrapper.length=5")
    assert sheeprl.evaluate(run, 1)["lengths"] == [5]
    assert sheeprl.evaluate(run, 1, env={"wrapper": {"length": 4}})["lengths"] == [4]
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another user"))
    assert sheeprl.load(run)([0]) in (0, 1, 2)
    assert sheeprl.evaluate(run, 1, trust=True)["lengths"] == [5]
    assert sheeprl.evaluate(run, 1, env=lambda: Counter(2))["lengths"] == [2]
    for use in (lambda: sheeprl.evaluate(run), lambda: tiny.resume(run, "algo.total_steps=70")):
        with pytest.raises(ValueError, match="you have not trained with it"):
            use()
    tiny.resume(run, "algo.total_steps=70", "trust=True")
    assert sheeprl.evaluate(run, 1)["lengths"] == [5]


def test_a_stranger_can_neither_give_other_arguments_to_known_code_nor_trust_themselves():
    run = tiny.train(*tiny.own_env("Counter"))
    configure(run, "env.wrapper.length", 2)
    configure(run, "trust", True)
    for use in (lambda: sheeprl.evaluate(run), lambda: tiny.resume(run, "algo.total_steps=70")):
        with pytest.raises(ValueError, match="trust=True"):
            use()


def test_a_run_that_fine_tunes_does_not_inherit_foreign_code():
    run = tiny.train("dry_run=True", recipe="2023 exploring")
    saved = tiny.last_checkpoint(run)
    saved["config"]["algo"]["dense_act"] = "trap.Module"
    torch.save(saved, "theirs.ckpt")
    with pytest.raises(ValueError, match=r"trap\.Module.*trust=True"):
        tiny.train("exp=p2e_dv3_finetuning", "checkpoint.exploration_ckpt_path=theirs.ckpt")


def test_a_minari_dataset_without_spaces_does_not_get_its_env_built():
    Path("set/data/0").mkdir(parents=True)
    Path("trap.py").write_text("open('sprung', 'w')")
    spec = gym.envs.registration.EnvSpec("Trap-v0", "trap:Env").to_json()
    Path("set/data/metadata.json").write_text(json.dumps({"env_spec": spec, "data_format": "hdf5"}))
    with pytest.raises(ValueError, match="has no spaces"):
        sheeprl.episodes("set")
    assert not Path("sprung").exists()


def test_without_trust_the_user_may_still_name_an_env_of_their_own(command):
    run = tiny.train(*tiny.own_env("Counter"))
    evaluate = [f"checkpoint_path={run}", "trust=False", "episodes=1"]
    assert command(*evaluate, entry="evaluate").code == 2
    assert command(*evaluate, "env.wrapper._target_=tests.support.envs.Counter", entry="evaluate").code == 0


class Keyed(gym.Wrapper):
    def __init__(self, env, token):
        super().__init__(env)
        assert os.environ["TOKEN"] in str(token)


def with_token(token):
    return Keyed(Counter(), token)


@pytest.mark.parametrize(
    "settings",
    [
        {"env.wrapper": {"_target_": with_token, "token": "${oc.env:TOKEN}"}},
        {"env.wrappers": [{"_target_": Keyed, "token": ["https://${oc.env:TOKEN}@localhost"]}]},
        {"key": "${oc.env:TOKEN}", "env.wrapper": {"_target_": with_token, "token": "${key}"}},
        {"eval.env.wrapper": {"_target_": with_token, "token": "${oc.env:TOKEN}"}, "env.wrapper._target_": Counter},
    ],
)
@pytest.mark.slow
def test_a_secret_from_the_environment_is_in_no_file_and_is_read_again_when_needed(settings, monkeypatch, tmp_path):
    monkeypatch.setenv("TOKEN", "first secret")
    given = dict(text.split("=") for text in tiny.arguments("eval.every=30", "eval.episodes=1"))
    run = sheeprl.train({key: yaml.safe_load(text) for key, text in given.items()} | settings)
    monkeypatch.setenv("TOKEN", "second secret")
    sheeprl.evaluate(tiny.resume(run, "algo.total_steps=70"), 1)
    sheeprl.load(run).make_env()
    assert not any(b" secret" in content for content in tiny.contents(Path("logs")).values())
    monkeypatch.delenv("TOKEN")
    assert sheeprl.load(run)._player
    with pytest.raises(ValueError, match="TOKEN"):
        sheeprl.evaluate(run, 1)
    monkeypatch.setenv("TOKEN", "a third user's")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another user"))
    with pytest.raises(ValueError, match="reads your environment variables"):
        sheeprl.evaluate(run, 1)


@pytest.mark.slow
def test_a_setting_from_the_environment_keeps_the_value_that_it_had_when_the_run_began(monkeypatch):
    monkeypatch.setenv("NAME", r"then \${oc.env:SECRET}")
    monkeypatch.setenv("UNITS", "6")
    run = tiny.train("exp_name=${oc.env:NAME}", "run_name=a", "algo.dense_units='${oc.decode:${oc.env:UNITS}}'")
    monkeypatch.setenv("SECRET", "hunter2")
    monkeypatch.setenv("NAME", "now")
    monkeypatch.delenv("UNITS")
    for total in (70, 80):
        tiny.resume(run, f"algo.total_steps={total}")
        assert History(run).config["exp_name"] == r"then \${oc.env:SECRET}"
    assert sheeprl.evaluate(run, 1, env={"clip_rewards": True})["lengths"]


@pytest.mark.parametrize("code", ["\x1b[2J", "\x9b2J", "\r", "\u202e"])
def test_escape_codes_reach_neither_the_terminal_nor_a_folders_name(code, command):
    trained = command(*tiny.arguments(*tiny.own_env("Counter"), f"env.id=a{code}", f"env.info_keys=['b{code}']"))
    refused = command(*tiny.arguments(f"env.id=a{code}"))
    assert (trained.code, refused.code) == (0, 2) and ascii(code)[1:-1] in trained.out
    assert code not in "".join([*trained[1:], *refused[1:], *map(str, Path().rglob("*"))])


@pytest.mark.parametrize("text", ["${oc.env:SECRET}", "${file_name:${ oc.env :SECRET}}", "${${env.id}.env:SECRET}"])
@pytest.mark.slow
def test_a_stranger_cannot_make_a_resume_write_down_the_environment(text, monkeypatch):
    run = tiny.train("run_name=a")
    monkeypatch.setenv("SECRET", "hunter2")
    rewrite(run, lambda saved: put(saved["config_source"], "exp_name", text))
    assert "hunter2" not in (tiny.resume(run, "algo.total_steps=70") / "config.yaml").read_text()
