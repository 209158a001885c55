import re
import time
from dataclasses import replace

import pytest

from sheeprl.reporting import display
from sheeprl.reporting.summary import Resources, advice
from tests.support import tiny

ROOMY = Resources(
    ranks=1, threads=1, replay_bytes=10**6, free_disk=10**9, free_memory=10**9, unused_gpu=False, helped=False
)


def test_plain_lines_keep_coming_and_moving_within_one_burst_of_updates(monkeypatch, before_update, capsys):
    monkeypatch.setattr(display, "PLAIN_LINE_SECONDS", 0.02)
    before_update(lambda *_: time.sleep(0.1))
    tiny.train("algo.per_rank_pretrain_steps=8", "algo.total_steps=22")
    printed = capsys.readouterr().out
    assert len(set(re.findall(r"training \| step 22/22 \| (\d) updates", printed))) > 4
    assert (
        re.search(r"\d updates/s \| return .* \| envs \d+%, acting \d+%, updates \d+% \| ETA 0:00:0\d", printed)
        and "\x1b" not in printed
    )


def test_the_final_test_is_shown_with_the_final_counts(monkeypatch):
    seen, during = {}, display.Display.during

    def watched(screen, phase):
        seen[phase] = screen.status.step, screen.status.updates
        return during(screen, phase)

    monkeypatch.setattr(display.Display, "during", watched)
    tiny.train("algo.run_test=True")
    assert seen["evaluating"] == (60, 10)


@pytest.mark.parametrize(
    ("value", "shown"),
    [(0.00123, "0.00123"), (499.61, "499.6"), (4e3, "4,000"), (9999.7, "10,000"), (-69077.9, "-69,078")],
)
def test_returns_and_info_can_be_read_in_any_units(value, shown):
    status = display.Status()
    status.total_steps = 10
    status.add_episode(value, {"cost": value})
    assert {f"return {shown}", f"cost {shown}"} < set(status.figures())


@pytest.mark.parametrize("columns", [80, 200])
def test_the_live_display_fits_the_terminal_in_two_lines(columns, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(columns))
    screen = display.Display()
    screen.status.total_steps, screen.status.total_updates, screen.status.phase = 5_000_000, 10**6, "evaluating"
    screen.status.advance(1_234_567, 999_999)
    with screen.console.capture() as capture:
        screen.console.print(screen._render())
    first, second = capture.get().splitlines()
    assert "evaluating" in first and "25%" in first and "step 1,234,567/5,000,000" in second


@pytest.mark.parametrize(
    ("overrides", "resources", "expected"),
    [
        ([], {}, []),
        (["buffer.size=50"], {}, ["only 5 windows per env"]),
        (["algo.total_steps=1e6"], {}, ["only 0.10% of the run"]),
        (["env=atari", "env.action_repeat=1"], {}, ["env.action_repeat=4"]),
        (["fabric.strategy=ddp"], {}, ["gains nothing on one device"]),
        (["env.wrapper._target_=maze.Maze"], {}, ["an env.id of its own"]),
        (["env.wrapper._target_=maze.Maze", "env.id=Maze"], {}, []),
        ([], {"unused_gpu": True}, ["fabric.accelerator=gpu"]),
        ([], {"free_disk": 10, "free_memory": 10}, ["the disk has 10 bytes"]),
        (["buffer.memmap=False"], {"free_memory": 10}, ["10 bytes of RAM"]),
    ],
)
def test_each_wasteful_setting_gets_one_line_of_advice(overrides, resources, expected):
    lines = advice(tiny.config(*overrides), 1, replace(ROOMY, **resources))
    assert all(part in line for part, line in zip(expected, lines, strict=True))
