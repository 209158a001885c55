"""Numbers from an env's `info`, in the logs and in evaluation."""

import json
from pathlib import Path

import pytest
import torch

import sheeprl
from sheeprl.envs.base import FinishedEpisode
from sheeprl.reporting import episode_log
from sheeprl.reporting.display import Status
from sheeprl.reporting.history import History, read_csv
from tests.support import tiny

GOAL = tiny.own_env("Goal", module="habits")


def test_info_reaches_the_curves_the_terminal_the_episodes_and_the_results(command, monkeypatch):
    shown, advance = set(), Status.advance
    monkeypatch.setattr(Status, "advance", lambda own, *args: shown.update(own.figures()) or advance(own, *args))
    keys = "env.info_keys=[cost,'=level',arm/speed,early,length,name,cots]"
    ended = command(*tiny.arguments(*GOAL, keys, "eval.every=60", "eval.episodes=9", "algo.run_test=True"))
    (run,) = Path().rglob("*_42/version_0")
    episodes = read_csv(run / "episodes.csv", "return")
    assert {(e["cost"], e["'=level"], e["early"], e["info/length"], e["length"]) for e in episodes} == {
        (1.5, 2, 9, 7, 3)
    }
    told = [e for e in episodes if "is_success" in e]
    assert {(e["is_success"], e["arm/speed"] == 2) for e in told} == {(1, True), (0, False)}
    assert History(run).scalars("Info/cost")[1].tolist() == [1.5] * 3 and "cost 1.5" in shown
    assert 0 < History(run).scalars("Info/is_success")[1].mean() < 1
    assert History(run).scalars("Eval/cost")[1].tolist() == [1.5] and ", is_success 0." in ended.out
    results = json.loads((run / "evaluation/version_0/results.json").read_text())
    assert results["is_success"] == [float(speed == 2) for speed in results["arm/speed"]]
    assert ended.err.count("info['name'] is not one number") == ended.err.count("Did you mean cost?") == 1


@pytest.mark.slow
def test_the_metric_picks_the_best_and_stops_the_run_on_the_evaluations_own_level():
    watching = [*GOAL, "env.wrapper.level=3", "eval.every=30", "eval.metric=is_success", "eval.stop_at_return=1"]
    hard, easy = tiny.train(*watching), tiny.train(*watching, "eval.env.wrapper.level=0")
    assert [tiny.last_checkpoint(run)["policy_step"] for run in (hard, easy)] == [60, 30]
    assert [torch.load(run / "checkpoint/best.ckpt")["score"] for run in (hard, easy)] == [0, 1]
    assert "is_success" not in tiny.episodes(easy)[0]
    assert sheeprl.evaluate(easy, episodes=2)["is_success"] == [1, 1]
    assert sheeprl.evaluate(easy, episodes=2, env={"wrapper": {"level": 3}})["is_success"] == [0, 0]


@pytest.mark.parametrize("saved_after", [1, 2])
def test_a_column_that_first_shows_after_a_checkpoint_is_no_damage_and_is_undone_by_a_resume(saved_after, tmp_path):
    episodes = [FinishedEpisode(0, 1.5, 2, info) for info in ({}, {"a,b": 1.0}, {"a,b": 2.0, "late": 3.0})]

    def write(log, episodes):
        for episode in episodes:
            log.add_columns([episode])
            log.add(7, [episode])
        return log.save(), log.crc32, list(log.info_keys)

    log = episode_log.EpisodeLog(tmp_path)
    size, crc32, keys = write(log, episodes[:saved_after])
    write(log, episodes[saved_after:])
    log.close()
    whole = 'policy_step,env,return,length,"a,b",late\n7,0,1.5,2,,\n7,0,1.5,2,1.0,\n7,0,1.5,2,2.0,3.0\n'
    assert log.path.read_text() == whole and not episode_log.find_damage(tmp_path, size, crc32, keys)
    log = episode_log.EpisodeLog(tmp_path, size, keys)
    write(log, episodes[saved_after:])
    log.close()
    assert log.path.read_text() == whole
    log.path.write_text(whole.replace("1.5", "2.5", 1))
    assert episode_log.find_damage(tmp_path, size, crc32, keys)
