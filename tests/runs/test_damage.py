"""A resume that meets damage names it, and leaves the run as it was."""

import os
import random
import shutil
from pathlib import Path

import pytest
import torch

from tests.support import tiny
from tests.support.tiny import contents

SETTINGS = ["checkpoint.every=20", "buffer.size=64", "eval.every=20", "logger@metric.logger=csv", "root_dir=."]


@pytest.fixture
def run():
    return tiny.train(*SETTINGS, "run_name=a")


def newest_segment(run):
    return run / "memmap_buffer/rank_0" / tiny.last_checkpoint(run)["ranks"][0]["replay"]["segments"][-1]["file"]


def truncate(file):
    os.truncate(file, file.stat().st_size // 2)


def flip(file, position):
    data = bytearray(file.read_bytes())
    data[position] ^= 0xFF
    file.write_bytes(data)


def flip_a_weight(file):
    weight = torch.load(file, weights_only=True)["agent"]["actor.first.h.weight"].numpy().tobytes()
    flip(file, file.read_bytes().index(weight))


def mark_a_tensor_as_a_folder(file):
    flip(file, file.read_bytes().rindex(b"archive/data/0") - 8)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (truncate, "is truncated or corrupt"),
        (flip_a_weight, "is truncated or corrupt"),
        (mark_a_tensor_as_a_folder, "is truncated or corrupt"),
        (lambda file: file.write_bytes(b""), "is truncated or corrupt"),
        (Path.unlink, "is missing"),
    ],
)
@pytest.mark.slow
def test_a_damaged_checkpoint_is_named_and_a_fallback_goes_on_in_a_new_folder(damage, words, run, command):
    unbroken, newest = shutil.copytree(run, Path("unbroken")), run / "checkpoint/ckpt_60_0.ckpt"
    damage(newest)
    before = contents(run)
    assert command(f"checkpoint.resume_from={newest}").code == 2
    ended = command(f"checkpoint.resume_from={run}")
    assert f"{newest} {words}" in ended.err and "Falling back to ckpt_40_0.ckpt" in ended.err
    assert contents(run) == before
    tiny.assert_same_run(run.with_name("version_1"), unbroken)


@pytest.mark.parametrize(
    ("damage", "word"), [(truncate, "short"), (Path.unlink, "missing"), (lambda file: flip(file, -9), "corrupt")]
)
@pytest.mark.slow
def test_a_damaged_segment_is_named_and_putting_it_back_helps_after_a_fallback(damage, word, run, command):
    segment = newest_segment(run)
    whole = segment.read_bytes()
    damage(segment)
    before, ended = contents(run), command(f"checkpoint.resume_from={run}", "algo.total_steps=50")
    assert ended.code == 0 and f"{segment} is {word}" in ended.err and "ckpt_40_0.ckpt" in ended.err
    assert contents(run) == before
    segment.write_bytes(whole)
    assert tiny.resume(run, "algo.total_steps=80") == run.absolute()
    tiny.assert_same_run(run, tiny.train(*SETTINGS, "algo.total_steps=80"))


@pytest.mark.slow
def test_auto_goes_on_from_its_fallback_and_past_a_version_that_has_no_checkpoint(run):
    newest_segment(run).unlink()
    auto = [*SETTINGS, "run_name=a", "checkpoint.resume_from=auto"]
    assert tiny.train(*auto).name == "version_1"
    run.with_name("version_2").mkdir()
    assert tiny.train(*auto, "algo.total_steps=70").name == "version_1"


@pytest.mark.slow
def test_with_the_replay_gone_the_message_leads_to_a_refill_that_holds_for_one_resume(run, command):
    shutil.rmtree(run / "memmap_buffer")
    resume = [f"checkpoint.resume_from={run}", "algo.total_steps=100"]
    before, ended = contents(run), command(*resume)
    assert ended.code == 2 and "checkpoint.refill_replay=True" in ended.err and contents(run) == before
    assert command(*resume, "checkpoint.refill_replay=True").code == 0
    assert tiny.last_checkpoint(run)["updates"] == 10 + 5
    again = command(f"checkpoint.resume_from={run}", "algo.total_steps=120")
    assert again.code == 0 and "refills" not in again.err
    assert tiny.last_checkpoint(run)["updates"] == 15 + 5


