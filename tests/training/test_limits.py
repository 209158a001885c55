"""What cannot fit in memory is refused before it is tried."""

import subprocess
import sys

import pytest

from tests.support import tiny

HUGE = [
    "algo.dense_units=1000000000",
    "algo.per_rank_batch_size=100000000000",
    "algo.per_rank_sequence_length=10000000000",
    "algo.replay_context=10000000000",
    "algo.horizon=10000000000",
    "algo.mlp_layers=10000000000",
    "algo.critic.bins=100000000000",
    "algo.world_model.stochastic_size=100000000000",
    "algo.world_model.recurrent_model.recurrent_state_size=10000000",
    "algo.world_model.transition_model.hidden_size=100000000000",
    "algo.world_model.encoder.dense_units=1000000000000",
    "env.num_envs=100000000000",
    "eval.episodes=10000000000000",
    "fabric.devices=10000000",
]


@pytest.mark.parametrize("typed", HUGE)
def test_a_size_that_no_machine_has_room_for_is_refused_by_its_key(typed, command, tmp_path):
    ended = command(*tiny.arguments(typed))
    assert ended.code == 2 and typed in ended.err and not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits")
@pytest.mark.parametrize("typed", ["algo.dense_units=100000", "algo.per_rank_batch_size=2000"])
def test_a_cap_on_the_processs_memory_counts(typed):
    train = f"{sys.executable} -m sheeprl exp=dreamer_v3 env=gym fabric.accelerator=cpu {typed}"
    ended = subprocess.run(["sh", "-c", f"ulimit -d 4000000; exec {train}"], capture_output=True, text=True)
    assert ended.returncode == 2 and "can have 4.1 GB" in ended.stderr and typed.partition("=")[0] in ended.stderr
