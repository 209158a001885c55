import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import sheeprl
from sheeprl.runs.folder import RunFolder
from tests.support import tiny


@pytest.fixture
def run():
    return tiny.train("checkpoint.every=20", "run_name=a")


def newest_segment(run):
    return run / "memmap_buffer/rank_0" / tiny.last_checkpoint(run)["ranks"][0]["replay"]["segments"][-1]["file"]


def truncate(file):
    os.truncate(file, file.stat().st_size // 2)


def flip_a_weight(file):
    weight = torch.load(file, weights_only=True)["agent"]["actor.first.h.weight"].numpy().tobytes()
    file.write_bytes(file.read_bytes().replace(weight, weight[::-1]))


@pytest.mark.parametrize("damage", [truncate, flip_a_weight, lambda file: file.write_bytes(b"")])
def test_a_damaged_checkpoint_is_named_and_a_folder_falls_back_to_a_whole_one(damage, run, command):
    unbroken, newest = shutil.copytree(run, Path("unbroken")), run / "checkpoint/ckpt_60_0.ckpt"
    damage(newest)
    ended = command(f"checkpoint.resume_from={newest}")
    assert ended.code == 2 and f"{newest} is truncated or corrupt" in ended.err
    ended = command(f"checkpoint.resume_from={run}")
    assert "Falling back to ckpt_40_0.ckpt" in ended.err and newest.with_suffix(".ckpt.damaged").exists()
    tiny.assert_same_run(run, unbroken)


@pytest.mark.parametrize(("damage", "word"), [(truncate, "short"), (Path.unlink, "missing")])
def test_a_damaged_segment_is_named_and_a_folder_falls_back(damage, word, command):
    run = tiny.train("checkpoint.every=20", "buffer.size=64")
    segment = newest_segment(run)
    damage(segment)
    ended = command(f"checkpoint.resume_from={run}")
    assert ended.code == 0 and f"{segment} is {word}" in ended.err and "ckpt_40_0.ckpt" in ended.err


def test_with_the_replay_gone_the_message_leads_to_a_refill(run, command):
    shutil.rmtree(run / "memmap_buffer")
    resume = [f"checkpoint.resume_from={run}", "algo.total_steps=100"]
    ended = command(*resume)
    assert ended.code == 2 and "buffer.checkpoint=False" in ended.err and len(RunFolder(run).checkpoints()) == 3
    assert command(*resume, "buffer.checkpoint=False").code == 0
    assert tiny.last_checkpoint(run)["updates"] == 10 + 5


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"format_version": 1, "agent": Trap()}, "not written by this trainer"),
        ({"world_model": {}, "actor": {}, "iter_num": 3}, "original SheepRL"),
        ({"world_model": {}, "rb": np.zeros(2)}, "original SheepRL"),
        ({"format_version": 2}, "format_version 2"),
    ],
)
def test_a_foreign_file_is_called_what_it_is_and_none_of_its_code_runs(content, message):
    torch.save(content, "file.ckpt")
    for use in (sheeprl.load, tiny.resume):
        with pytest.raises(ValueError, match=message):
            use("file.ckpt")
    assert not Path("sprung").exists()


def test_a_wrong_path_lists_the_checkpoints_near_it(run, command):
    for path in (run / "checkpoint/ckpt_61_0.ckpt", "logs/runs/dreamer_v3/Cartpole", "logs"):
        ended = command(f"checkpoint_path={path}", entry="evaluate")
        assert ended.code == 2 and str(run / "checkpoint/ckpt_60_0.ckpt") in ended.err
