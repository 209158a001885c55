"""The files that howto/architecture.md shows, each put into a real run."""

import re

import pytest
import torch

import sheeprl
from sheeprl.algos.dreamer_v3 import assembly
from sheeprl.reporting.history import History
from sheeprl.training.launching import inputs
from tests.support import tiny


def shown(file_name):
    page, names = (tiny.ROOT / "howto/architecture.md").read_text(), {}
    exec(re.search(rf"```python\n(# \S*/{file_name}\n.*?)```", page, re.S)[1], names)
    return names


@pytest.mark.parametrize(
    ("file_name", "tag", "changes_the_model"),
    [("action_loss.py", "Loss/action_loss", True), ("restless.py", "Grads/actor_restless", False)],
)
@pytest.mark.slow
def test_a_new_part_learns_is_logged_and_resumes_exactly(
    file_name, tag, changes_the_model, recipe, interrupted, monkeypatch
):
    one_update = ["algo.total_steps=24", "algo.replay_ratio=0.25"]
    plain = tiny.last_checkpoint(tiny.train(*one_update, recipe=recipe))["agent"]
    monkeypatch.setattr(assembly, "FURTHER_PARTS", (shown(file_name)["build"],))
    early = tiny.last_checkpoint(tiny.train(*one_update, recipe=recipe))["agent"]
    assert any(not torch.equal(early[name], plain[name]) for name in plain) == changes_the_model

    run = tiny.resume(interrupted(5, recipe=recipe))
    tiny.assert_same_run(run, tiny.train(recipe=recipe))
    final, own = tiny.last_checkpoint(run)["agent"], early.keys() - plain.keys()
    assert own and all(not torch.equal(final[name], early[name]) for name in own if name.endswith("first.h.weight"))
    assert History(run).scalars(tag)[1].min() > 0
    assert sheeprl.load(run)([0, 0, 0, 0]) in (0, 1)


def test_a_new_source_of_envs_trains_and_resumes_exactly(interrupted, monkeypatch):
    walks = shown("walks.py")["Walks"]
    monkeypatch.setattr(inputs, "open_envs", lambda config, rank, _: walks(config))
    run = tiny.resume(interrupted(5))
    tiny.assert_same_run(run, tiny.train())
    assert tiny.last_checkpoint(run)["updates"] == 10 and tiny.episodes(run)[0]["length"] == 10
