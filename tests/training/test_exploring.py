"""Runs that explore, and runs that fine-tune what those have found."""

import shlex

import pytest
import torch

import sheeprl
from sheeprl.algos.dreamer_v3.agent import DreamerAgent
from sheeprl.errors import UserError
from sheeprl.reporting.history import History
from tests.support import tiny

SHORT = shlex.split(
    "env=gym env.id=CartPole-v1 env.num_envs=2 env.sync_env=True algo.mlp_keys.encoder=[state] "
    "algo.cnn_keys.encoder=[] algo.learning_starts=20 algo.replay_ratio=0.25 algo.per_rank_batch_size=3 "
    "algo.per_rank_sequence_length=5 algo.total_steps=40 eval.episodes=1 num_threads=1 algo.capture_graph=False"
)
TAGS = shlex.split(
    "Loss/ensemble_loss Loss/policy_loss_exploration Loss/policy_loss_task Loss/value_loss_task Grads/ensemble "
    "Grads/actor_exploration Grads/actor_task Grads/critic_task Rewards/intrinsic_intrinsic"
)
BY_CRITIC = shlex.split(
    "Loss/value_loss_exploration Values_exploration/predicted_values Values_exploration/lambda_values "
    "Grads/critic_exploration"
)


@pytest.fixture(scope="module")
def explored(tmp_path_factory):
    own = ["algo.ensembles.n=2", "algo.gamma=0.9", "env.action_repeat=2", "algo.player.actor_type=exploration"]
    place = f"log_root={tmp_path_factory.mktemp('runs')}"
    return sheeprl.train(["exp=p2e_dv3_exploration", *tiny.NETWORKS, *SHORT, *own, place])


def fine_tune(explored, *overrides):
    return sheeprl.train(["exp=p2e_dv3_finetuning", f"checkpoint.exploration_ckpt_path={explored}", *SHORT, *overrides])


def test_exploring_logs_the_originals_tags_in_the_originals_folder(explored):
    tags = [*TAGS, *(f"{tag}_{name}" for tag in BY_CRITIC for name in ("intrinsic", "extrinsic"))]
    assert all(History(explored).scalars(tag)[1].any() for tag in tags)
    assert explored.parents[2].name == "p2e_dv3_exploration"


def test_fine_tuning_starts_from_the_explored_agent_whose_explorer_acts_until_the_first_update(explored, monkeypatch):
    theirs, act, seen = tiny.last_checkpoint(explored), DreamerAgent.act, []

    def watched(agent, memory, row):
        if not seen:
            own = agent.state_dict()
            assert all(torch.equal(weight, theirs["agent"][name]) for name, weight in own["agent"].items())
            assert own["learner"]["statistics"]["return_range.bounds"].any()
            for loss, was in (("world_model", "world_model"), ("actor", "actor_task"), ("critic", "critic_task")):
                moments = (state["learner"]["optimizers"][n]["moments"] for state, n in ((own, loss), (theirs, was)))
                torch.testing.assert_close(*moments)
            agent.networks.exploration.actor.rest[-1].bias.data[0] = 1e3
            agent.networks.task.actor.rest[-1].bias.data[1] = 1e3
        actions, memory = act(agent, memory, row)
        seen.append((agent.counters["update"] > 0, actions[0].argmax().item()))
        return actions, memory

    monkeypatch.setattr(DreamerAgent, "act", watched)
    run = fine_tune(explored / "checkpoint/ckpt_40_0.ckpt", "algo.actor.unimix=0")
    assert len(seen) == 19 and set(seen) == {(False, 0), (True, 1)}
    config = History(run).config
    assert (config["algo.dense_units"], config["algo.gamma"], config["env.action_repeat"]) == (8, 0.9, 2)
    assert History(run).scalars("Loss/value_loss")[1].any() and config["algo.ensembles"] is None


@pytest.mark.slow
def test_fine_tuning_can_take_the_replay_and_resumes_without_the_explored_run(explored):
    before, settings = tiny.contents(explored), ["buffer.load_from_exploration=True", "algo.player.actor_type=task"]
    run = tiny.resume(fine_tune(explored, *settings, "algo.total_steps=10"), "algo.total_steps=40")
    tiny.assert_same_run(run, fine_tune(explored, *settings))
    assert tiny.last_checkpoint(run)["ranks"][0]["replay"]["end"] == 40
    assert tiny.contents(explored) == before


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("env.id=Acrobot-v1", "explored with env.id=CartPole-v1, and this run has Acrobot-v1. Add env.id=CartPole-v1"),
        ("algo=dreamer_v3_5", "Add algo=dreamer_v3"),
        ("checkpoint.init_from=x", "both say what to start from"),
    ],
)
def test_fine_tuning_refuses_what_does_not_fit(explored, override, message):
    with pytest.raises(UserError, match=message):
        fine_tune(explored, override)


def test_fine_tuning_needs_a_run_that_explored():
    with pytest.raises(UserError, match=r"checkpoint\.exploration_ckpt_path has no value"):
        sheeprl.train(["exp=p2e_dv3_finetuning", *SHORT])
    with pytest.raises(UserError, match="did not explore"):
        fine_tune(tiny.ROOT / "tests/runs/format_1/dreamer_v3")


@pytest.mark.slow
@pytest.mark.parametrize("recipe", tiny.EXPLORING)
def test_a_run_that_explores_with_masks_resumes_exactly_and_as_a_graph(recipe, interrupted, capsys):
    env = tiny.own_env("HighestLegal")
    run = tiny.resume(interrupted(5, *env, recipe=recipe), "algo.capture_graph=True")
    tiny.assert_same_run(run, tiny.train(*env, recipe=recipe))
    assert "as a graph" not in capsys.readouterr().err
    assert len(sheeprl.evaluate(run, episodes=2)["returns"]) == 2
    with pytest.raises(UserError, match=r"algo\.ensembles\.n cannot change on resume"):
        tiny.resume(run, "algo.ensembles.n=4", "algo.total_steps=99")
