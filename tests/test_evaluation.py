"""Choosing the best checkpoint, comparing policies, aggregating scores, and sharing an agent."""

import csv
import json
import math
import runpy
import sys
import time
from itertools import product
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import sheeprl
from sheeprl.evaluation.results import summarize
from sheeprl.reporting import aggregates
from sheeprl.reporting.history import History
from tests.support import tiny
from tests.support.envs import Counter, HighestLegal


class Lottery(Counter):
    """Pays its episode's luck times `stake` plus the action. It tells a cost of 1, 2, 3, ... or `costs[0]`."""

    costs = None

    def __init__(self, length=3, stake=1):
        super().__init__(length)
        self.stake = stake

    def reset(self, *, seed=None, options=None):
        observation, _ = super().reset(seed=seed)
        self.luck = self.np_random.random() + (options or {}).get("bonus", 0)
        return observation, {"cost": 100}

    def step(self, action):
        *rest, _ = super().step(action)
        return *rest, {"cost": self.costs[0] if self.costs else self.steps, "luck": self.luck}

    def pay(self, action):
        return self.stake * self.luck + action


LOTTERY = ["env.id=Lottery", f"env.wrapper._target_={__name__}.Lottery"]


def always_two(observation):
    return 2


def best(run, name="best.ckpt"):
    return torch.load(run / "checkpoint" / name)["policy_step"]


def test_every_evaluation_plays_the_same_episodes_and_the_final_test_others():
    history = History(tiny.train(*LOTTERY, "eval.every=20", "env.info_keys=[luck]", "algo.run_test=True"))
    (first, *later), (final,) = history.scalars("Eval/luck")[1], history.scalars("Test/luck")[1]
    assert later == [first] * 2 and final != first


@pytest.mark.parametrize(
    ("mode", "goal", "chosen", "end"), [("min", "null", 40, 60), ("max", "null", 60, 60), ("min", 2, 40, 40)]
)
def test_the_mode_picks_the_best_checkpoint_and_stops_the_run(mode, goal, chosen, end, monkeypatch):
    monkeypatch.setattr(Lottery, "costs", [5, 2, 7, 7])
    settings = tiny.arguments(
        *LOTTERY, "eval.every=20", "eval.metric=cost", f"eval.mode={mode}", f"eval.stop_at_return={goal}"
    )
    run = sheeprl.train(settings, callback=lambda *_: Lottery.costs.pop(0))
    assert (best(run), tiny.last_checkpoint(run)["policy_step"]) == (chosen, end)


def test_a_metric_that_the_env_never_gives_saves_the_run_and_lists_the_keys():
    with pytest.raises(ValueError, match=r"Did you mean cost\?.*which are: cost, luck"):
        tiny.train(*LOTTERY, "eval.every=20", "eval.metric=cots", "root_dir=.", "run_name=a")
    assert best(tiny.resume("logs/runs/a", "eval.metric=cost")) == 20


@pytest.mark.parametrize("more", [[], ["env.action_repeat=2"], ["env.vectorized=True"]])
@pytest.mark.slow
def test_an_info_key_is_reduced_over_every_frame_of_an_episode_but_not_its_reset(more):
    vector = "env.vectorized=True" in more
    make = (
        (lambda num_envs: gym.vector.SyncVectorEnv([lambda: Lottery(5)] * num_envs)) if vector else lambda: Lottery(5)
    )
    for kind, expected in {"sum": 15, "mean": 3, "max": 5, "min": 1, "last": 5}.items():
        run = sheeprl.train(tiny.arguments(f"env.info_keys={{cost: {kind}}}", "algo.total_steps=24", *more), env=make)
        assert {episode["cost"] for episode in tiny.episodes(run)} == {expected}


@pytest.mark.parametrize(
    ("change", "afresh"),
    [("eval.mode=min", True), ("env.wrapper.length=2", True), ("eval.episodes=3", True), ("env.num_envs=3", False)],
)
def test_a_resume_that_measures_something_else_keeps_the_old_best_beside_the_new(change, afresh):
    run = tiny.resume(tiny.train(*LOTTERY, "eval.every=20", "eval.metric=luck"), "algo.total_steps=81", change)
    assert (best(run, "best_20.ckpt"), best(run)) == (20, 80) if afresh else best(run) == 20


