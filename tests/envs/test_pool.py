import math
from contextlib import closing

import numpy as np
import pytest

from sheeprl.envs import rows
from sheeprl.envs.pool import EnvPool
from sheeprl.envs.workers import Deadline
from tests.support import tiny


def run_pool(ticks, *overrides, rank=0):
    """Rows as [ticks, envs], and the finished episodes. At tick t every env is given action t % 2."""
    with closing(EnvPool(tiny.config(*overrides), rank, Deadline())) as pool:
        choices = np.eye(pool.codec.actions.size, dtype=np.float32)
        results = [pool.step(choices[[tick % 2] * 2], tick) for tick in range(ticks)]
    return rows.stack([row for (row,), _ in results]), [episode for _, finished in results for episode in finished]


@pytest.mark.parametrize(("terminal", "sync"), [(True, True), (False, False)])
def test_a_row_holds_the_action_and_reward_that_led_to_its_observation(terminal, sync):
    batch, finished = run_pool(5, *tiny.own_env("Counter", length=2, terminal=terminal), f"env.sync_env={sync}")
    assert {key: value[:, 1].tolist() for key, value in batch.items()} == {
        "obs/state": [[0], [1], [2], [0], [1]],
        "action": [[0, 0, 0], [0, 1, 0], [1, 0, 0], [0, 0, 0], [1, 0, 0]],
        "reward": [0, 11, 20, 0, 10],
        "is_first": [True, False, False, True, False],
        "is_terminal": [False, False, terminal, False, False],
    }
    assert finished == [(0, 31, 2, {}), (1, 31, 2, {})]


def test_action_repeat_holds_in_every_episode_and_the_limit_counts_policy_steps():
    batch, _ = run_pool(6, *tiny.own_env("Counter", length=99), "env.action_repeat=3", "env.max_episode_steps=2")
    assert batch["obs/state"][:, 0, 0].tolist() == [0, 3, 6] * 2
    assert batch["reward"][:3, 0].tolist() == [0, 60 + 3, 150]
    assert not batch["is_terminal"].any()


@pytest.mark.parametrize(("limit", "length"), [(250, 250), (-1, 200)])
def test_a_time_limit_replaces_the_envs_own(limit, length):
    _, finished = run_pool(251, "env.id=MountainCar-v0", f"env.max_episode_steps={limit}")
    assert finished[0].length == length


def test_no_two_episodes_envs_or_ranks_share_a_seed_and_a_run_repeats_its_own():
    first, again, other = (run_pool(6, "env.max_episode_steps=1", rank=rank)[0] for rank in (0, 0, 1))
    starts = np.concatenate([batch["obs/state"][batch["is_first"]] for batch in (first, other)])
    assert len(np.unique(starts, axis=0)) == 12
    assert np.array_equal(first["obs/state"], again["obs/state"])


def test_clipping_changes_the_stored_reward_but_not_the_return_or_the_observed_reward():
    batch, finished = run_pool(4, *tiny.own_env("Steady"), "env.clip_rewards=True", "env.reward_as_observation=True")
    assert batch["reward"][1, 0] == pytest.approx(math.tanh(1))
    assert batch["obs/reward"][:, 0, 0].tolist() == [0, 1, 1, 1]
    assert finished[0].total_reward == 3


def test_lists_scalars_tensors_and_a_reused_array_are_converted():
    batch, _ = run_pool(3, *tiny.own_env("Loose"))
    for key in ("list", "scalar", "tensor", "reused"):
        assert batch[f"obs/{key}"][:, 0, 0].tolist() == [0, 1, 2]
    assert batch["reward"][1, 0] == 1


def test_a_cnn_key_on_an_env_without_images_is_its_rendered_frame():
    batch, _ = run_pool(2, "algo.cnn_keys.encoder=[rgb]", "algo.mlp_keys.encoder=[vector]")
    assert batch["obs/rgb"].shape == (2, 2, 32, 32, 3) and batch["obs/rgb"].std() > 0
    assert batch["obs/vector"].shape == (2, 2, 4)
