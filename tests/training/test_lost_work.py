"""Whatever goes wrong around a run, its work is kept, and so are the user's other files."""

import errno
import os
import re
import stat
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.fabric.loggers import CSVLogger

import sheeprl
from sheeprl.data.files import NpzWriter
from sheeprl.runs import checkpoint
from sheeprl.runs.folder import RunFolder
from sheeprl.training import reporter
from tests.support import tiny
from tests.support.commands import RUN

NAMED = ["root_dir=.", "run_name=run"]


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt, ZeroDivisionError])
@pytest.mark.parametrize("step", [40, 60])
def test_a_run_is_saved_before_its_callbacks_error_is_raised(error, step):
    with pytest.raises(error):
        settings = tiny.arguments(*NAMED, "checkpoint.save_last=False")
        sheeprl.train(settings, callback=lambda now, _: now < step or raising(error)())
    assert tiny.last_checkpoint(RUN)["policy_step"] == step


def test_a_run_is_saved_before_the_error_of_an_evaluation_is_raised(monkeypatch):
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr(reporter, "play", raising(ZeroDivisionError))
        tiny.train(*NAMED, "eval.every=40")
    tiny.assert_same_run(tiny.resume(RUN), tiny.train())


@pytest.mark.parametrize("method", ["log_metrics", "save", "finalize"])
def test_a_loggers_failure_is_told_once_and_the_run_goes_on(method, monkeypatch, capsys):
    monkeypatch.setattr(CSVLogger, method, raising(ConnectionError("no server")))
    assert tiny.last_checkpoint(tiny.train("logger@metric.logger=csv"))["finished"] == "algo.total_steps"
    assert capsys.readouterr().err.count("no server") == 1


def test_by_default_the_clock_saves_within_five_minutes():
    assert 0 < tiny.config().checkpoint.every_minutes <= 5


@pytest.mark.slow
def test_saves_by_the_clock_change_no_result_and_push_out_no_other_checkpoint():
    run = tiny.train("checkpoint.every_minutes=1e-9", "checkpoint.every=14", "checkpoint.keep_last=3")
    assert [int(file.name.split("_")[1]) for file in RunFolder(run).checkpoints()] == [42, 56, 58, 60]
    tiny.assert_same_run(run, tiny.train("run_name=plain"))


@pytest.mark.parametrize(("writes", "advice"), [(0, "start again"), (1, "resume from .* ckpt_20_0.ckpt is intact")])
def test_after_a_full_disk_the_advice_is_true(writes, advice, monkeypatch):
    steps = iter([checkpoint.write] * writes + [raising(OSError(errno.ENOSPC, "No space"))])
    monkeypatch.setattr(checkpoint, "write", lambda *args: next(steps)(*args))
    with pytest.raises(RuntimeError, match=advice):
        tiny.train("checkpoint.every=20")


def test_a_file_system_that_cannot_sync_a_folder_still_saves(monkeypatch):
    sync, fail = os.fsync, raising(OSError(errno.EINVAL, "Invalid argument"))
    monkeypatch.setattr(os, "fsync", lambda file: fail() if stat.S_ISDIR(os.fstat(file).st_mode) else sync(file))
    assert tiny.last_checkpoint(tiny.train())["policy_step"] == 60


def test_files_that_windows_finds_open_elsewhere_are_replaced_and_deleted_later(monkeypatch):
    def refusing_once(method):
        def patched(path, *args, **options):
            if path.exists() and (".ckpt" in path.name or path.suffix == ".npy") and path not in refused:
                refused.add(path)
                raise PermissionError(errno.EACCES, "in use")
            return method(path, *args, **options)

        return patched

    refused = set()
    for name in ("replace", "unlink"):
        monkeypatch.setattr(Path, name, refusing_once(getattr(Path, name)))
    run = tiny.train("checkpoint.every=20", "checkpoint.keep_last=1", "buffer.size=32")
    assert [file.name for file in RunFolder(run).checkpoints()] == ["ckpt_40_0.ckpt", "ckpt_60_0.ckpt"]


def test_two_writers_in_one_folder_keep_each_others_episodes():
    writers = [NpzWriter(Path("played")) for _ in range(2)]
    for number in range(4):
        writers[number % 2].write({"rewards": np.array([number])})
    assert [np.load(file)["rewards"][0] for file in sorted(Path("played").iterdir())] == [0, 1, 2, 3]


