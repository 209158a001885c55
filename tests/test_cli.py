import json
import logging
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml

import sheeprl
from sheeprl.evaluation import episodes
from sheeprl.reporting.history import History
from tests.support import tiny

MISTAKES = [
    (["algo.replay_ration=1"], "Did you mean algo.replay_ratio?"),
    (["+algo.world_model.discret_size=1"], "Did you mean algo.world_model.discrete_size?"),
    (["total_steps=1"], "Did you mean algo.total_steps?"),
    (["algo.actor.optimizer.lrr=1"], "Did you mean algo.actor.optimizer.lr?"),
    (["algo.actor.optimizer.lr=-1"], "algo.actor.optimizer is not valid"),
    (["algo.dense_act=torch.nn.Silu"], "algo.dense_act=torch.nn.Silu cannot be imported"),
    (["exp=dreamer_v3_cartpol"], "Did you mean dreamer_v3_cartpole?"),
    (["algo=ppo"], "no preset algo=ppo"),
    (["env.id=CartPol-v1"], "Did you mean CartPole-v1?"),
    (["env.id=nowhere:X-v0"], "module nowhere, which is not installed or in this folder. Run from the folder"),
    (["env.id=json:Unregistered"], "env.wrapper._target_=module.Class"),
    (["env.id=CartPole-v1", "env=atari"], "Add env=gym"),
    pytest.param(
        ["env=dmc", "env.id=walker_wlak", "env.sync_env=False"], "Did you mean walker_walk?", marks=pytest.mark.dmc
    ),
    (["env.wrapper.sutton=True"], "takes no argument sutton"),
    (["algo.dense_units=0"], "algo.dense_units=0 is not valid"),
    (["buffer.size=-5"], "buffer.size=-5 is not valid"),
    (["algo.total_steps=1.5"], "algo.total_steps=1.5 is not valid"),
    (["env.screen_size=84"], "32, 64, 96 or 128"),
    (["buffer.size=9"], "Raise it to at least 10"),
    (["algo.mlp_keys.encoder=state"], "algo.mlp_keys.encoder=[state]"),
    (["seed=1,2"], "Add -m"),
    (["seed", "1"], "key=value"),
    (["logs/runs/my_run"], "checkpoint.resume_from= to train on"),
    (["--sweep"], "Unrecognized arguments"),
    (["seed=${nothing}"], "cannot be resolved"),
    (["eval.stop_at_return=3"], "Set eval.every"),
    (["checkpoint.resume_from=auto"], "run_name=my_run"),
    (["algo.train_between_episodes=True", "fabric.devices=2"], "single rank"),
    (["fabric.num_nodes=2"], "MASTER_ADDR"),
    pytest.param(
        ["fabric.accelerator=gpu"],
        "Use fabric.accelerator=cpu",
        marks=pytest.mark.skipif(torch.cuda.is_available(), reason="has a GPU"),
    ),
]


@pytest.mark.parametrize(("typed", "message"), MISTAKES)
@pytest.mark.slow
def test_a_mistake_exits_2_with_one_line_before_any_folder_is_made(typed, message, command):
    ended = command(*tiny.arguments(*typed))
    assert (ended.code, ended.out, ended.err.count("\n")) == (2, "", 1)
    assert message in ended.err
    assert not Path("logs").exists()


@pytest.mark.parametrize(
    ("module", "typed", "extra"), [("ale_py", "env=atari", "atari"), ("wandb", "logger@metric.logger=wandb", "wandb")]
)
def test_a_missing_extra_is_named(module, typed, extra, command, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    ended = command(*tiny.arguments(typed))
    assert ended.code == 2 and f'pip install ".[{extra}]"' in ended.err and not Path("logs").exists()


def test_hydra_full_error_shows_the_traceback(command, monkeypatch):
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    assert "Traceback" in command("exp=nothing").err


@pytest.mark.parametrize("arguments", [["sheeprl.py"], ["-m", "sheeprl", "--help"], ["sheeprl_eval.py", "--help"]])
@pytest.mark.slow
def test_help_comes_without_importing_torch(arguments):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *arguments], cwd=tiny.ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0 and "checkpoint_path=" in result.stdout
    assert " torch\n" not in result.stderr and " hydra\n" in result.stderr
    assert "dreamer_v3_pendulum" in result.stdout or "eval" in arguments[0]


def test_cfg_prints_the_config(command):
    assert yaml.safe_load(command("--cfg", "job", "exp=dreamer_v3", "seed=7").out)["seed"] == 7