@pytest.mark.slow
def test_a_resume_without_saved_replay_still_goes_on_past_missing_segments(run):
    shutil.rmtree(run / "memmap_buffer")
    assert tiny.last_checkpoint(tiny.resume(run, "algo.total_steps=100", "buffer.checkpoint=False"))["updates"] == 15


def test_a_damaged_episode_log_is_refused_in_place_but_not_under_another_name(run, command):
    flip(run / "episodes.csv", 35)
    resume = [f"checkpoint.resume_from={run}", "algo.total_steps=70"]
    before, ended = contents(run), command(*resume)
    assert ended.code == 2 and "episodes.csv was changed" in ended.err
    assert command(*resume, "run_name=b").code == 0 and contents(run) == before


@pytest.mark.slow
def test_files_that_are_not_the_runs_own_are_never_deleted(run):
    mine = [run / "memmap_buffer/rank_0/my_notes.npy", run / "checkpoint/mine.tmp", run / "checkpoint/keep.ckpt"]
    for file in mine:
        file.write_text("mine")
    tiny.resume(run, "algo.total_steps=120", "checkpoint.keep_last=1")
    assert all(file.read_text() == "mine" for file in mine)


def test_a_refill_leaves_the_segments_of_the_checkpoints_that_are_kept():
    run = tiny.train()
    before = set(run.rglob("*.npy"))
    tiny.resume(run, "algo.total_steps=64", "checkpoint.refill_replay=True")
    assert before < set(run.rglob("*.npy"))


@pytest.mark.slow
def test_the_segments_of_a_missing_older_checkpoint_stay_until_pruning_comes_to_them():
    run = tiny.train("checkpoint.every=20", "buffer.size=24")
    (run / "checkpoint/ckpt_20_0.ckpt").unlink()
    before = set(run.rglob("*.npy"))
    tiny.resume(run, "algo.total_steps=62")
    assert before < set(run.rglob("*.npy"))
    tiny.resume(run, "algo.total_steps=64", "checkpoint.keep_last=1")
    needed = {entry["file"] for entry in tiny.last_checkpoint(run)["ranks"][0]["replay"]["segments"]}
    assert {file.name for file in run.rglob("*.npy")} == needed


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.slow
def test_damage_to_any_one_file_gives_the_unbroken_run_or_a_refusal_and_loses_nothing(seed, command, interrupted):
    settings = [*SETTINGS[:-1], "buffer.size=32", "checkpoint.keep_last=null", "algo.total_steps=54"]
    rng, run = random.Random(seed), interrupted(7, *settings)
    unbroken, whole = tiny.train(*settings), contents(run)
    files = sorted(file for file in whole if whole[file])
    kinds = [Path.unlink, truncate, lambda file: flip(file, rng.randrange(file.stat().st_size))]
    for index in range(seed % 3, 3 * len(files), 3 if seed else 13):
        file, damage = files[index // 3], kinds[(index + index // 3) % 3]
        lay_out(run, whole)
        damage(file)
        damaged, ended = contents(run), command(f"checkpoint.resume_from={run}")
        went_on = max(run.parent.iterdir())
        if ended.code:
            assert ended.code == 2 and file.name in ended.err
        else:
            tiny.assert_same_run(went_on, unbroken)
        if ended.code or went_on != run:
            assert contents(run) == damaged
            file.write_bytes(whole[file])
            tiny.assert_same_run(tiny.resume(run), unbroken)
        else:
            kept = [path for path in whole if path.suffix in (".ckpt", ".npy") and path.name != "best.ckpt"]
            assert all(path.read_bytes() == whole[path] for path in kept if path != file)


def lay_out(run, files):
    shutil.rmtree(run.parent)
    for file, content in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)


def test_a_wrong_path_lists_the_checkpoints_near_it(run, command):
    for path in (run / "checkpoint/ckpt_61_0.ckpt", "logs/runs/A", "logs"):
        ended = command(f"checkpoint_path={path}", entry="evaluate")
        assert ended.code == 2 and str(run / "checkpoint/ckpt_60_0.ckpt") in ended.err
