"""Training and evaluating from Python, a notebook and the examples."""

import gc
import json
import runpy
import signal
import sys
import threading
import tracemalloc
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch

import sheeprl
from sheeprl.algos.dreamer_v3.agent import DreamerAgent
from sheeprl.config.overrides import from_python
from sheeprl.config.presets import Presets
from sheeprl.training.setup.prepare import prepare
from tests.support import tiny
from tests.support.envs import Counter
from tests.support.habits import Goal, Shifted

slow = pytest.mark.slow


def test_a_dict_gives_the_config_that_the_arguments_do():
    given = {
        "exp": "dreamer_v3_small",
        "logger@metric.logger": "csv",
        "algo.total_steps": np.int64(20),
        "algo": {"gamma": np.float32(0.5), "mlp_keys": {"encoder": ("a b",)}},
        "env": {"id": "a=b, [c]", "wrappers": [Shifted, {"_target_": Shifted, "by": None}]},
        "log_root": Path("my ${logs}"),
        "run_name": "a",
    }
    wrappers = "[tests.support.habits.Shifted,{_target_:tests.support.habits.Shifted,by:null}]"
    typed = ["exp=dreamer_v3_small", "logger@metric.logger=csv", "algo.total_steps=20", "algo.gamma=0.5", "run_name=a"]
    typed += ["algo.mlp_keys.encoder=['a b']", "env.id=a=b, [c]", f"env.wrappers={wrappers}", r"log_root=my \${logs}"]
    assert prepare(from_python(given)[0], Presets()).config == prepare(typed, Presets()).config
    with pytest.raises(ValueError, match=r"env\.wrapper\.map is a set"):
        sheeprl.train({"env.wrapper": {"map": set()}})


@pytest.mark.parametrize("sync", [True, False])
@slow
def test_a_run_with_a_factory_wrappers_and_info_resumes_exactly(sync, before_update):
    settings = tiny.arguments(
        f"env.sync_env={sync}", "env.wrappers=[tests.support.habits.Shifted]", "env.info_keys=[cost]"
    )
    level = 2
    unbroken = sheeprl.train(settings, env=(factory := lambda: Goal(level)))
    before_update(lambda number, _: number == 3 and signal.raise_signal(signal.SIGTERM))
    with pytest.raises(KeyboardInterrupt):
        sheeprl.train([*settings, "root_dir=.", "run_name=a"], env=factory)
    resume, policy = ["checkpoint.resume_from=logs/runs/a"], sheeprl.load("logs/runs/a")
    for without in (lambda: sheeprl.train(resume), lambda: sheeprl.evaluate("logs/runs/a"), policy.make_env):
        with pytest.raises(ValueError, match="Pass env= again"):
            without()
    tiny.assert_same_run(sheeprl.train(resume, env=factory), unbroken)
    assert "own_env" in str(unbroken) and policy.make_env(factory).reset()[0].tolist() == [100, 100]
    results = sheeprl.evaluate(unbroken, episodes=3, greedy=True, env=lambda: Goal(0), seed=1)
    assert results == json.loads((unbroken / "evaluation/version_0/results.json").read_text())
    assert results["is_success"] == [1, 1, 1] and results["cost"] == [1.5] * 3


def test_a_factory_takes_the_published_recipes_off_atari():
    config = prepare(["exp=dreamer_v3"], Presets(), factory=Counter).config
    assert (config.env.id, config.env.action_repeat, config.env.max_episode_steps) == ("Counter", 1, None)


ONE = Counter()
LOCK = threading.Lock()


@pytest.mark.parametrize(
    ("env", "overrides", "message"),
    [
        (ONE, [], "takes a function that makes an env"),
        (lambda: ONE, [], "the same env twice"),
        (lambda lock=LOCK: Counter(), ["env.sync_env=False"], "env.sync_env=True"),
        (Counter, ["env.wrapper._target_=a.b"], "Leave one out"),
    ],
)
def test_a_factory_that_cannot_serve_is_told_why(env, overrides, message):
    with pytest.raises(ValueError, match=message):
        sheeprl.train(tiny.arguments(*overrides), env=env)


