import shutil
import signal
from collections import Counter
from contextlib import suppress
from pathlib import Path

import gymnasium
import pytest
import torch
from filelock import FileLock, Timeout

from sheeprl.replay.buffer import ReplayBuffer
from sheeprl.reporting.history import History
from sheeprl.runs.folder import RunFolder
from tests.support import tiny
from tests.support.tiny import contents

pytestmark = pytest.mark.usefixtures("recording_on")
BURSTS = ["algo.replay_ratio=1.5", "buffer.size=24"]  # three updates a tick, in a buffer that wraps
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        ("2023", []),
        ("2025", []),
        pytest.param(
            "small", ["env.id=Pendulum-v1", "env.max_episode_steps=20", "algo.capture_graph=True"], marks=slow
        ),
        pytest.param(
            "pixels",
            [
                *("env.id=examples.orchard:Orchard-v0", "env.max_episode_steps=20", "algo.capture_graph=True"),
                *("algo.world_model.lr_half_life=20", "buffer.recent_share=0.4", "buffer.reward_share=0.4"),
            ],
            marks=slow,
        ),
        pytest.param("2023", ["algo.overlap_envs=True", "checkpoint.every=10"], marks=slow),
        pytest.param(
            "2023", ["env.id=Pendulum-v1", "env.max_episode_steps=20", "algo.per_rank_pretrain_steps=4"], marks=slow
        ),
        pytest.param("2023", ["buffer.memmap=False", "fabric.precision=bf16-mixed"], marks=slow),
        pytest.param(
            "2025", ["buffer.memmap=False", "env.sync_env=False", "algo.world_model.discrete_size=16"], marks=slow
        ),
        pytest.param("2023", ["env=atari", "env.id=ALE/MsPacman-v5", "env.max_episode_steps=25"], marks=slow),
        pytest.param("2023", ["env=mujoco", "env.id=Hopper-v5"], marks=slow),
        pytest.param(
            "2023", ["env=retro", "env.num_envs=1", "algo.replay_ratio=3", "algo.learning_starts=52"], marks=slow
        ),
        pytest.param("2023", ["env=dmc", "env.wrapper.from_pixels=False"], marks=[slow, pytest.mark.dmc]),
    ],
)
def test_sigterm_in_mid_burst_resumes_bit_for_bit(recipe, overrides, interrupted):
    settings = [*BURSTS, "algo.learning_starts=40", "metric.log_every=10", *overrides]
    unbroken, run = tiny.train(*settings, recipe=recipe), interrupted(11, *settings, recipe=recipe)
    assert tiny.last_checkpoint(run)["schedule"]["owed"] > 0
    assert tiny.resume(run) == run
    tiny.assert_same_run(run, unbroken)
    assert [x.tolist() for x in History(run).scalars("State/kl")] == [
        x.tolist() for x in History(unbroken).scalars("State/kl")
    ]


@pytest.mark.slow
def test_a_finished_run_says_so_and_can_be_extended_exactly(command):
    run = tiny.train()
    before, ended = contents(run), command(f"checkpoint.resume_from={run}")
    assert (
        ended.code == 0 and "has finished" in ended.err and "algo.total_steps" in ended.err and contents(run) == before
    )
    tiny.assert_same_run(
        tiny.resume(run.parent, "algo.total_steps=100"), tiny.train("algo.total_steps=100", "run_name=b")
    )


def test_an_interrupted_evaluation_is_made_up_for_first(monkeypatch):
    from sheeprl.policy import Player

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        act = Player.act
        patch.setattr(Player, "act", lambda *args: signal.raise_signal(signal.SIGTERM) or act(*args))
        tiny.train("eval.every=30", "root_dir=.", "run_name=a")
    assert History(tiny.resume("logs/runs/a")).scalars("Eval/return")[0].tolist() == [30, 60]


@pytest.mark.slow
@pytest.mark.parametrize("memmap", [True, False])
def test_an_older_checkpoint_goes_on_in_a_new_folder_and_leaves_every_byte_of_the_source(memmap):
    source = tiny.train(*BURSTS, "checkpoint.every=10", "buffer.size=100", f"buffer.memmap={memmap}")
    before = contents(source)
    branch = tiny.resume(source / "checkpoint/ckpt_30_0.ckpt")
    assert (branch.name, contents(source)) == ("version_1", before)
    tiny.assert_same_run(branch, source)
    assert History(branch).scalars("State/kl")[0].tolist() == [40, 60]
    shutil.rmtree(source)
    assert tiny.last_checkpoint(tiny.resume(branch, "algo.total_steps=70"))["updates"] == 75


