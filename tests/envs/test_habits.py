"""What an env may do to its process, hand back in an odd form, or be wrapped in."""

import random
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import sheeprl
from sheeprl.envs.build import build_env
from tests.envs.test_pool import run_pool
from tests.support import tiny
from tests.support.commands import assert_all_exit

HABITS = "tests.support.habits"
slow = pytest.mark.slow


def habit(name, **settings):
    return tiny.own_env(name, module="habits", **settings)


@pytest.mark.parametrize(
    ("how", "sync", "forgets"),
    [
        ("program", False, False),
        ("fork", True, False),
        pytest.param("fork", False, False, marks=slow),
        pytest.param("program", False, True, marks=slow),
    ],
)
@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_an_envs_own_process_ends_with_it(how, sync, forgets):
    tiny.train(*habit("WithSimulator", how=how, forgets=forgets), f"env.sync_env={sync}", "algo.total_steps=4")
    started = [int(file.name.split("_")[1]) for file in Path().glob("child_*")]
    assert len(started) == 2 and len(list(Path().glob("ended_*"))) == (0 if forgets else 2)
    assert_all_exit([psutil.Process(pid) for pid in started if psutil.pid_exists(pid)])


def test_each_env_gets_its_own_seed_and_rank_and_a_replaced_value_is_named(caplog):
    batch, _ = run_pool(1, *habit("Placed", seed="null", rank="null"), "seed=100", rank=1)
    assert batch["obs/state"][0, :, :2].tolist() == [[102, 2], [103, 3]] and not caplog.text
    assert run_pool(1, *habit("Placed", seed=7))[0]["obs/state"][0, :, :2].tolist() == [[42, -1], [43, -1]]
    assert "env.wrapper.seed=7" in caplog.text
    kept, _ = run_pool(1, *habit("Placed", seed=7), "env.own_seed_and_rank=False")
    assert kept["obs/state"][0, :, 0].tolist() == [7, 7]


def test_every_reset_gets_the_options_and_only_the_first_a_seed_if_so_asked():
    batch, _ = run_pool(3, *habit("Placed"), "env.reset_options={level:3}", "env.seed_every_episode=False", "seed=5")
    assert batch["obs/state"][::2, :, 2:].tolist() == [[[5, 3], [6, 3]], [[-1, 3], [-1, 3]]]


@pytest.mark.parametrize("update", [4, 5], ids=["in an episode", "between two"])
@slow
def test_an_env_with_few_seeds_trains_evaluates_and_resumes_exactly(update, interrupted, capsys):
    settings = [*habit("FewSeeds"), "env.seed_every_episode=False", "seed=1", "eval.every=30", "algo.run_test=True"]
    settings.append(f"algo.learning_starts={14 + 2 * update}")
    tiny.assert_same_run(tiny.resume(interrupted(update, *settings)), tiny.train(*settings))
    assert "failed" not in (said := capsys.readouterr().err) and "new episode" not in said


def test_global_generators_and_spaces_follow_the_seed_and_the_caller_keeps_its_own():
    def draws(*overrides, outside):
        random.seed(outside), np.random.seed(outside), torch.manual_seed(outside)
        observations = run_pool(7, *habit("GlobalDice"), *overrides)[0]["obs/state"]
        return observations.ravel().tolist(), (random.random(), np.random.random(), torch.rand(()).item())

    (first, after), (again, _), (other, _) = draws(outside=0), draws(outside=1), draws("seed=1", outside=0)
    assert first == again and len({*first, *other}) == 28
    expected = (
        random.Random(0).random(),
        np.random.RandomState(0).random(),
        torch.rand((), generator=torch.manual_seed(0)),
    )
    assert after == expected


@slow
def test_an_env_that_draws_from_global_generators_resumes_exactly(interrupted):
    settings = [*habit("GlobalDice"), "eval.every=30"]
    tiny.assert_same_run(tiny.resume(interrupted(4, *settings)), tiny.train(*settings))


def test_an_env_may_change_the_folder_the_signals_and_torch_without_harm_to_the_run(interrupted, tmp_path):
    before = signal.getsignal(signal.SIGTERM)
    assert tiny.last_checkpoint(interrupted(2, *habit("Meddler")))["updates"] == 2
    assert Path.cwd() == tmp_path and signal.getsignal(signal.SIGTERM) == before
    assert torch.is_grad_enabled() and torch.get_default_dtype() == torch.float32


@pytest.mark.parametrize(("env", "length"), [("wrapped_car", 250), ("HeldCar", 200)])
def test_a_time_limit_inside_the_env_is_lifted_or_else_named(env, length, caplog):
    _, finished = run_pool(251, *habit(env), "env.max_episode_steps=250")
    assert finished[0].length == length and ("env.max_episode_steps=250" in caplog.text) == (length == 200)


