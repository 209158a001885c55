from pathlib import Path

import numpy as np
import pytest

from tests.support import tiny


def faulty(fault, sync=True, times=1):
    return [
        *tiny.own_env("Faulty", fault=fault, times=times),
        "env.num_envs=1",
        f"env.sync_env={sync}",
        "env.step_timeout=2",
    ]


def stored_rows(run):
    checkpoint = tiny.last_checkpoint(run)
    segments = checkpoint["ranks"][0]["replay"]["segments"]
    records = np.concatenate([np.load(run / "memmap_buffer/rank_0" / entry["file"]) for entry in segments])
    rows = records[: checkpoint["policy_step"], 0]
    return {"step": rows["f0"][:, 0], "reward": rows["f2"], "is_first": rows["f3"], "is_terminal": rows["f4"]}


@pytest.mark.parametrize(
    ("fault", "sync", "message"),
    [
        ("raise", True, "the motor burnt out"),
        ("raise", False, "the motor burnt out"),
        ("exit", True, "SystemExit(0)"),
        ("exit", False, "SystemExit(0)"),
        ("die", False, "died with exit code 7"),
        ("hang", False, "env.step_timeout=2"),
        ("hang", True, "env.step_timeout=2"),
        ("observation", True, "the observation 'state' is NaN"),
        ("reward", False, "the reward is inf"),
    ],
)
@pytest.mark.slow
def test_a_failed_env_is_rebuilt_with_one_warning_and_its_episode_is_cut(fault, sync, message, capsys):
    run = tiny.train(*faulty(fault, sync))
    (warning,) = capsys.readouterr().err.splitlines()
    assert message in warning and warning.startswith("Env 0 (Faulty) failed at policy step 23")
    rows = stored_rows(run)
    assert len(rows["step"]) == 60 and np.isfinite(rows["step"]).all() and np.isfinite(rows["reward"]).all()
    assert rows["step"][20:24].tolist() == [0, 1, 0, 1] and rows["is_first"][22]
    assert np.array_equal(rows["is_terminal"], rows["step"] == 4)
    assert {episode["length"] for episode in tiny.episodes(run)} == {4}


@pytest.mark.slow
def test_after_three_failures_in_a_row_the_run_saves_and_shows_the_envs_traceback(command):
    ended = command(*tiny.arguments(*faulty("raise", sync=False, times=3)))
    assert ended.code == 1 and "in step" in ended.err and "ZeroDivisionError: the motor burnt out" in ended.err
    (run,) = Path().glob("logs/runs/*/*/*/version_0")
    assert tiny.last_checkpoint(run)["policy_step"] == 27
    assert tiny.last_checkpoint(tiny.resume(run))["policy_step"] == 60
