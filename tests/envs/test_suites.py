import ctypes.util
import json
import os
import sys
from types import SimpleNamespace

import pytest

import sheeprl
from sheeprl.envs.stepper import Stepper
from sheeprl.envs.suites.dmc import ControlTask
from tests.support import tiny
from tests.support.envs import Counter

dmc = pytest.mark.dmc
needs_opengl = pytest.mark.skipif(
    sys.platform == "linux" and not os.environ.get("CI") and not any(map(ctypes.util.find_library, ("EGL", "OSMesa"))),
    reason="needs libegl1 or libosmesa6",
)
SUITES = [
    pytest.param(["env=atari", "env.id=PongNoFrameskip-v4"], ["rgb"]),
    pytest.param(["env=atari", "env.id=ALE/Breakout-v5", "env.grayscale=True"], ["rgb"]),
    pytest.param(["env=dmc", "env.id=ball_in_cup_catch"], ["rgb", "state"], marks=[needs_opengl, dmc]),
    pytest.param(
        ["env=dmc", "env.wrapper={domain_name:cartpole,task_name:swingup,from_pixels:False}"], ["state"], marks=dmc
    ),
    pytest.param(["env=crafter", "env.reward_as_observation=True"], ["rgb", "reward"]),
    pytest.param(["env=mujoco", "env.id=Hopper-v5", "env.capture_video=True"], ["state"], marks=needs_opengl),
    pytest.param(["env=retro"], ["rgb"]),
]


@pytest.mark.slow
@pytest.mark.parametrize(("overrides", "keys"), SUITES, ids=lambda value: value[0])
def test_each_suite_trains_tests_loads_and_acts(overrides, keys, capsys):
    short = ["env.max_episode_steps=12", "algo.total_steps=24", "algo.run_test=True", "eval.episodes=1"]
    run = tiny.train(*overrides, *short, "env.sync_env=False")
    assert capsys.readouterr().err == ""
    assert list(tiny.last_checkpoint(run)["codec"]["decoded"]) == keys
    assert json.loads((run / "evaluation/version_0/results.json").read_text())["lengths"][0] > 0
    policy = sheeprl.load(run)
    with policy.make_env() as env:
        assert env.action_space.contains(policy(env.reset(seed=0)[0]))


@pytest.mark.parametrize("id", ["PongNoFrameskip-v4", "ALE/Pong-v5"])
def test_an_atari_step_is_action_repeat_frames(id):
    stepper = Stepper(tiny.config("env=atari", f"env.id={id}", "env.wrapper.noop_max=0"))
    stepper.env.reset(seed=0)
    assert stepper.env.step(0)[-1]["episode_frame_number"] == 4


@dmc
def test_dmc_renders_only_when_pixels_are_read(monkeypatch):
    monkeypatch.setattr(ControlTask, "_render", lambda *_: pytest.fail("rendered"))
    stepper = Stepper(tiny.config("env=dmc", "algo.mlp_keys.encoder=[state]"))
    assert list(stepper.reset(0, 0).observation) == ["obs/state"]
    stepper.close()


def test_a_second_retro_emulator_in_one_process_names_the_fix(command):
    ended = command(*tiny.arguments("env=retro"))
    assert ended.code == 2 and "env.sync_env=False" in ended.err


@dmc
@pytest.mark.slow
def test_two_envs_that_take_turns_play_the_same_episodes_as_one(command):
    task = ["env=dmc", "env.id=cartpole_balance", "env.wrapper.from_pixels=False", "env.max_episode_steps=20"]
    run = tiny.train(*task, "algo.total_steps=10")
    for sync in (True, False):
        assert command(f"checkpoint_path={run}", "episodes=3", f"env.sync_env={sync}", entry="evaluate").code == 0
    one, two = (json.loads(file.read_text()) for file in run.glob("evaluation/*/results.json"))
    assert one | {"env": two["env"]} == two and len(set(one["returns"])) == 3 and one["lengths"] == [20] * 3


@pytest.mark.parametrize(("typed", "mode"), [([], None), (["env.capture_video=True"], "rgb_array")])
def test_lunar_lander_is_told_to_render_only_if_it_will_be(typed, mode, monkeypatch):
    class Lander(Counter):
        metadata = {"render_modes": ["rgb_array"]}

        def __init__(self, render_mode=None):
            self.render_mode = render_mode

    monkeypatch.setitem(sys.modules, "gymnasium.envs.box2d.lunar_lander", SimpleNamespace(LunarLander=Lander))
    assert Stepper(tiny.config("env.id=LunarLander-v3", *typed)).env.render_mode == mode