def test_the_interval_is_students():
    """t is 12.706 for one degree of freedom, and 2.776 for four."""
    assert summarize([1, 3, None])["interval"] == pytest.approx([2 - 12.706, 2 + 12.706], abs=1e-3)
    assert summarize([1, 2, 3, 4, 5])["interval"][1] == pytest.approx(3 + 2.776 * math.sqrt(2.5 / 5), abs=1e-3)
    assert summarize([4]) == {"mean": 4, "interval": None}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_baselines_play_the_same_episodes_of_each_scenario(encoding, command):
    run = tiny.train(*LOTTERY)
    cases = "rich/1.5: {seed: 3, reset_options: {bonus: 1e1}}\r\n2024: {env: {wrapper: {stake: 0}}}\r\n"
    Path("cases.yaml").write_text(cases, encoding)
    typed = [
        f"checkpoint_path={run}",
        "episodes=4",
        "scenarios=cases.yaml",
        f"baselines=[random,{__name__}.always_two,{run}]",
    ]
    out = command(*typed, entry="evaluate").out
    found = json.loads((run / "evaluation/version_0/results.json").read_text())
    (rich, plain), (_, rule, itself) = found["scenarios"].values(), found["baselines"].values()
    lucks = [np.random.default_rng(seed).random() + 10 for seed in range(3, 7)]
    assert rule["returns"] == pytest.approx([3 * luck + 6 for luck in lucks] + [6] * 4)
    assert found["returns"] == rich["returns"] + plain["returns"] and found["seeds"] == [3, 4, 5, 6, 42, 43, 44, 45]
    assert rule["differences"]["return"]["mean"] == pytest.approx(rule["mean"] - found["mean"])
    assert itself["differences"]["return"] == {"mean": 0, "interval": [0, 0]} and "0 (0 to 0)" in out
    assert (found["policy_step"], found["greedy"], plain["env"]["wrapper"]["stake"]) == (60, False, 0)
    assert found["checkpoint"].endswith("ckpt_60_0.ckpt") and found["versions"]["torch"] in torch.__version__