@pytest.mark.slow
def test_a_moved_or_copied_run_goes_on_where_it_lies_and_another_name_branches(interrupted):
    run = interrupted(4)
    shutil.copytree(run, "copy")
    before = contents(run)
    assert tiny.resume("copy") == Path("copy").absolute()
    assert tiny.resume(run, "run_name=other") == Path("logs/runs/other/version_0")
    assert contents(run) == before
    tiny.assert_same_run(tiny.resume(run.rename("moved")), Path("copy"))


@pytest.mark.slow
def test_auto_starts_afresh_and_then_resumes_with_the_same_command(interrupted):
    run = interrupted(4, "checkpoint.resume_from=auto")
    assert tiny.train("root_dir=.", "run_name=interrupted", "checkpoint.resume_from=auto") == run
    tiny.assert_same_run(run, tiny.train())


@pytest.mark.slow
def test_typed_changes_are_printed_and_take_effect(interrupted, capsys):
    run = interrupted(5)
    actor = tiny.last_checkpoint(run)["agent"]["actor.first.h.weight"]
    changes = "algo.total_steps=90 algo.replay_ratio=1 algo.actor.optimizer.lr=0 buffer.size=45 env.num_envs=5"
    changes += " fabric.precision=bf16-mixed logger@metric.logger=csv checkpoint.every=10 checkpoint.keep_last=2"
    tiny.resume(run, *changes.split(), "algo.unimix=0.1", "algo.per_rank_batch_size=2")
    saved, printed = tiny.last_checkpoint(run), capsys.readouterr().out
    assert (
        "algo.replay_ratio: 0.25 -> 1.0" in printed
        and "algo.actor.unimix: 0.01 -> 0.1" in printed
        and "bfloat16" in printed
    )
    assert (saved["policy_step"], saved["updates"]) == (90, 5 + 50)  # the old rows let it learn from the first tick
    assert torch.equal(saved["agent"]["actor.first.h.weight"], actor)
    assert saved["ranks"][0]["replay"]["end"] - saved["ranks"][0]["replay"]["first"] == 9
    assert (run / "metrics.csv").exists() and len(RunFolder(run).checkpoints()) == 2
    assert History(run).config["env.num_envs"] == 5


@pytest.mark.parametrize(
    "typed",
    [
        "algo.dense_units=9",
        "env.id=Acrobot-v1",
        "algo.mlp_keys.encoder=[x]",
        "algo.critic.bins=5",
        "env.wrapper.id=CartPole-v0",
        "algo.actor.optimizer._target_=torch.optim.AdamW",
    ],
)
def test_a_change_that_the_saved_state_depends_on_is_refused_by_name(typed, interrupted, command):
    run = interrupted(2)
    before, ended = contents(run), command(f"checkpoint.resume_from={run}", typed)
    assert ended.code == 2 and f"{typed.partition('=')[0]} cannot change" in ended.err and contents(run) == before


@slow
@pytest.mark.parametrize("typed", ["frame_skip=2", "terminal_on_life_loss=True", "screen_size=64"])
def test_what_a_suites_rows_depend_on_cannot_change(typed, command):
    run = tiny.train("env=atari", "env.num_envs=1", "algo.total_steps=2")
    ended = command(f"checkpoint.resume_from={run}", "algo.total_steps=4", f"env.wrapper.{typed}")
    assert ended.code == 2 and f"env.wrapper.{typed.partition('=')[0]} cannot change" in ended.err


def test_the_arguments_of_a_users_own_env_may_change(interrupted):
    run = tiny.resume(interrupted(1, *tiny.own_env("Counter", length=3)), "env.wrapper.length=5")
    assert tiny.episodes(run)[-1]["length"] == 5


@pytest.mark.parametrize("how", ["checkpoint.resume_from={run}", "checkpoint.resume_from=auto", "seed=42"])
@pytest.mark.slow
def test_a_dry_run_makes_one_update_and_changes_nothing_in_an_existing_run(how, interrupted):
    run = interrupted(7, *BURSTS)
    before = contents(run.parent)
    dry = tiny.train("root_dir=.", "run_name=interrupted", *BURSTS, how.format(run=run), "dry_run=True")
    assert tiny.last_checkpoint(dry)["updates"] == (1 if how == "seed=42" else 8)
    assert contents(run.parent) == before


