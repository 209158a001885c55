"""Files and presets as the original's users have them."""

from pathlib import Path

import pytest

from sheeprl.config.presets import Presets
from sheeprl.training.setup.prepare import prepare
from tests.support import tiny

ENV_FILE = """\
defaults: [default, _self_]
id: Mine
pitch: 60
camera: {yaw: 5}
actions_as_observation: {num_stack: -1, noop: 0, dilation: 1}
wrapper: {_target_: mine.Env, limits: ["${env.pitch}"], yaw: "${..camera.yaw}", tilt: "${tilt}"}
"""


def write(path, text, encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode(encoding))


@pytest.mark.parametrize(
    ("line", "encoding"),
    [
        ("SHEEPRL_SEARCH_PATH=file://mine;pkg://sheeprl.configs\n", "utf-8"),
        ('export SHEEPRL_SEARCH_PATH="file://mine" # presets\r\nOTHER=1\r\n', "utf-8-sig"),
    ],
)
def test_the_search_path_is_read_from_dot_env_unless_the_variable_is_set(line, encoding, monkeypatch):
    write("mine/exp/a.yaml", "seed: 7")
    write(".env", line, encoding)
    assert prepare(["exp=a"], Presets()).config.seed == 7
    monkeypatch.setenv("SHEEPRL_SEARCH_PATH", ".")
    assert "a" not in Presets().files("exp")


def test_a_dot_env_that_is_a_venv_is_passed_over_and_one_in_utf_16_is_named():
    Path(".env").mkdir()
    assert not Presets().folders
    Path(".env").rmdir()
    write(".env", "SHEEPRL_SEARCH_PATH=.", "utf-16")
    with pytest.raises(ValueError, match=r"\.env.* Save it as UTF-8"):
        Presets()


@pytest.mark.slow
def test_a_key_of_the_users_own_is_accepted_if_it_is_used_and_a_typo_is_not():
    write("mine/env/mine.yaml", ENV_FILE)
    typed, presets = ["exp=dreamer_v3", "env=mine", "tilt=1"], Presets(["mine"])
    job = prepare([*typed, "env.pitch=30", "eval.env.pitch=10"], presets)
    assert job.config.env.wrapper == {"_target_": "mine.Env", "limits": [30], "yaw": 5, "tilt": 1}
    assert job.evaluation.env.wrapper["limits"] == [10]
    for typo in ("env.pitc", "env.camera.yew"):
        with pytest.raises(ValueError, match=f"{typo} is not a config key"):
            prepare([*typed, f"{typo}=1"], presets)
    with pytest.raises(ValueError, match="num_stack=2 is not implemented"):
        prepare([*typed, "env.actions_as_observation.num_stack=2"], presets)


@pytest.mark.slow
def test_a_run_with_a_key_of_the_users_own_resumes_and_evaluates(command):
    run = tiny.resume(tiny.train(*tiny.own_env("Counter", length="${steps}"), "steps=4"), "algo.total_steps=70")
    assert "Mean return" in command(f"checkpoint_path={run}", "env.max_episode_steps=9", entry="evaluate").out


def test_the_originals_further_presets_compose():
    write(
        "mine/exp/a.yaml", "defaults: [dreamer_v3_5, override /model_manager: dreamer_v3_5, override /fabric: ddp-cpu]"
    )
    fabric = prepare(["exp=a", "fabric.devices=2"], Presets(["mine"])).config.fabric
    assert (fabric.accelerator, fabric.strategy, fabric.devices) == ("cpu", "ddp", 2)
    assert (
        prepare(
            ["exp=dreamer_v3", "fabric=ddp-cuda", "model_manager=dreamer_v3_5"], Presets()
        ).config.fabric.accelerator
        == "cuda"
    )


@pytest.mark.parametrize(("name", "kind"), [("rmsprop", "RMSprop"), ("sgd", "SGD")])
def test_the_originals_further_optimizers_learn(name, kind):
    agent, batch = tiny.agent_and_batch(f"optim@algo.actor.optimizer={name}", "algo.actor.optimizer.fused=False")
    assert (
        type(agent.optimizers.steps["actor"].optimizer).__name__ == kind and not agent.train_on(batch)["Grads/skipped"]
    )