def test_random_play_obeys_the_mask_and_a_rule_may_be_any_function():
    run = sheeprl.train(tiny.arguments("dry_run=True"), env=HighestLegal)
    rules = ["random", lambda seen: np.flatnonzero(seen["action_mask"])[-1], lambda seen: seen["action_mask"].argmax()]
    found = sheeprl.evaluate(run, 20, env=HighestLegal, baselines=rules)["baselines"]
    random, highest, lowest = (own["mean"] for own in found.values())
    assert 1 < random < 2 and (highest, lowest) == (3, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scenarios": {"a": {"sead": 1}}}, "In the scenario a: sead"),
        ({"scenarios": "none.yaml"}, "cannot be read"),
        ({"scenarios": {"a": 3}}, "cases by name"),
        ({"baselines": ["no/run"]}, "neither random"),
        ({"watch": True}, "env.capture_video"),
    ],
)
def test_a_mistake_is_named_before_anything_is_played(options, message, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    run = tiny.train("dry_run=True")
    with pytest.raises(ValueError, match=message):
        sheeprl.evaluate(run, **options)
    assert not list(run.rglob("evaluation/*"))


def test_watching_draws_each_frame_at_the_envs_rate_and_changes_no_result(monkeypatch):
    import pygame

    class Lit(Counter):
        render_mode, metadata = "rgb_array", {"render_fps": 20}

        def render(self):
            return np.full((8, 8, 3), self.steps / 10)

    run, drawn = sheeprl.train(tiny.arguments("dry_run=True"), env=Lit), []
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.delenv("SHEEPRL_CHOSE_SDL_DRIVER", raising=False)
    monkeypatch.setattr(
        pygame.display, "flip", lambda: drawn.append((pygame.display.get_surface().get_at((0, 0)).r, time.time()))
    )
    assert sheeprl.evaluate(run, 1, env=Lit, watch=True)["returns"] == sheeprl.evaluate(run, 1, env=Lit)["returns"]
    assert [red for red, _ in drawn] == [0, 26, 51, 76] and drawn[-1][1] - drawn[0][1] > 0.12


def test_a_pettingzoo_env_is_called_multi_agent():
    with pytest.raises(ValueError, match="multi-agent"):
        sheeprl.train(tiny.arguments(), env=lambda: type("Game", (), {"possible_agents": ["a", "b"]})())


def test_an_exported_checkpoint_acts_and_starts_a_run_and_holds_nothing_else(command):
    run = tiny.train()
    assert command(f"checkpoint_path={run}", "out=to/agent.ckpt", entry="export").code == 0
    assert not torch.load("to/agent.ckpt").keys() & {"learner", "ranks", "schedule"}
    assert sheeprl.evaluate("to/agent.ckpt", 3)["returns"] == sheeprl.evaluate(run, 3)["returns"]
    started = tiny.train("checkpoint.init_from=to/agent.ckpt", "algo.total_steps=2")
    assert tiny.same_weights(tiny.last_checkpoint(started), tiny.last_checkpoint(run))
    assert command(f"checkpoint_path={run}", f"out={run}/checkpoint/ckpt_60_0.ckpt", entry="export").code == 2


@pytest.mark.slow
def test_an_onnx_file_has_the_opset_that_was_asked_for(command):
    import onnx

    run = tiny.train("dry_run=True")
    assert "opset 18" in command(f"checkpoint_path={run}", "opset=18", entry="export").out
    assert onnx.load("policy.onnx").opset_import[0].version == 18
    assert command(f"checkpoint_path={run}", "opset=7", "out=old.onnx", entry="export").code == 2


def test_aggregates_and_their_intervals_equal_those_of_every_possible_redrawing():
    tasks = [np.array([0.0, 1, 5]), np.array([10.0, 14]), np.array([3.0])]
    statistics = {
        aggregates.mean: lambda a, b: (sum(a) / 3 + sum(b) / 2 + 3) / 3,
        aggregates.median: lambda a, b: sorted([sum(a) / 3, sum(b) / 2, 3])[1],
        aggregates.interquartile_mean: lambda a, b: sum(sorted([*a, *b, 3])[1:-1]) / 4,
    }
    for statistic, plain in statistics.items():
        every = [plain(a, b) for a in product(tasks[0], repeat=3) for b in product(tasks[1], repeat=2)]
        value, low, high = aggregates.with_interval(statistic, tasks)
        assert value == pytest.approx(plain(*tasks[:2]))
        for end, share in ((low, 0.025), (high, 0.975)):
            assert np.quantile(every, share - 0.01) - 1e-9 <= end <= np.quantile(every, share + 0.01) + 1e-9


def test_the_aggregate_table_normalizes_and_names_a_task_that_an_experiment_lacks(command):
    scores = [("a", "ALE/Pong-v5", 14.6), ("a", "ALE/Boxing-v5", 6.1), ("a", "ALE/Krull-v5", 0)]
    scores += [("b", "ALE/Pong-v5", -20.7), ("b", "ALE/Boxing-v5", 0.1)]
    for name, game, score in scores:
        run = tiny.train(*LOTTERY, f"env.id={game}", f"exp_name={name}_{game}", "algo.total_steps=2")
        (run / "episodes.csv").write_text(f"policy_step,env,return,length\n2,0,{score},1\n")
    ended = command("logs", "--aggregate", "--normalize", "human", "--out", "all.csv", entry="plot")
    rows = {row["experiment"]: row for row in csv.DictReader(Path("all.csv").read_text().splitlines())}
    assert [float(rows[name]["mean"]) for name in "ab"] == pytest.approx([0.75, 0])
    assert rows["b"]["missing"] == "ALE/Krull-v5" and "b lacks ALE/Krull-v5" in ended.err


@pytest.mark.slow
def test_the_battery_example_ends_with_its_table(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", "512"])
    results = runpy.run_path(str(tiny.ROOT / "examples/battery.py"), run_name="__main__")["results"]
    assert results["baselines"]["rule"]["mean"] > results["baselines"]["random"]["mean"]
    assert "Mean cost (95% interval)" in capsys.readouterr().out and len(results["scenarios"]) == 3