def test_a_dry_run_of_a_resumable_command_does_not_finish_the_real_one():
    command = ["root_dir=.", "run_name=a", "checkpoint.resume_from=auto"]
    tiny.train(*command, "dry_run=True")
    assert tiny.last_checkpoint(tiny.train(*command))["updates"] == 10


@pytest.mark.parametrize(("step", "carried"), [(20, False), (40, True)])
@pytest.mark.slow
def test_a_branch_takes_the_best_checkpoint_along_unless_it_is_from_a_later_step(step, carried):
    source = tiny.train("checkpoint.every=20", "eval.every=30", "algo.total_steps=50")
    branch = tiny.resume(source / f"checkpoint/ckpt_{step}_0.ckpt", "eval.every=0")
    best = [file.read_bytes() for file in branch.glob("checkpoint/best.ckpt")]
    assert best == [(source / "checkpoint/best.ckpt").read_bytes()] * carried


def test_the_run_is_locked_from_before_its_checkpoint_is_read(interrupted, monkeypatch):
    run, locked = interrupted(2), []

    def watch(function):
        def watched(*args, **kwargs):
            with suppress(Timeout), FileLock(run / ".lock", timeout=0):
                locked.append(False)
            locked.append(True)
            return function(*args, **kwargs)

        return watched

    monkeypatch.setattr(torch, "load", watch(torch.load))
    monkeypatch.setattr(gymnasium, "make", watch(gymnasium.make))
    tiny.resume(run)
    assert len(locked) >= 3 and all(locked)  # a read, and two envs


@pytest.mark.slow
def test_presets_named_on_resume_are_not_applied_and_one_notice_says_how_to(interrupted, command):
    run = interrupted(2)
    ended = command("exp=dreamer_v3", "env=gym", f"checkpoint.resume_from={run}", "algo.learning_starts=0")
    assert ended.code == 0 and tiny.last_checkpoint(run)["policy_step"] == 60
    (notice,) = [line for line in ended.err.splitlines() if "is not applied" in line]
    assert "algo.total_steps=5000000" in notice and "learning_starts" not in notice


@pytest.mark.parametrize("memmap", [True, False])
@pytest.mark.slow
def test_without_replay_the_policy_refills_and_no_tick_runs_more_updates_than_usual(
    memmap, interrupted, before_update, monkeypatch
):
    run = interrupted(
        7, *BURSTS, "buffer.checkpoint=False", f"buffer.memmap={memmap}", "algo.per_rank_pretrain_steps=2"
    )
    assert not list(run.rglob("*.npy"))
    ticks, per_tick, append = [], Counter(), ReplayBuffer.append
    monkeypatch.setattr(ReplayBuffer, "append", lambda *args: ticks.append(1) or append(*args))
    monkeypatch.setattr("sheeprl.envs.codec.actions.ActionCodec.random", lambda *_: pytest.fail("acted randomly"))
    before_update(lambda *_: per_tick.update([len(ticks)]))
    tiny.resume(run)
    assert per_tick == dict.fromkeys(range(11, 19), 3)


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [(tiny.own_env("Unseeded", length=99), "did not lead"), (["checkpoint.restore_envs=False"], "not restored")],
)
def test_an_env_that_cannot_be_restored_starts_a_new_episode_with_one_line(overrides, reason, interrupted, capsys):
    run = interrupted(1, *overrides)
    capsys.readouterr()
    tiny.resume(run, "algo.total_steps=26")
    (line,) = capsys.readouterr().err.splitlines()
    assert reason in line and tiny.last_checkpoint(run)["ranks"][0]["collector"]["envs"]["row"]["is_first"].all()


def test_init_from_starts_a_new_run_from_the_weights_alone(command):
    source = tiny.train()
    saved = tiny.last_checkpoint(tiny.train(f"checkpoint.init_from={source}", "seed=1", "algo.total_steps=10"))
    assert tiny.same_weights(saved, tiny.last_checkpoint(source)) and (saved["policy_step"], saved["updates"]) == (
        10,
        0,
    )
    ended = command(*tiny.arguments(f"checkpoint.init_from={source}", "algo.dense_units=9"))
    assert ended.code == 2 and "does not fit this agent" in ended.err


def test_a_timer_saves_in_mid_burst():
    run = tiny.train(*BURSTS, "algo.total_steps=24", "checkpoint.every_minutes=1e-9", "checkpoint.keep_last=null")
    assert [file.name for file in RunFolder(run).checkpoints()] == ["ckpt_22_0.ckpt", "ckpt_24_0.ckpt"]
