"""Any env trains, saves, loads and acts, or is told what is wrong with it."""

import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest
from gymnasium.vector.utils import batch_space

import sheeprl
from tests.support import tiny
from tests.support.envs import SPACES, Counter


@pytest.mark.parametrize(
    "recipe", ["2023", *(pytest.param(name, marks=pytest.mark.slow) for name in ("2025", "small"))]
)
@pytest.mark.parametrize("kind", SPACES)
def test_each_kind_of_space_trains_saves_loads_and_acts(kind, recipe, capsys):
    policy = sheeprl.load(tiny.train(*tiny.own_env("OfSpaces", kind=kind), "algo.total_steps=28", recipe=recipe))
    assert "failed" not in capsys.readouterr().err
    env = policy.make_env()
    assert env.action_space.contains(policy(env.reset(seed=0)[0]))
    policy.reset()
    assert batch_space(env.action_space, 3).contains(policy.batch(batch_space(env.observation_space, 3).sample()))


@pytest.mark.parametrize("side", [64, 96, 128])
def test_every_screen_size_trains(side, recipe):
    run = tiny.train(
        *tiny.own_env("OfSpaces", kind="stack"), f"env.screen_size={side}", "algo.total_steps=24", recipe=recipe
    )
    assert tiny.last_checkpoint(run)["updates"] == 1


def test_a_mask_is_obeyed_in_prefill_training_evaluation_and_a_loaded_policy(capsys, recipe):
    policy = sheeprl.load(tiny.train(*tiny.own_env("HighestLegal"), "algo.run_test=True", recipe=recipe))
    assert "failed" not in capsys.readouterr().err
    for legal in range(4):
        assert {policy({"action_mask": np.eye(4)[legal]}, greedy) for greedy in [True] + [False] * 30} == {legal}


def test_a_module_in_the_current_folder_is_found_by_async_workers():
    Path("local_env.py").write_text("import gymnasium\ngymnasium.register('Here-v0', 'tests.support.envs:Counter')")
    run = tiny.train("env.id=local_env:Here-v0", "+env.wrapper.length=5", "env.sync_env=False")
    assert {episode["length"] for episode in tiny.episodes(run)} == {5}


@pytest.mark.slow
@pytest.mark.parametrize("naming", ["env.id={}:{}-v0", "env.wrapper._target_={}.{}"])
@pytest.mark.parametrize("sync", [True, False])
def test_a_named_module_in_the_current_folder_wins_over_an_installed_one(naming, sync, monkeypatch):
    name = f"twin_{sync}_{len(naming)}"
    Path("installed").mkdir()
    for folder, length in ((".", 5), ("installed", 3)):
        Path(folder, f"{name}_length.py").write_text(f"LENGTH = {length}")
        Path(folder, f"{name}.py").write_text(f"""
import gymnasium
from tests.support.envs import Counter
from {name}_length import LENGTH

class {name}(Counter):
    def __init__(self, id=None, render_mode=None):
        super().__init__(length=LENGTH)

gymnasium.register("{name}-v0", {name})
""")
    monkeypatch.syspath_prepend(Path("installed").resolve())
    run = tiny.train("env=gym", "env.id=Twin", naming.format(name, name), f"env.sync_env={sync}")
    assert {episode["length"] for episode in tiny.episodes(run)} == {5}


@pytest.mark.slow
def test_a_worker_does_not_warn_when_a_module_registers_its_env_a_second_time(capfd):
    source = "import gymnasium\nfrom tests.support.envs import Counter\ngymnasium.register('Twice-v0', 'twice:Counter')"
    Path("twice.py").write_text(source)
    for sync in (True, False):  # the first run registers it in this process
        tiny.train(f"env.id={'twice:' * sync}Twice-v0", f"env.sync_env={sync}", "algo.total_steps=24")
    assert capfd.readouterr().err == ""


@pytest.mark.slow
def test_a_script_without_a_main_guard_trains_its_own_class_in_async_workers_twice():
    script = f"""
import gymnasium, sheeprl
from tests.support.envs import Counter
class Mine(Counter): pass
gymnasium.register("Mine-v0", entry_point=Mine)
for choice in ("env.id=Mine-v0", "env.wrapper._target_=__main__.Mine"):
    print("RUN", sheeprl.train({tiny.arguments("env.sync_env=False")} + [choice]))
"""
    Path("script.py").write_text(script)
    assert subprocess.run([sys.executable, "script.py"], capture_output=True, text=True).stdout.count("RUN") == 2


@pytest.mark.slow
def test_async_training_and_evaluation_build_no_env_in_the_main_process(monkeypatch, command):
    monkeypatch.setattr(Counter, "__init__", lambda *_, **__: pytest.fail("built in the main process"))
    run = tiny.train(*tiny.own_env("Counter"), "env.sync_env=False", "algo.run_test=True", "eval.every=40")
    assert command(f"checkpoint_path={run}", entry="evaluate").code == 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (tiny.own_env("OldReset"), "old Gym API: its reset() takes no seed"),
        (["env.id=tests.support.envs:OldStep-v0"], "old Gym API: its step() returns 4 values"),
        (["env.wrapper._target_=collections.Counter"], "not a gymnasium.Env"),
        (
            tiny.own_env("Faulty", fault="shape"),
            "breaks its declared observation_space: 'state' has shape (2,), not (1,)",
        ),
    ],
)
def test_an_env_that_breaks_the_api_or_its_space_is_told_which(overrides, message, command):
    ended = command(*tiny.arguments(*overrides))
    assert ended.code == 2 and message in ended.err and "Traceback" not in ended.err


def test_values_out_of_bounds_get_one_notice(capsys):
    tiny.train(*tiny.own_env("OutOfBounds"))
    assert capsys.readouterr().err.count("'state' has values out of bounds") == 1


def test_an_exception_from_the_envs_constructor_keeps_its_traceback(command):
    ended = command(*tiny.arguments(*tiny.own_env("BrokenConstructor"), "env.sync_env=False"))
    assert ended.code == 1 and "in __init__" in ended.err and "no motor found" in ended.err


def frames(path):
    with av.open(str(path)) as video:
        return sum(1 for _ in video.decode())


@pytest.mark.parametrize("env", [["env.max_episode_steps=6"], tiny.own_env("OfSpaces", kind="images")])
@pytest.mark.slow
def test_videos_of_a_rendering_or_an_image_thin_out_in_training_and_cover_evaluation(env):
    run = tiny.train(*env, "env.capture_video=True", "algo.run_test=True", "algo.total_steps=84")
    assert {file.name for file in run.glob("train_videos/*")} == {f"episode_{n}.mp4" for n in (0, 1, 2, 4)}
    assert [frames(file) for file in run.glob("evaluation/version_0/test_videos/*.mp4")] == [7, 7]


@pytest.mark.parametrize("env", ["Counter", "BrokenRender"])
def test_a_video_that_cannot_be_made_costs_one_notice(env, capsys):
    run = tiny.train(*tiny.own_env(env), "env.capture_video=True", "algo.run_test=True")
    assert capsys.readouterr().err.count("No video is recorded") == 1
    assert tiny.last_checkpoint(run)["finished"]
