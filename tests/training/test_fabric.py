"""Fabric's callbacks, torchmetrics in `metric.aggregator`, and keys without effect."""

import numpy as np
import pytest
import torch
import yaml
from lightning.fabric import Fabric

import sheeprl
from sheeprl.nn import torch_internals
from sheeprl.nn.shortcuts import recording
from sheeprl.reporting.history import History
from tests.support import tiny

HOOKED = f"fabric.callbacks=[{__name__}.Hooks]"
MOST = ["metric.aggregator.metrics.Rewards/rew_avg._target_=torchmetrics.MaxMetric", "env.max_episode_steps=14"]
MOST += ["metric.aggregator.metrics.Loss/value_loss=torchmetrics.SumMetric"]


class Hooks:
    calls = []

    def on_train_start(self, step):
        self.calls[:] = [("start", step)]

    def on_log(self, step, metrics):
        self.calls.append(("log", step, "Params/replay_ratio" in metrics))

    def on_evaluation(self, step, metrics):
        self.calls.append(("evaluation", step, *metrics))

    def on_checkpoint(self, step, path):
        self.calls.append(("checkpoint", step, torch.load(path)["policy_step"]))

    def on_train_end(self, step):
        self.calls.append(("end", step))


def test_a_run_on_one_device_logs_and_calls_its_hooks_through_fabric(monkeypatch):
    logged, log_dict = [], Fabric.log_dict
    monkeypatch.setattr(Fabric, "log_dict", lambda *args: logged.append(args[2]) or log_dict(*args))
    tiny.train(HOOKED, "metric.log_every=40", "eval.every=40", "checkpoint.every=50")
    assert logged == [40, 60] and Hooks.calls == [
        ("start", 0),
        ("evaluation", 40, "Eval/return"),
        ("log", 40, True),
        ("checkpoint", 50, 50),
        ("log", 60, True),
        ("checkpoint", 60, 60),
        ("end", 60),
    ]


def test_a_stopped_run_ends_with_its_hook_and_a_resume_starts_at_its_step(interrupted):
    run = interrupted(2, HOOKED)
    assert Hooks.calls[-2:] == [("checkpoint", 28, 28), ("end", 28)]
    tiny.resume(run)
    assert Hooks.calls[0] == ("start", 28)


def test_an_aggregator_replaces_its_tags_mean_and_survives_a_resume(interrupted):
    run, plain = tiny.resume(interrupted(8, *MOST, "metric.log_every=60")), tiny.train(MOST[1], "metric.log_every=60")
    returns = [episode["return"] for episode in tiny.episodes(run)]
    assert History(run).scalars("Rewards/rew_avg")[1] == [max(returns)] != np.mean(returns)
    assert History(run).scalars("Loss/value_loss")[1] == pytest.approx(
        10 * History(plain).scalars("Loss/value_loss")[1]
    )


def test_the_originals_aggregator_and_callback_are_taken_as_it_writes_them(capsys):
    mean = {"_target_": "torchmetrics.MeanMetric", "sync_on_compute": "${metric.sync_on_compute}"}
    settings = {key: yaml.safe_load(x) for key, x in (text.split("=") for text in tiny.arguments())} | {
        "fabric.callbacks": [{"_target_": "sheeprl.utils.callback.CheckpointCallback", "keep_last": 5}],
        "metric.aggregator": {"_target_": "sheeprl.utils.metric.MetricAggregator", "metrics": {"State/lk": mean}},
        "metric.log_every": 60,
    }
    sheeprl.train(settings)
    assert "no effect on State/lk, which is not averaged here. Did you mean State/kl?" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("fabric.callbacks=[builtins.object]", "none of the hooks"),
        ("metric.aggregator.metrics.State/kl=builtins.object", "must be a torchmetrics.Metric"),
        ("metric.aggregator.metrics.State/kl=torchmetrics.CatMetric", "one number"),
        ("data.share=0.5", "data.share has no effect without data.source"),
        ("algo.actor.entropy_half_life=9", "without algo.actor.entropy_target"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_by_name(setting, message):
    with pytest.raises(ValueError, match=message):
        tiny.train(setting)


@pytest.mark.parametrize(
    ("setting", "unused", "used"),
    [
        ("algo.actor.min_std=0.3", "CartPole-v1", "Pendulum-v1"),
        ("algo.dynamics_horizon=2", "CartPole-v1", "Pendulum-v1"),
        ("algo.actor.unimix=0.1", "Pendulum-v1", "CartPole-v1"),
    ],
)
def test_the_summary_names_a_key_just_where_it_has_no_effect(setting, unused, used, command):
    for env, named in ((unused, True), (used, False)):
        summary = command(*tiny.arguments(setting, f"env.id={env}", "algo.total_steps=2")).out
        assert (setting.partition("=")[0] in summary) == named


@pytest.mark.slow
def test_a_run_does_without_the_private_names_of_torch(monkeypatch):
    expected = tiny.last_checkpoint(tiny.train("algo.capture_graph=True", recipe="2025"))["agent"]
    monkeypatch.setattr(torch_internals, "CAN_RECORD", False)
    monkeypatch.setattr(recording, "record", None)
    monkeypatch.setattr(torch_internals, "find", lambda _: None)
    for name in ("sub_", "mul_", "div_", "lerp_", "copy_"):
        monkeypatch.setattr(
            torch_internals, f"{name}each_", torch_internals._for_each(name, getattr(torch.Tensor, name))
        )
    monkeypatch.setattr(torch_internals, "norm_of_each", torch_internals._for_each("norm", torch.linalg.vector_norm))
    torch.testing.assert_close(
        tiny.last_checkpoint(tiny.train("algo.capture_graph=True", recipe="2025"))["agent"], expected
    )
