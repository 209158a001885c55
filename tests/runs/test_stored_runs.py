"""Runs that released versions wrote. They are never regenerated, and must go on acting and resuming.

Those with an `expected` folder were stopped in mid-burst, with open episodes, a wrapped buffer and metrics half
summed. The folder holds what their own release gave: greedy actions, and the weights and logs after a resume.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import sheeprl
from sheeprl.algos.dreamer_v3.agent import DreamerAgent
from sheeprl.config import schema, sources
from sheeprl.config.presets import Presets
from sheeprl.config.section import Fixed
from sheeprl.config.tree import put
from sheeprl.envs.codec import Codec
from sheeprl.nn.optim import Optimizers
from sheeprl.reporting.history import read_csv
from sheeprl.runs.migrations import migrate
from sheeprl.training.setup import resume
from tests.support import tiny

STORED = Path(__file__).parent
MID_RUN = ["format_1/pixels_2023", "format_1/pixels_2025", "format_1/two_ranks"]
MID_RUN += ["format_2/exploring_with_data", "format_2/pixels_2025"]


def mid_run(quick):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in MID_RUN]


def copy_of(name):
    return Path(shutil.copytree(STORED / name, "run"))


def lifted(weights):
    return comparable(migrate({"format_version": 2, "agent": dict(weights)})["agent"])


def comparable(weights):
    """Format 3 adds histograms of magnitudes, and splits the rewards' mean square by octave."""
    kept = {name: x.numpy() for name, x in weights.items() if ".range." not in name and ".recent." not in name}
    return {name: x.sum() if name.endswith("rewards.square.mean") else x for name, x in kept.items()}


def assert_ends_as_in_its_own_release(run, before):
    """To a hundredth of how far each network moved: lost moments or other rows miss by far more, rounding by less."""
    ended = {name: torch.from_numpy(x) for name, x in np.load(run / "expected/final_weights.npz").items()}
    final, expected, before = comparable(tiny.last_checkpoint(run)["agent"]), *map(lifted, (ended, before))
    for network in sorted({name.partition(".")[0] for name in expected}, reverse=True):
        names = [name for name in expected if name.startswith(network)]
        missed, moved = (
            np.linalg.norm(np.concatenate([(weights[name] - expected[name]).ravel() for name in names]))
            for weights in (final, before)
        )
        assert missed < 0.01 * moved, network
    assert (run / "episodes.csv").read_bytes() == (run / "expected/episodes.csv").read_bytes()
    for row, wanted in zip(read_csv(run / "metrics.csv"), read_csv(run / "expected/metrics.csv"), strict=True):
        assert {tag: row[tag] for tag in wanted} == pytest.approx(wanted, rel=1e-3, abs=1e-6)


@pytest.mark.parametrize(
    "name", mid_run(quick=["format_1/pixels_2023", "format_1/pixels_2025", "format_2/exploring_with_data"])
)
def test_a_stored_run_gives_its_greedy_actions(name):
    policy, actions = sheeprl.load(STORED / name, greedy=True, trust=True), []
    env = policy.make_env()
    for seed in range(3):
        observation, _ = env.reset(seed=seed)
        policy.reset()
        for _ in range(6):
            action = policy(observation)
            actions.append(np.hstack(action if isinstance(action, tuple) else [action]))
            observation, *_ = env.step(action)
    np.testing.assert_allclose(actions, np.load(STORED / name / "expected/greedy_actions.npy"), atol=1e-4)


@pytest.mark.parametrize("name", mid_run(quick=["format_1/pixels_2023"]))
def test_a_stored_run_resumes_to_the_weights_and_logs_of_its_own_release(name):
    run = copy_of(name)
    before = tiny.last_checkpoint(run)
    assert before["schedule"]["owed"] and before["ranks"][0]["replay"]["first"] > 0
    assert_ends_as_in_its_own_release(tiny.resume(run, "trust=True"), before["agent"])


@pytest.mark.parametrize("name", ["format_1/dreamer_v3", "format_1/dreamer_v3_5"])
@pytest.mark.slow
def test_a_finished_stored_run_acts_and_can_be_extended(name, capsys):
    run = copy_of(name)
    before = tiny.last_checkpoint(run)
    assert sheeprl.load(run)([0, 0, 0, 0]) in (0, 1)
    after = tiny.last_checkpoint(tiny.resume(run, "trust=True", "algo.total_steps=80"))
    assert "refills" not in capsys.readouterr().err
    assert (before["format_version"], before["updates"], after["updates"]) == (1, 10, 15)


@pytest.mark.parametrize("name", MID_RUN[:2])
@pytest.mark.slow
def test_a_stored_run_resumes_as_it_was_after_a_key_a_metric_and_a_replay_field_are_added(name, monkeypatch):
    class Buffer(schema.BufferConfig):
        new_key: Fixed[bool] = False

    class Config(schema.Config):
        buffer: Buffer

    compose, learn, layout = Presets.compose, DreamerAgent.update, Codec.row_layout
    for module in (sources, resume):
        monkeypatch.setattr(module, "Config", Config)
    monkeypatch.setattr(
        Presets, "compose", lambda *args: (tree := compose(*args), put(tree, "buffer.new_key", True))[0]
    )
    monkeypatch.setattr(DreamerAgent, "update", lambda *args: {"A/new_metric": torch.tensor(7.0)} | learn(*args))
    monkeypatch.setattr(Codec, "row_layout", lambda codec: {"new_field": ("int16", (2,))} | layout(codec))

    run = copy_of(name)
    before = tiny.last_checkpoint(run)
    with pytest.raises(ValueError, match=r"buffer\.new_key cannot change"):
        tiny.resume(run, "trust=True", "buffer.new_key=True")
    assert_ends_as_in_its_own_release(tiny.resume(run, "trust=True"), before["agent"])
    assert tiny.last_checkpoint(run)["config"]["buffer"]["new_key"] is False
    assert read_csv(run / "metrics.csv")[-1]["A/new_metric"] == 7


@pytest.mark.slow
def test_the_returns_percentiles_of_format_1_are_taken_up():
    """They are too close together to scale these runs' advantages, so the weights would not show their loss."""
    run = copy_of(MID_RUN[0])
    before = tiny.last_checkpoint(run)["learner"]["return_range"]["bounds"]
    after = tiny.last_checkpoint(tiny.resume(run, "trust=True", "algo.actor.moments.decay=1"))["learner"]["statistics"]
    assert before.all() and torch.equal(after["return_range.bounds"], before)


@pytest.mark.slow
def test_the_comparison_notices_a_resume_that_loses_the_optimizers_moments(monkeypatch):
    monkeypatch.setattr(Optimizers, "load_state_dict", lambda *_: None)
    run = copy_of(MID_RUN[0])
    before = tiny.last_checkpoint(run)
    with pytest.raises(AssertionError, match="world_model"):
        assert_ends_as_in_its_own_release(tiny.resume(run, "trust=True"), before["agent"])


def test_segments_of_format_1_have_checksums_from_their_next_checkpoint_on():
    run = tiny.resume(copy_of("format_1/dreamer_v3"), "algo.total_steps=64")
    assert all(entry["crc32"] for entry in tiny.last_checkpoint(run)["ranks"][0]["replay"]["segments"])
