"""Checkpoints that the original SheepRL wrote, against what its own layers gave."""

import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import sheeprl
from sheeprl.algos.dreamer_v3.rssm import State
from sheeprl.config.tree import put
from tests.original.env import STEPS
from tests.support import tiny

HERE = Path(__file__).parent
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def beside_the_env(monkeypatch):
    monkeypatch.syspath_prepend(HERE)


def copy_of(name, **changes):
    run = Path(shutil.copytree(HERE / "runs" / name, "version_0"))
    config = yaml.safe_load((run / "config.yaml").read_text())
    for key, value in changes.items():
        put(config, key, value)
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    return run, next(run.rglob("*.ckpt"))


@pytest.mark.parametrize("name", ["decoupled", "images", "release_0_5_7"])
@torch.no_grad()
def test_every_network_gives_what_it_gave_there(name):
    """The original draws z, so each step starts from its state, and takes the action that its env was sent."""
    policy, saved = sheeprl.load(HERE / "runs" / name, trust=True), np.load(HERE / "runs" / name / "expected.npz")
    env, player, expected = policy.make_env(), policy._player, {key: torch.from_numpy(x) for key, x in saved.items()}
    (model, task), states = (player.networks.world_model, player.networks.task), State(expected["h"], expected["z"])
    posteriors, h, (observation, _) = [], [], env.reset()
    model.rssm.posterior_logits.register_forward_hook(lambda *args: posteriors.append(args[-1]))
    for step in range(STEPS):
        policy(observation, previous_action=saved["sent"][step - 1])
        h.append(torch.from_numpy(policy.features()[:8]))
        player.memory = {"h": states.h[step : step + 1], "z": states.z[step : step + 1]}
        assert policy.value() == pytest.approx(
            task.value.critic.two_hot.mean(expected["critic"])[step].item(), abs=1e-5
        )
        observation, *_ = env.step(saved["sent"][step])
    ours = {"h": torch.stack(h), "posterior": torch.cat(posteriors), "prior": model.rssm.prior_logits(states.h)}
    ours |= {
        "actor": task.actor(states),
        "critic": task.value.critic(states),
        "target_critic": task.value.slow_critic(states),
    }
    ours |= {"reward": model.reward(states), "continues": model.continues(states)}
    ours |= dict(zip(["leg", "arm"], model.decoder.vector(states).split([2, 3], -1), strict=True))
    if image := model.decoder.image:
        frames = image._image(image.projection(states)).permute(0, 3, 1, 2)[..., ::5, ::5]
        ours |= dict(zip(["front", "back"], frames.split(3, 1), strict=True))
    assert ours.keys() == expected.keys() - {"z", "sent"} and ours["posterior"].std(0).max() > 0.01
    torch.testing.assert_close(ours, {key: expected[key] for key in ours}, rtol=0, atol=1e-5)


@pytest.mark.slow
def test_it_is_evaluated_and_exported_as_it_lies(command):
    run, _ = copy_of("images")
    assert "Mean return" in command(f"checkpoint_path={run}", "trust=True", "episodes=1", entry="evaluate").out
    assert (
        "acts as the greedy policy" in command(f"checkpoint_path={run}", "trust=True", "out=a.pt2", entry="export").out
    )


@pytest.mark.parametrize("name", ["release_0_5_7", pytest.param("images", marks=slow)])
def test_a_resume_prints_the_line_that_starts_from_its_weights(name, command):
    run, _ = copy_of(name)
    before, refused = tiny.contents(run), command(f"checkpoint.resume_from={run}")
    assert tiny.contents(run) == before
    assert refused.code == 2 and "use checkpoint.init_from" in refused.err
    program, *words = shlex.split(refused.err.splitlines()[-1])
    short = ["algo.total_steps=4", "env.sync_env=True", "algo.run_test=False", "root_dir=.", "run_name=a"]
    assert program == "sheeprl" and command(*words, *short).code == 0
    imported = {"agent": sheeprl.load(run, trust=True)._player.networks.weights()}
    assert tiny.same_weights(tiny.last_checkpoint(Path("logs/runs/a/version_0")), imported)
    misfit = command(*words, *short, "algo.dense_units=9")
    assert misfit.code == 2 and misfit.err.splitlines()[-1] == refused.err.splitlines()[-1]


ATARI = {"_target_": "gymnasium.wrappers.AtariPreprocessing", "noop_max": 7, "grayscale_obs": False, "scale_obs": False}
DMC = {"_target_": "sheeprl.envs.dmc.DMCWrapper", "domain_name": "quadruped", "task_name": "walk", "width": 64}


