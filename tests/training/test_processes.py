"""Real processes, and what can happen to them."""

import os
import shlex
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.support import tiny
from tests.support.commands import ENDLESS, RUN, assert_all_exit

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and limits")]


@pytest.mark.parametrize(
    ("name", "code"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGUSR1", 143), ("SIGUSR2", 143), ("SIGHUP", 143)]
)
def test_a_signal_to_the_whole_group_saves_and_prints_a_command_that_resumes_exactly(name, code, process, command):
    running = process([*ENDLESS, "env.sync_env=False", "algo.replay_ratio=2"])
    running.wait_for_training()
    workers = running.children()
    running.signal_group(getattr(signal, name))
    assert running.exit_code() == code and "Traceback" not in running.output and "failed" not in running.output
    assert_all_exit(workers)
    total = f"algo.total_steps={tiny.last_checkpoint(RUN)['policy_step'] + 10}"
    assert command(*shlex.split(running.output.partition("Resume with: ")[2])[1:], total).code == 0
    tiny.assert_same_run(RUN, tiny.train(total, "buffer.size=1e5", "algo.replay_ratio=2"))


@pytest.mark.parametrize("ending", ["second Ctrl-C", "SIGKILL"])
def test_no_worker_outlives_the_run_even_in_the_middle_of_a_step(ending, process):
    running = process([*ENDLESS, *tiny.own_env("Faulty", fault="hang"), "env.sync_env=False", "env.num_envs=1"])
    running.wait_until(lambda: any(Path().glob("failure_*")))
    workers = running.children()
    if ending == "SIGKILL":
        running.process.kill()
    else:
        running.signal_group(signal.SIGINT)
        time.sleep(0.5)
        running.signal_group(signal.SIGINT)
    assert running.exit_code() == (-9 if ending == "SIGKILL" else 130)
    assert_all_exit(workers)


def test_a_live_run_is_refused_and_a_dead_one_leaves_no_lock(process, command):
    running = process(ENDLESS)
    running.wait_for_training()
    os.kill(running.process.pid, signal.SIGSTOP)
    for arguments in ([f"checkpoint.resume_from={RUN}"], [*ENDLESS, "checkpoint.resume_from=auto"]):
        ended = command(*arguments)
        assert ended.code == 2 and "Another process is training" in ended.err
    running.close()
    assert (
        command(
            f"checkpoint.resume_from={RUN}", f"algo.total_steps={tiny.last_checkpoint(RUN)['policy_step'] + 4}"
        ).code
        == 0
    )


@pytest.mark.parametrize(
    ("limit", "overrides"), [(20_000, []), (1_000_000, [*tiny.own_env("OfSpaces", kind="images"), "buffer.size=3000"])]
)
def test_a_disk_that_refuses_a_checkpoint_or_a_segment_stops_the_run_with_the_last_checkpoint_intact(
    limit, overrides, process
):
    running = process([*ENDLESS, *overrides])
    running.wait_for_training()
    psutil.Process(running.process.pid).rlimit(psutil.RLIMIT_FSIZE, (limit, limit))
    assert running.exit_code() == 1 and "The disk is full" in running.output and "Traceback" not in running.output
    assert not list(RUN.rglob("*.tmp"))
    step = tiny.last_checkpoint(RUN)["policy_step"] + 4
    assert tiny.last_checkpoint(tiny.resume(RUN, f"algo.total_steps={step}"))["policy_step"] == step


def test_stops_of_every_kind_at_random_moments_changes_nothing(tmp_path):
    from benchmarks.faults import kill_and_resume

    tally = kill_and_resume(tmp_path, kills=6, overrides=[], seed=1)
    assert tally["stops"] == 6 and tally["after the buffer had wrapped"] > 0
