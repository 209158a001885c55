import json
import math
import shlex
from fractions import Fraction

import numpy as np
import pytest
import torch

from sheeprl.evaluation.results import Results
from sheeprl.reporting.history import History
from sheeprl.training import reporter
from sheeprl.training.schedule import Ratio, Schedule
from tests.support import tiny

TAGS = shlex.split(
    "Rewards/rew_avg Game/ep_len_avg Loss/world_model_loss Loss/observation_loss Loss/reward_loss Loss/state_loss "
    "Loss/continue_loss Loss/policy_loss Loss/value_loss State/kl State/post_entropy State/prior_entropy "
    "Grads/world_model Grads/actor Grads/critic Grads/skipped Params/replay_ratio Time/sps_train "
    "Time/sps_env_interaction Time/elapsed Test/cumulative_reward"
)


@pytest.mark.parametrize("ratio", ["0.1", "0.0625", "1/3", "0.7", "10", "0.000123"])
def test_ratio_grants_the_exact_count_at_every_step_and_across_a_resume(ratio):
    exact, scheduler, granted = Fraction(ratio), Ratio(float(Fraction(ratio))), 0
    for tick in range(1, 3001):
        granted += scheduler.grant(3)
        assert granted == math.floor(exact * 3 * tick)
        state, scheduler = scheduler.state_dict(), Ratio(float(exact))
        scheduler.load_state_dict(state)


@pytest.mark.parametrize(
    ("overrides", "updates"),
    [
        ([], 10),
        (["algo.learning_starts=0"], 13),  # the fifth tick completes the first window
        (["algo.per_rank_pretrain_steps=7"], 17),
        (["algo.replay_ratio=1", "algo.total_steps=25"], 6),
        (["dry_run=True"], 1),
        (["algo.train_between_episodes=True"], 10),
    ],
)
def test_a_run_makes_the_updates_that_it_plans(overrides, updates):
    assert Schedule(tiny.config(*overrides), ranks=1).planned_updates(has_window=False) == updates
    assert tiny.last_checkpoint(tiny.train(*overrides))["updates"] == updates


def test_a_run_logs_every_tag_and_ends_with_a_test_and_the_next_command(recipe, capsys):
    run = tiny.train("algo.run_test=True", "env.max_episode_steps=4", recipe=recipe)
    history, printed = History(run), capsys.readouterr().out
    for tag in TAGS:
        assert history.scalars(tag)[0][-1] == 60
    assert history.scalars("Params/replay_ratio")[1].tolist() == [0, 0.25, 0.25]
    assert tiny.episodes(run)[:2] == [{"policy_step": 10, "env": env, "return": 4, "length": 4} for env in (0, 1)]
    assert json.loads((run / "evaluation/version_0/results.json").read_text())["returns"] == [4, 4]
    assert f"sheeprl-eval checkpoint_path={run}/checkpoint/ckpt_60_0.ckpt" in printed
    assert all(
        word in printed for word in ("cpu, float32, 1 thread", "state: (4,)", "parameters", "10 updates", "free")
    )


@pytest.mark.slow
def test_one_seed_gives_one_result_whatever_is_logged_evaluated_recorded_or_saved(recipe):
    plain = tiny.train(recipe=recipe)
    extras = "eval.every=16 metric.dream_every=30 metric.log_every=2 checkpoint.every=6 env.capture_video=True"
    tiny.assert_same_run(plain, tiny.train(*extras.split(), "buffer.memmap=False", "env.sync_env=False", recipe=recipe))
    assert not tiny.same_weights(tiny.last_checkpoint(plain), tiny.last_checkpoint(tiny.train("seed=1", recipe=recipe)))


def test_quiet_prints_nothing_and_timers_can_be_left_out(capsys):
    run = tiny.train("metric.log_level=0", "metric.disable_timer=True", "checkpoint.save_last=False")
    assert tuple(capsys.readouterr()) == ("", "") and not (run / "checkpoint").exists()
    with pytest.raises(ValueError, match="no tag Time/sps_train"):
        History(run).scalars("Time/sps_train")


@pytest.mark.slow
def test_best_is_replaced_only_by_a_higher_score_also_after_a_resume_and_a_high_one_stops_the_run(monkeypatch, command):
    scores = iter([3.0, 5.0, 4.0, 5.0, 9.0])
    monkeypatch.setattr(reporter, "play", lambda *_, **__: Results([0], [next(scores)], [1], [{}], "return"))
    run = tiny.train("eval.every=20", "eval.stop_at_return=9")
    best = run / "checkpoint/best.ckpt"
    tiny.resume(run, "algo.total_steps=80")
    assert {key: torch.load(best, weights_only=True)[key] for key in ("policy_step", "score")} == {
        "policy_step": 40,
        "score": 5,
    }
    assert tiny.last_checkpoint(tiny.resume(run, "algo.total_steps=500"))["policy_step"] == 100
    assert History(run).scalars("Eval/return")[1].tolist() == [3, 5, 4, 5, 9]
    assert "eval.stop_at_return=null" in command(f"checkpoint.resume_from={run}").err
    assert "checkpoint.init_from" in command(f"checkpoint.resume_from={best}").err
    assert command(f"checkpoint_path={best}", entry="evaluate").code == 0


def test_between_episodes_no_update_interrupts_an_episode(before_update, monkeypatch):
    from tests.support.envs import Counter

    envs, at_step = [], []
    monkeypatch.setattr(Counter, "observe", lambda env: envs.append(env) or np.float32([0]))
    before_update(lambda *_: at_step.append(envs[-1].steps))
    tiny.train(*tiny.own_env("Counter", length=9), "env.num_envs=1", "algo.train_between_episodes=True")
    assert at_step == [9] * 10


@pytest.mark.slow
def test_gradients_that_stay_bad_stop_the_run_and_prune_nothing(before_update, command, tmp_path):
    before_update(lambda number, batch: batch["reward"].fill(np.nan) if number > 20 else None)
    ended = command(
        *tiny.arguments("algo.replay_ratio=2", "algo.total_steps=200", "checkpoint.every=10", "checkpoint.keep_last=2")
    )
    assert ended.code == 1 and "100 updates in a row" in ended.err
    files = sorted(tmp_path.rglob("ckpt_*.ckpt"))
    assert [file.name for file in files[:2]] == ["ckpt_20_0.ckpt", "ckpt_30_0.ckpt"]
    saved = torch.load(files[-1], weights_only=True)
    assert saved["ranks"][0]["health"]["skipped"] == 80 and all(x.isfinite().all() for x in saved["agent"].values())


def test_an_env_is_never_sent_nan(monkeypatch, capsys):
    from sheeprl.algos.dreamer_v3.agent import DreamerAgent

    monkeypatch.setattr(DreamerAgent, "act", lambda *_: (torch.full((2, 2), torch.nan), None))
    run = tiny.train(*tiny.own_env("OfSpaces", kind="boxes"))
    assert "action was not finite" in capsys.readouterr().err
    assert tiny.last_checkpoint(run)["ranks"][0]["health"]["skipped"] == 0


@pytest.mark.parametrize("allocate", [lambda: bytearray(2**60), lambda: np.empty(2**50)])
def test_running_out_of_memory_names_what_to_lower(allocate, before_update, command):
    before_update(lambda *_: allocate())
    ended = command(*tiny.arguments())
    assert ended.code == 1 and "algo.per_rank_batch_size" in ended.err and "Traceback" not in ended.err