@pytest.mark.parametrize(
    ("wrapper", "words"),
    [
        (
            {"_target_": "gymnasium.make", "id": "Scripted", "render_mode": "rgb_array", "g": 9},
            "env=gym env.wrapper.g=9",
        ),
        (ATARI | {"env": {"_target_": "gymnasium.make", "id": "Scripted"}}, "env=atari env.wrapper.noop_max=7"),
        (DMC, "env=dmc env.wrapper.camera_id=0 env.wrapper.domain_name=quadruped env.wrapper.task_name=walk"),
        ({"_target_": "sheeprl.envs.crafter.CrafterWrapper", "seed": 5}, "env=crafter"),
    ],
)
def test_the_originals_env_classes_become_our_suites(wrapper, words, command):
    run, _ = copy_of("images", **{"env.wrapper": wrapper})
    line = command(f"checkpoint.resume_from={run}").err.splitlines()[-1]
    assert [word for word in line.split() if word.startswith(("env=", "env.wrapper"))] == words.split()


def test_keys_may_be_joined_in_another_order_here(command):
    run, _ = copy_of("images")
    words = shlex.split(command(f"checkpoint.resume_from={run}").err.splitlines()[-1])[1:]
    inferred = [word for word in words if "_keys." not in word]
    ours = sheeprl.train([*inferred, "algo.total_steps=4", "env.sync_env=True", "algo.run_test=False"])
    policies = [sheeprl.load(path, greedy=True, trust=True) for path in (run, ours)]
    assert [[field.key for field in own._codec.images] for own in policies] == [["front", "back"], ["back", "front"]]
    observation, _ = policies[0].make_env().reset()
    futures = [(own(observation), own.imagine(horizon=1).observations[0], own.features())[1:] for own in policies]
    torch.testing.assert_close(*futures, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("algo.name", "dreamer_v3_5", "only dreamer_v3 is read"),
        ("algo.actor.layer_norm.kw.eps", 1e-5, "algo.actor.layer_norm.kw.eps=1e-05"),
        ("algo.critic.layer_norm.cls", "torch.nn.Identity", "algo.critic.layer_norm.cls"),
        ("algo.dense_act", "torch.nn.ReLU", "algo.dense_act=torch.nn.ReLU"),
        ("algo.world_model.encoder.cnn_act", "torch.nn.ELU", "encoder.cnn_act"),
        ("distribution.type", "tanh_normal", "distribution.type"),
        ("env.actions_as_observation.num_stack", 2, "num_stack=2"),
        ("env.wrapper._target_", "sheeprl.envs.minerl.MineRLWrapper", "MineRLWrapper, which is not here"),
        ("env.wrapper.continuous", False, "its action has 2 entries"),
        ("algo.critic.bins", 17, "do not fit its config"),
    ],
)
def test_what_cannot_be_represented_is_refused_by_name(key, value, message):
    with pytest.raises(ValueError, match=message):
        sheeprl.load(copy_of("decoupled", **{key: value})[0], trust=True)


def test_resizing_gets_a_notice(monkeypatch, caplog):
    import env

    init = env.Scripted.__init__

    def larger(self, **arguments):
        init(self, **arguments)
        self.observation_space["front"] = env.spaces.Box(0, 255, (40, 50, 3), np.uint8)

    monkeypatch.setattr(env.Scripted, "__init__", larger)
    sheeprl.load(HERE / "runs/images", trust=True)
    assert "'front' is resized" in caplog.text and "'back'" not in caplog.text


def test_a_truncated_file_and_a_missing_config_are_named(command):
    run, file = copy_of("decoupled")
    (run / "config.yaml").unlink()
    ended = command(f"checkpoint_path={run}", "trust=True", entry="export")
    assert ended.code == 2 and "config.yaml. That file is missing" in ended.err
    file.write_bytes(file.read_bytes()[:5000])
    ended = command(f"checkpoint_path={file}", entry="export")
    assert ended.code == 2 and "truncated" in ended.err


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize(
    ("buffer", "opens"), [(Calls(shutil.copy, __file__, "ran"), True), (Calls(os.mkdir, "ran"), False)]
)
def test_no_code_from_the_file_runs(buffer, opens, command):
    run, file = copy_of("images")
    torch.save(torch.load(file) | {"rb": buffer}, file)
    assert command(f"checkpoint_path={run}", "trust=True", "episodes=1", entry="evaluate").code == (0 if opens else 2)
    assert not Path("ran").exists()


def test_without_trust_its_env_is_refused_before_it_is_imported():
    Path("loud.py").write_text("raise SystemError('imported')")
    with pytest.raises(ValueError, match=r"trust=False.*loud\.Env"):
        sheeprl.load(copy_of("decoupled", **{"env.wrapper._target_": "loud.Env"})[0], trust=False)