@pytest.mark.parametrize(("entry", "name"), [("plot", "curves.png"), ("export", "policy.onnx")])
def test_a_command_does_not_replace_a_file_by_its_default_name(entry, name, command):
    Path(name).write_text("mine")
    ended = command("checkpoint_path=logs", entry=entry)
    assert ended.code == 2 and f"{name} exists" in ended.err and Path(name).read_text() == "mine"


@pytest.mark.parametrize(("share", "windows"), [(0.001, 1), (0.999, 2)])
def test_any_share_of_data_leaves_each_side_a_window(share, windows, capsys):
    tiny.train(f"data.source={tiny.train()}", f"data.share={share}")
    assert f"{windows} of each batch's 3 windows" in capsys.readouterr().out


@pytest.mark.slow
def test_runs_in_threads_give_what_they_give_alone():
    runs, output = [], sys.stdout
    threads = [threading.Thread(target=lambda n=n: runs.append(tiny.train(f"run_name={n}"))) for n in range(3)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    alone = tiny.train()
    assert len(runs) == 3 and sys.stdout is output
    for run in runs:
        tiny.assert_same_run(run, alone)


class Float64:
    def __enter__(self):
        torch.set_default_dtype(torch.float64)

    def __exit__(self, *_):
        assert torch.get_default_dtype() == torch.float64
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "state", [torch.no_grad, torch.inference_mode, Float64, lambda: torch.autocast("cpu"), lambda: torch.device("meta")]
)
@pytest.mark.slow
def test_the_callers_torch_settings_change_nothing(state):
    def trained_and_played():
        run = tiny.train(recipe="small")
        policy = sheeprl.load(run, greedy=True)
        policy([0, 1, 0, 1])
        return run, (policy.value(), policy.imagine(horizon=2).values.tolist(), sheeprl.evaluate(run, 1)["returns"])

    with state():
        run, played = trained_and_played()
    plain, expected = trained_and_played()
    tiny.assert_same_run(run, plain)
    assert played == expected


def test_an_agent_with_float64_scales_names_the_device_that_can_hold_them():
    with pytest.raises(ValueError, match="mps lacks"):
        sheeprl.load(tiny.train(recipe="small"), device="mps")


@pytest.mark.slow
def test_wandbs_offline_mode_ends_with_its_run(monkeypatch):
    monkeypatch.delenv("WANDB_MODE", raising=False)
    before = {name for name in os.environ if name.startswith("WANDB")}
    tiny.train("logger@metric.logger=wandb", "metric.logger.offline=True")
    assert {name for name in os.environ if name.startswith("WANDB")} == before


@pytest.mark.slow
def test_a_job_that_submitit_requeues_goes_on_in_its_own_folder(command, monkeypatch, before_update):
    """The launcher's `checkpoint` submits the same call again, if `max_num_timeout` lets it."""
    import signal

    from hydra_plugins.hydra_submitit_launcher.submitit_launcher import SlurmLauncher

    def launch(launcher, jobs, initial_job_idx):
        assert launcher.params["max_num_timeout"] > 0
        arguments = (list(jobs[0]), "hydra.sweep.dir", 0, "job", Singleton.get_state())
        before_update(lambda number, _: number == 3 and signal.raise_signal(signal.SIGUSR2))
        with pytest.raises(KeyboardInterrupt):
            launcher(*arguments)
        before_update(lambda number, _: numbers.append(number))
        again = launcher.checkpoint(*arguments)
        return [again.function(*again.args)]

    from hydra.core.singleton import Singleton

    numbers = []
    monkeypatch.setattr(SlurmLauncher, "launch", launch)
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "local")
    monkeypatch.setenv("SUBMITIT_LOCAL_JOB_ID", "7")
    assert command("-m", "hydra/launcher=submitit_slurm", *tiny.arguments()).code == 0
    assert numbers == [*range(4, 11)] and len(list(Path("logs").rglob("episodes.csv"))) == 1


@pytest.mark.parametrize(("code", "requeued"), [(143, True), (0, False), (1, False)])
def test_the_manuals_slurm_script_requeues_a_run_that_was_stopped_and_no_other(code, requeued):
    script = re.search(r"```\w+\n(#!/bin/bash.*?)```", (tiny.ROOT / "howto/checkpoints.md").read_text(), re.S)[1]
    stand_ins = f'SLURM_JOB_ID=7; srun() {{ return {code}; }}; scontrol() {{ echo "$@"; }}\n'
    ended = subprocess.run(["bash", "-c", stand_ins + script], capture_output=True, text=True)
    assert (ended.stdout, ended.returncode) == ("requeue 7\n" * requeued, code)