@pytest.mark.usefixtures("warm_children")
@pytest.mark.parametrize("ranks", [1, 2])
@slow
def test_a_callback_sees_each_log_and_evaluation_and_false_saves_and_stops(ranks):
    seen, settings = {}, tiny.arguments("eval.every=32", f"fabric.devices={ranks}")
    run = sheeprl.train(settings, callback=lambda step, metrics: seen.update({step: metrics}) or np.int64(step) < 40)
    assert list(seen) == [20, 32, 40] and list(seen[32]) == ["Eval/return"] and "Loss/value_loss" in seen[40]
    assert tiny.last_checkpoint(run)["policy_step"] == 40
    if ranks == 1:
        tiny.assert_same_run(tiny.resume(run), sheeprl.train([*settings, "run_name=b"]))


@pytest.mark.parametrize("at", [40, 60])
def test_an_exception_from_the_callback_arrives_after_the_save(at):
    with pytest.raises(ZeroDivisionError):
        sheeprl.train(tiny.arguments("root_dir=.", "run_name=a"), callback=lambda step, _: 1 / (step - at))
    assert tiny.last_checkpoint(Path("logs/runs/a/version_0"))["policy_step"] == at


@slow
def test_twenty_runs_in_one_process_leave_nothing_behind():
    def run(number):
        settings = tiny.arguments("algo.total_steps=28", "algo.capture_graph=True", f"env.sync_env={number % 7 > 0}")
        sheeprl.evaluate(
            sheeprl.train(settings, env=lambda: gym.make("CartPole-v1")), 1, env=lambda: gym.make("CartPole-v1")
        )

    def held():
        gc.collect()
        process, objects = psutil.Process(), gc.get_objects()
        kinds = [sum(issubclass(type(x), kind) for x in objects) for kind in (DreamerAgent, torch.Tensor, gym.Env)]
        return process.num_fds(), threading.active_count(), len(process.children(recursive=True)), *kinds

    run(0)
    before = held()
    for number in range(1, 18):
        run(number)
    tracemalloc.start()
    run(18), held()
    size = tracemalloc.get_traced_memory()[0]
    run(19)
    assert held() == before
    grown = tracemalloc.get_traced_memory()[0] - size
    tracemalloc.stop()
    assert grown < 100_000


@slow
def test_a_notebook_gets_one_display_that_it_updates_and_no_escape_codes():
    from jupyter_client.manager import start_new_kernel

    messages, (manager, client) = [], start_new_kernel()
    code = f"""
import sheeprl, time
from tests.support.envs import Counter
class Mine(Counter): pass
run = sheeprl.train({tiny.arguments("env.sync_env=False")}, env=Mine, callback=lambda *_: time.sleep(0.4))"""
    try:
        assert client.execute_interactive(code, output_hook=messages.append, timeout=120)["content"]["status"] == "ok"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    shown = [message for message in messages if message["msg_type"].endswith("display_data")]
    assert [message["msg_type"] for message in shown[:2]] == ["display_data", "update_display_data"]
    assert len({message["content"]["transient"]["display_id"] for message in shown}) == 1
    assert "step 60/60" in shown[-1]["content"]["data"]["text/plain"]
    printed = "".join(message["content"].get("text", "") for message in messages)
    assert "Reached algo.total_steps" in printed and "\x1b" not in printed and "\r" not in printed


SHORT = ["algo.total_steps=96", "algo.learning_starts=80", "eval.episodes=1", "algo.capture_graph=False"]


@slow
@pytest.mark.parametrize(
    ("name", "needs", "arguments", "said"),
    [
        ("minigrid_task", "minigrid", SHORT, "state: (3, 3, 3)"),
        ("goal_env", "numpy", SHORT, "of the farther goals"),
        ("optuna_search", "optuna", ["2", "30"], "The best of 2 trials"),
        ("envpool_cartpole", "envpool", SHORT, "Mean return"),
    ],
)
def test_each_example_runs(name, needs, arguments, said, monkeypatch, capsys):
    package = pytest.importorskip(needs)
    if needs == "optuna":
        monkeypatch.setattr(package.trial.Trial, "should_prune", lambda trial: trial.number == 1)
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    names = runpy.run_path(str(tiny.ROOT / f"examples/{name}.py"))
    assert said in capsys.readouterr().out
    if needs == "optuna":
        assert [trial.state.name for trial in names["study"].trials] == ["COMPLETE", "PRUNED"]