@pytest.mark.slow
def test_odd_text_in_folders_and_ids_works_and_prints_as_typed(command):
    odd = ["log_root=my [bold] runs/é", *tiny.own_env("Counter"), "env.id=Mon [red]Env/v0: é"]
    ended = command(*tiny.arguments(*odd))
    assert "Mon [red]Env/v0: é x 2" in ended.out and "my [bold] runs/é/dreamer_v3/Mon [red]Env_v0_ é/" in ended.out
    _, argument = shlex.split(ended.out.partition("Evaluate with: ")[2])
    assert command(argument, entry="evaluate").code == 0
    assert command(argument.replace("checkpoint_path", "checkpoint.resume_from"), "algo.total_steps=80").code == 0
    assert command("my [bold] runs", "--tag", "Loss/value_loss", entry="plot").code == 0


@pytest.mark.slow
def test_evaluation_prints_and_writes_its_results_and_repeats_with_a_seed(command):
    run = tiny.train()
    printed = [
        command(f"checkpoint_path={run}", "episodes=3", f"seed={seed}", entry="evaluate").out for seed in (5, 5, 6)
    ]
    a, b, c = (json.loads((run / f"evaluation/version_{n}/results.json").read_text()) for n in range(3))
    assert a == b and a["returns"][1:] == c["returns"][:2] and a["returns"] == a["lengths"]
    assert a["mean"] == pytest.approx(sum(a["returns"]) / 3)
    assert f"Mean return {a['mean']:.2f} +/- {a['std']:.2f} over 3 episodes" in printed[0]


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("episode=3", "Did you mean episodes?"),
        ("env.id=Acrobot-v1", "does not fit the checkpoint"),
        ("env.idd=1", "Did you mean env.id?"),
    ],
)
def test_a_mistake_in_evaluation_exits_2(typed, message, command):
    ended = command(f"checkpoint_path={tiny.train()}", typed, entry="evaluate")
    assert ended.code == 2 and message in ended.err


@pytest.mark.slow
def test_a_sweep_gives_each_run_its_own_folder(command):
    ended = command(
        "-m",
        *tiny.arguments("seed=0,1", "algo.gamma=0.5,0.9", "log_root=é [x]", "run_name=s ${seed}", "env.frame_stack=1"),
    )
    runs = [History(file.parent).config for file in Path("é [x]").rglob("config.yaml")]
    assert ended.code == 0 and {run["run_name"] for run in runs} == {"s 0", "s 1"}
    assert sorted((run["seed"], run["algo.gamma"]) for run in runs) == [(0, 0.5), (0, 0.9), (1, 0.5), (1, 0.9)]


@pytest.mark.slow
def test_a_sweep_runs_through_the_submitit_launcher(command):
    assert command("-m", "hydra/launcher=submitit_local", *tiny.arguments("seed=0,1")).code == 0
    assert len(list(Path("logs").rglob("ckpt_60_0.ckpt"))) == 2


def test_an_evaluation_that_may_never_end_says_how_to_limit_it(command, monkeypatch):
    monkeypatch.setattr(episodes, "_LONG_EPISODE", 3)
    ended = command(*tiny.arguments("algo.total_steps=24", "algo.run_test=True"))
    assert ended.code == 0 and ended.err.count("set env.max_episode_steps") == 1


def test_a_run_that_cannot_be_written_to_is_evaluated_into_output_dir(command):
    run = tiny.train()
    (run / "evaluation").write_text("")  # stands in for permissions, which root would not heed
    before, ended = tiny.contents(run), command(f"checkpoint_path={run}", entry="evaluate")
    assert ended.code == 2 and "output_dir" in ended.err
    assert command(f"checkpoint_path={run}", "output_dir=my résults [1]", entry="evaluate").code == 0
    assert Path("my résults [1]/version_0/results.json").exists() and tiny.contents(run) == before


def test_a_name_whose_newest_version_has_no_checkpoint_evaluates_the_one_before_and_says_so(command):
    run = tiny.train()
    run.with_name("version_1").mkdir()
    ended = command(f"checkpoint_path={run.parent}", "episodes=1", entry="evaluate")
    assert ended.code == 0 and "version_1 has no checkpoint yet, so version_0 is used" in ended.err


def test_a_caller_gets_its_process_back_as_it_was(monkeypatch):
    Path("my_env.py").write_text("from tests.support.envs import Counter")
    monkeypatch.setenv("MUJOCO_GL", "egl")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")

    def state():
        levels = logging.root.manager.disable, logging.getLogger("lightning.fabric").level
        return list(sys.path), dict(os.environ), sys.stdout, levels, signal.getsignal(signal.SIGTERM)

    tiny.train("algo.total_steps=2")  # importing Lightning sets its logger up
    monkeypatch.setattr(logging.root.manager, "disable", logging.DEBUG)
    before = state()
    run = tiny.train("env.wrapper._target_=my_env.Counter", "torch_use_deterministic_algorithms=True")
    sheeprl.load(run).make_env()
    assert state() == before and not torch.are_deterministic_algorithms_enabled()
