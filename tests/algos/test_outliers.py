"""The running scales of `exp=dreamer_v3_small`, on readings that are wrong, rare, or far from zero."""

import numpy as np
import pytest
import torch

from sheeprl.algos.dreamer_v3.normalization import ScaledRewards, StandardVectors
from sheeprl.envs.codec.fields import VectorField
from sheeprl.nn.ranks import Ranks
from tests.support import tiny

ROWS = 2000


def fed(scale, values, updates=150, terminal=None):
    """As in training: windows of 8 rows, drawn again and again from the same replay."""
    rng, terminal = np.random.default_rng(0), np.zeros(len(values), bool) if terminal is None else terminal
    for _ in range(updates):
        rows = rng.integers(len(values) - 8, size=24) + np.arange(8)[:, None]
        batch = {"obs/x": values[rows, None], "reward": values[rows], "is_terminal": terminal[rows]}
        scale.update({key: torch.from_numpy(x) for key, x in batch.items()}, Ranks())
    return scale


def vectors():
    return StandardVectors([VectorField("x", (), (1,))])


def noise():
    return np.random.default_rng(1).normal(size=ROWS)


def scaled(rewards, value, terminal=False):
    return rewards({"reward": torch.tensor([value]), "is_terminal": torch.tensor([terminal])}).item()


@pytest.mark.parametrize("glitch", [1e30, -9999, 1e6])
@pytest.mark.parametrize("places", [[100], [100, 101, 102], [20, 700, 900, 1500]])
def test_rare_outliers_hardly_move_the_scales(glitch, places):
    values = noise()
    values[places] = glitch
    mean, deviation = fed(vectors(), values).mean_and_deviation()
    assert abs(mean) < 0.2 and 0.9 < deviation < 2
    rewards = fed(ScaledRewards(), values)
    assert rewards.size() == pytest.approx(1, rel=0.1) and 4 < scaled(rewards, glitch) * np.sign(glitch) < 40


@pytest.mark.parametrize("factor", [1e-6, 1e6])
@pytest.mark.slow
def test_the_scales_follow_a_range_that_really_changes(factor):
    later = 5 * factor + factor * noise()
    mean, deviation = fed(fed(vectors(), noise()), later, 600).mean_and_deviation()
    assert abs(mean / factor - 5) < 10 and 0.3 < deviation / factor < 10
    assert 1 < fed(fed(ScaledRewards(), noise()), later, 2000).size() / factor < 10


def test_a_glitch_that_comes_before_any_true_reward_is_forgotten():
    values = np.zeros(ROWS)
    values[100] = 1e30
    rewards = fed(ScaledRewards(), values)
    values[200::100] = 1
    assert 5 < scaled(fed(rewards, values), 1.0) < 30


@pytest.mark.parametrize(("cost", "prize", "ends"), [(0, 1, False), (-1e-3, 1, False), (-1e-3, 1e3, True)])
def test_a_rare_true_reward_counts_in_full(cost, prize, ends):
    values = np.full(ROWS, cost, float)
    values[100] = prize
    rewards = fed(ScaledRewards(), values, terminal=(values == prize) & ends)
    assert scaled(rewards, float(prize), ends) * rewards.size() == pytest.approx(prize)
    assert rewards.size() == pytest.approx(prize / ROWS**0.5, rel=0.4)


def test_a_rare_flag_keeps_its_own_deviation():
    values = (np.arange(ROWS) % 500 == 100).astype(float)
    assert fed(vectors(), values).mean_and_deviation()[1] == pytest.approx(values.std(), rel=0.2)


@pytest.mark.parametrize(("offset", "size"), [(101325, 0.05), (1.7e9, 1e-3)])
def test_a_small_signal_on_a_large_offset_reads_as_it_would_without(offset, size):
    plain, shifted = (
        fed(vectors(), x, 20).squash(torch.from_numpy(x)[:, None]) for x in (noise(), offset + size * noise())
    )
    torch.testing.assert_close(shifted, plain, atol=1e-3, rtol=0)


def test_a_glitch_is_no_change_for_the_model_to_learn():
    losses = []
    for glitch in (0, 1e30):
        agent, batch = tiny.agent_and_batch("algo.per_rank_batch_size=24", recipe="small")
        batch["obs/state"] = np.cumsum(0.01 * batch["obs/state"], 0) + batch["obs/state"][:1]
        batch["obs/state"][2, 0, 0] += glitch
        agent.train_on(batch)
        losses.append(agent.networks.world_model.next_vector.square_change.mean)
    assert losses[1][0] < 1.5 * losses[0][0]
