"""Several ranks on the CPU, over loopback."""

import os
import signal
import subprocess
import sys

import pytest
import torch
from lightning.fabric.plugins.environments.lightning import find_free_network_port

from sheeprl import processes
from sheeprl.errors import Interrupted, RunError
from sheeprl.reporting.history import History
from sheeprl.training import launch
from tests.support import tiny, witness
from tests.support.commands import RUN, assert_all_exit
from tests.support.episodes import random_episodes, save

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("recording_on"),
    pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback device"),
]

PLACE = ["root_dir=.", "run_name=run"]
# This optimizer leaves each rank's weights in a file as it steps.
WITNESS = "algo.critic.optimizer._target_=tests.support.witness.Witness"


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def other_rank(running):
    return next(child for child in running.children() if "spawn_main" in " ".join(child.cmdline()))


@pytest.mark.usefixtures("warm_children")
def test_a_signal_on_either_rank_saves_both_and_they_resume_exactly(process, command):
    recipe = "2025"  # the tests below have the other
    settings = ["fabric.devices=2", "algo.replay_ratio=1.5", "checkpoint.every=40", "eval.every=60"]
    running = process(tiny.arguments(*PLACE, *settings, "algo.total_steps=1e4", recipe=recipe))
    running.wait_for_training()
    other_rank(running).send_signal(signal.SIGTERM)
    assert running.exit_code() == 143 and running.output.count("Resume with") == running.output.count("Plan") == 1
    ended = command(f"checkpoint.resume_from={RUN}", "fabric.devices=1")
    assert ended.code == 2 and "checkpoint.init_from" in ended.err
    total = f"algo.total_steps={tiny.last_checkpoint(RUN)['policy_step'] + 24}"
    tiny.assert_same_run(tiny.resume(RUN, total), tiny.train(*settings, total, recipe=recipe))


@pytest.mark.usefixtures("warm_children")
def test_two_nodes_keep_equal_weights_on_different_episodes_and_equal_two_devices(process, monkeypatch):
    settings = [WITNESS, "algo.total_steps=200"]
    with monkeypatch.context() as patch:
        patch.setenv("MASTER_ADDR", "127.0.0.1")
        patch.setenv("MASTER_PORT", str(find_free_network_port()))
        nodes = []
        for rank in range(2):
            patch.setenv("NODE_RANK", str(rank))
            nodes.append(process(tiny.arguments(*PLACE, *settings, "fabric.num_nodes=2"), name=f"node_{rank}"))
    assert [node.exit_code() for node in nodes] == [0, 0] and nodes[1].output == ""
    assert list(RUN.parent.iterdir()) == [RUN] and tiny.last_checkpoint(RUN)["updates"] == 22
    assert all(map(torch.equal, *(torch.load(f"witness_{rank}.pt") for rank in range(2))))
    lengths = [[row["length"] for row in tiny.episodes(RUN) if row["env"] == env] for env in range(4)]
    assert all(lengths) and lengths[:2] != lengths[2:]
    tiny.assert_same_run(RUN, tiny.train(*settings, "fabric.devices=2"))


@pytest.mark.parametrize(("recipe", "total"), [("small exploring", 60), ("offline", 8)])
@pytest.mark.usefixtures("warm_children")
def test_ranks_that_explore_or_learn_offline_keep_equal_weights_and_resume_exactly(recipe, total):
    save(random_episodes("CartPole-v1"))
    settings = [WITNESS.replace("critic", "ensembles"), "fabric.devices=2", "data.source=data"]
    whole = tiny.train(*settings, f"algo.total_steps={total}", f"checkpoint.every={total - 4}", recipe=recipe)
    assert all(map(torch.equal, *(torch.load(f"witness_{rank}.pt") for rank in range(2))))
    tiny.assert_same_run(tiny.resume(whole / f"checkpoint/ckpt_{total - 4}_0.ckpt"), whole)


@pytest.mark.parametrize("victim", [0, 1])
def test_a_dead_rank_ends_the_job(victim, process):
    running = process(tiny.arguments("fabric.devices=2", "algo.total_steps=1e4", "checkpoint.every=40"))
    running.wait_for_training()
    children = running.children()
    os.kill(other_rank(running).pid if victim else running.process.pid, signal.SIGKILL)
    assert running.exit_code() == (1 if victim else -9)
    assert not victim or "Another rank has died" in running.output
    assert_all_exit(children)


@pytest.mark.parametrize("of_rank", [witness.gradients_of_rank, witness.statistics_of_rank])
def test_two_ranks_come_to_what_one_process_does_on_the_joined_batch(of_rank, tmp_path):
    child = processes.spawn(of_rank, 1, 2, tmp_path / "rendezvous")
    try:
        shared = of_rank(0, 2, tmp_path / "rendezvous")
    finally:
        processes.end(child, 30)
    assert len(shared) >= 6
    torch.testing.assert_close(shared, of_rank(0, 1, None), rtol=1e-3, atol=1e-5)


def test_torchrun_with_more_processes_than_ranks_is_refused(monkeypatch, command):
    for name, value in {"LOCAL_RANK": 0, "RANK": 0, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}.items():
        monkeypatch.setenv(name, str(value))
    ended = command(*tiny.arguments())
    assert ended.code == 2 and "fabric.devices=2 fabric.num_nodes=1" in ended.err


@pytest.mark.usefixtures("warm_children")
def test_ranks_that_torchrun_starts_resume_one_run_exactly():
    run = tiny.train(*PLACE, "fabric.devices=2")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    resume = ["-m", "sheeprl", f"checkpoint.resume_from={run}", "algo.total_steps=100"]
    subprocess.run([*torchrun, f"--master-port={find_free_network_port()}", *resume], check=True)
    assert list(RUN.parent.iterdir()) == [RUN]
    tiny.assert_same_run(RUN, tiny.train("fabric.devices=2", "algo.total_steps=100"))


def test_a_run_that_is_slurms_second_task_logs_and_dreams():
    arguments = tiny.arguments(*PLACE, "metric.dream_every=40")
    packed = os.environ | {"SLURM_PROCID": "1", "SLURM_NTASKS": "2"}
    subprocess.run([sys.executable, "-m", "sheeprl", *arguments], env=packed, check=True)
    assert History(RUN).scalars("State/kl")[0].tolist() == [40, 60]


@pytest.mark.parametrize(("error", "waits"), [(RunError("on this rank alone"), False), (Interrupted(15), True)])
def test_under_nccl_a_rank_waits_for_the_others_only_if_all_stop_together(error, waits, monkeypatch):
    calls = []
    monkeypatch.setattr(torch.distributed, "destroy_process_group", lambda: calls.append("waits"))
    monkeypatch.setattr(torch.distributed.distributed_c10d, "_abort_process_group", lambda: calls.append("aborts"))
    with pytest.raises(type(error)), launch.leaving_process_group("nccl"):
        raise error
    assert calls == ["waits" if waits else "aborts"]
