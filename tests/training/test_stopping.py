"""Ways to stop a real process, all of which must save."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support import tiny
from tests.support.commands import ENDLESS, RUN, assert_all_exit

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals")]


def test_under_nohup_a_hangup_is_ignored(before_update):
    before_update(lambda *_: signal.raise_signal(signal.SIGHUP))
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert tiny.last_checkpoint(tiny.train())["finished"] == "algo.total_steps"
    finally:
        signal.signal(signal.SIGHUP, previous)


def test_a_handler_of_sigusr2_such_as_submitits_runs_once_the_run_is_saved_and_closed(before_update):
    before_update(lambda number, _: number == 3 and signal.raise_signal(signal.SIGUSR2))
    previous = signal.signal(signal.SIGUSR2, lambda *_: sys.exit(f"requeue at {tiny.last_checkpoint(RUN)['updates']}"))
    try:
        with pytest.raises(SystemExit, match="requeue at 3"):
            tiny.train("root_dir=.", "run_name=run")
    finally:
        signal.signal(signal.SIGUSR2, previous)
    before_update(lambda *_: None)
    tiny.assert_same_run(tiny.resume(RUN), tiny.train())


@pytest.mark.parametrize(
    "overrides",
    [
        ["env.sync_env=True", "env.step_timeout=null"],
        ["env.sync_env=False"],
        ["fabric.devices=2", "env.wrapper.only_in_a_child=True"],
    ],
    ids=["in this process", "in a worker", "on another rank"],
)
def test_sigterm_saves_and_ends_a_run_whose_env_hangs(overrides, process):
    hanging = [*tiny.own_env("Faulty", fault="hang"), "env.num_envs=1", "checkpoint.every=0"]
    running = process([*ENDLESS, *hanging, *overrides])
    running.wait_until(lambda: any(Path().glob("failure_*")))
    children = running.children()
    os.kill(running.process.pid, signal.SIGTERM)
    running.process.join(30)
    assert running.process.exitcode == 143 and "Traceback" not in running.output, running.output
    assert_all_exit(children)
    step = tiny.last_checkpoint(RUN)["policy_step"] + 10
    assert tiny.last_checkpoint(tiny.resume(RUN, f"algo.total_steps={step}"))["policy_step"] == step


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (None, 0)])
def test_a_closed_output_does_not_change_how_a_run_ends(stop, code):
    arguments = [*ENDLESS, *tiny.own_env("Talkative"), "env.sync_env=False", "env.num_envs=1", "algo.run_test=True"]
    command = [sys.executable, "-m", "sheeprl", *arguments, *([] if stop else ["algo.total_steps=300"])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        try:
            while b"Plan" not in (line := child.stdout.readline()):
                assert line
            child.stdout.close()
            while stop and not any(RUN.glob("checkpoint/*.ckpt")) and child.poll() is None:
                time.sleep(0.01)
            if stop:
                child.send_signal(stop)
            assert child.wait(120) == code
        finally:
            child.kill()
    assert {episode["length"] for episode in tiny.episodes(RUN)} == {3}
    assert stop or tiny.last_checkpoint(RUN)["policy_step"] == 300