@pytest.mark.parametrize(("settings", "frames"), [([], 200), (["env.max_episode_steps=150"], 300)])
def test_a_wrapper_sees_the_time_limit_in_frames(settings, frames):
    wrapped = ["env.id=MountainCar-v0", "env.wrappers=[gymnasium.wrappers.TimeAwareObservation]", "env.action_repeat=2"]
    assert build_env(tiny.config(*wrapped, *settings)).observation_space.high[-1] == frames
    assert run_pool(151, *wrapped, *settings)[1][0].length == frames // 2


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (1, "np.ones(2)", r"reward is of shape \(2,\)"),
        (1, "None", "reward is a NoneType"),
        (1, "dict(a=1)", "reward is a dict"),
        (2, "np.ones(2)>0", r"terminated flag is of shape \(2,\)"),
        (3, "dict(a=True)", "truncated flag is a dict"),
    ],
)
def test_a_reward_or_flag_that_is_not_one_number_is_named_once(position, value, message, capsys):
    with pytest.raises(ValueError, match=message):
        tiny.train(*habit("Gives", position=position, value=f"'{value}'"))
    assert "rebuilt" not in capsys.readouterr().err


@pytest.mark.parametrize(("position", "value"), [(1, "np.ones((1,1))"), (3, "None"), (3, "np.zeros(1)"), (4, "None")])
def test_a_loose_form_of_one_number_or_no_info_is_taken(position, value):
    assert len(run_pool(4, *habit("Gives", position=position, value=f"'{value}'"), "env.action_repeat=2")[1]) == 2


def test_a_wrapper_may_reduce_a_vector_reward():
    summed = "env.wrappers=[{_target_:gymnasium.wrappers.TransformReward,func:{_target_:numpy.sum,_partial_:true}}]"
    assert run_pool(2, *habit("Gives", position=1, value="'np.ones(2)'"), summed)[0]["reward"][1, 0] == 2


@pytest.mark.parametrize(
    ("overrides", "first"),
    [
        ([f"env.wrappers=[{HABITS}.Shifted]"], [100, 100]),
        ([f"env.wrappers=[{HABITS}.Shifted.doubled]"], [200, 200]),
        ([f"env.wrappers=[{{_target_:{HABITS}.Shifted,_args_:[1]}},{HABITS}.Shifted]"], [101, 100]),
        ([f"env.wrappers=[{{_target_:{HABITS}.Shifted,_partial_:true,by:1}}]", "env.wrappers.0.by=${seed}"], [42, 42]),
    ],
)
def test_wrappers_apply_in_order_in_each_of_their_forms(overrides, first):
    assert run_pool(1, *tiny.own_env("Counter"), *overrides)[0]["obs/state"][0, 0].tolist() == first


def test_wrappers_hold_in_the_summary_evaluation_and_make_env_and_are_not_trusted(command):
    ended = command(*tiny.arguments(*tiny.own_env("Counter"), f"env.wrappers=[{HABITS}.Shifted]", "algo.run_test=True"))
    assert ended.code == 0 and f"{HABITS}.Shifted" in ended.out and "state: (2,)" in ended.out
    (run,) = Path().rglob("*_42/version_0")
    assert sheeprl.load(run).make_env().reset()[0].tolist() == [100, 100]
    with pytest.raises(ValueError, match=r"env\.wrappers\.0\._target_"):
        sheeprl.load(run, trust=False)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["env.wrappers=[builtins.repr]"], "env.wrappers.0, builtins.repr, gave a str"),
        ([f"env.wrappers=[{{_target_:{HABITS}.Shifted,bye:1}}]"], "Did you mean env.wrappers.0.by?"),
        ([f"env.wrappers=[{HABITS}.Shiftd]"], "Did you mean Shifted?"),
        ([f"env.wrappers={HABITS}.Shifted"], "must be a list"),
        (["env.wrappers.0.by=1"], "that list has 0 entries"),
        (["env.wrapper._target_=gymnasium.make_vec", "env.wrapper.id=CartPole-v1"], "Set env.vectorized=True"),
        ([*tiny.own_env("Counter"), "env.vectorized=True"], "needs a Gymnasium vector env"),
        (["env.vectorized=True", "env.action_repeat=2"], "env.action_repeat cannot be put on a vector env"),
        (["algo.mlp_keys.encoder=[reward,state]"], "env.reward_as_observation=True"),
        (["env.image_layout=HWC"], "no key is read as an image"),
        (["eval.env.id=Pendulum-v1"], "eval.env does not fit the agent"),
        (["eval.env.wraper.level=1"], "In eval.env: env.wraper.level is not a config key"),
    ],
)
def test_a_mistake_about_the_env_is_named_before_the_run_has_a_folder(overrides, message, command):
    ended = command(*tiny.arguments(*overrides))
    assert ended.code == 2 and message in ended.err and not Path("logs").exists()


def test_the_summary_names_a_key_that_is_left_out_and_how_to_add_it(command):
    ended = command(*tiny.arguments(*habit("Pictured"), "algo.mlp_keys.encoder=[speed]", "algo.total_steps=2"))
    assert "map is left out; to read it, set algo.cnn_keys.encoder=[map]" in ended.out


@pytest.mark.parametrize("layout", ["HWC", "{map:HWC}"])
def test_the_layout_of_an_image_can_be_set(layout):
    assert run_pool(1, *habit("Pictured"))[0]["obs/map"].shape[-1] == 10
    assert (run_pool(1, *habit("Pictured"), f"env.image_layout={layout}")[0]["obs/map"] == np.arange(16)).all()
