import subprocess
import sys

import pytest

from benchmarks import learning, report


def test_a_run_that_fails_loses_no_result_and_only_the_missing_runs_follow(monkeypatch, tmp_path, capsys):
    ran = []

    def result_of(task, method, seed, folder):
        ran.append(seed)
        if ran == [10, 11]:
            raise subprocess.CalledProcessError(1, "sheeprl")
        return {"curve": [[4000, 30, -900], [8000, 60, -150]], "greedy": -100 - seed}

    monkeypatch.setattr(learning, "result_of", result_of)
    monkeypatch.setattr(
        sys, "argv", ["learning", *["--tasks", "Pendulum", "--methods", "ours", "--missing", "--out", "out"]]
    )
    with pytest.raises(subprocess.CalledProcessError):
        learning.main()
    assert [seed for _, _, seed in report.read(tmp_path / "out")] == [10, 12]

    learning.main()
    assert ran == [10, 11, 12, 11]
    assert "| ours | -110, -111, -112 |  | 60 s | 8,000, 60 s |" in capsys.readouterr().out
