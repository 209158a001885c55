import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sheeprl.reporting.history import History, experiments, find_runs, read_csv
from sheeprl.reporting.plots import on_one_grid
from tests.support import tiny


def crash_and_resume(*overrides):
    """As if the run had been killed before its last save, so that steps 40 to 60 are run and logged twice."""
    run = tiny.train("checkpoint.every=40", "checkpoint.save_last=False", "metric.log_every=10", *overrides)
    assert tiny.resume(run, "algo.total_steps=70") == run.absolute()
    return run


def test_tensorboard_has_no_doubled_step_after_a_crash():
    events = EventAccumulator(str(crash_and_resume())).Reload()
    assert [event.step for event in events.Scalars("Params/replay_ratio")] == list(range(10, 71, 10))


@pytest.mark.filterwarnings("error:Experiment logs directory")
@pytest.mark.slow
def test_the_csv_logger_has_no_doubled_or_lost_step_after_a_crash():
    run = crash_and_resume("logger@metric.logger=csv")
    assert [row["step"] for row in read_csv(run / "metrics.csv")] == list(range(10, 71, 10))
    assert np.all(np.diff(History(run).scalars("Time/elapsed")[1]) > 0)


@pytest.mark.slow
def test_mlflow_is_told_how_a_run_ended_and_continues_it_but_not_its_branch(
    tmp_path, monkeypatch, interrupted, before_update
):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    from mlflow import MlflowClient

    def runs():
        found = client.search_runs([client.get_experiment_by_name("dreamer_v3_CartPole-v1").experiment_id])
        return [run.info for run in reversed(found)]

    folder, client = interrupted(3, "logger@metric.logger=mlflow"), MlflowClient()
    assert [run.status for run in runs()] == ["KILLED"]
    tiny.resume(folder)
    assert [run.status for run in runs()] == ["FINISHED"]
    before_update(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        tiny.resume(folder, "algo.total_steps=80", "run_name=branch")
    assert [run.status for run in runs()] == ["FINISHED", "FAILED"]
    assert sorted(m.step for m in client.get_metric_history(runs()[0].run_id, "Params/replay_ratio")) == [20, 40, 60]


@pytest.mark.slow
def test_wandb_is_told_how_a_run_ended_and_continues_it_offline(monkeypatch, tmp_path, interrupted):
    variables = {"MODE": "offline", "ERROR_REPORTING": "false", "CACHE_DIR": tmp_path, "CONFIG_DIR": tmp_path}
    for name, value in variables.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    from wandb import Run

    codes, finish = [], Run.finish
    monkeypatch.setattr(Run, "finish", lambda run, exit_code=None: codes.append(exit_code) or finish(run, exit_code))
    run = tiny.resume(interrupted(7, "logger@metric.logger=wandb", "metric.logger.offline=True"))
    files = list(run.glob("wandb/offline-*/*.wandb"))
    assert len({file.name for file in files}) == 1 and all(b"Loss/value_loss" in file.read_bytes() for file in files)
    assert codes == [255, 0]


@pytest.mark.slow
def test_dreams_are_files_and_tensorboard_pictures_in_training_and_files_in_evaluation(command, recipe):
    run = tiny.train(
        "algo.cnn_keys.encoder=[rgb]", "algo.mlp_keys.encoder=[state]", "metric.dream_every=50", recipe=recipe
    )
    events = EventAccumulator(str(run)).Reload()
    assert events.Images("Dream/images")[0].encoded_image_string == (run / "dreams/step_50.gif").read_bytes()
    assert events.Images("Dream/vectors")[0].step == 50
    command(f"checkpoint_path={run}", "dream=True", "episodes=1", "env.max_episode_steps=7", entry="evaluate")
    with Image.open(run / "evaluation/version_0/dream.gif") as gif:
        assert gif.n_frames == 8


def test_a_dream_sees_no_observation_after_the_observed_steps():
    agent, batch = tiny.agent_and_batch()
    episode = agent.device.send({key: value[:, :1] for key, value in batch.items()})

    def dream(**changes):
        changed = {
            key: torch.cat([x[:2], x[2:] + changes.get(key.removeprefix("obs/"), False)]) for key, x in episode.items()
        }
        return agent.networks.dream(changed, 2, torch.Generator().manual_seed(0))["obs/state"]

    assert torch.equal(dream(), dream(state=5)) and not torch.equal(dream()[2], dream(action=5)[2])


@pytest.mark.slow
def test_seeds_group_into_experiments_and_a_resumed_run_is_one_line(command):
    first = tiny.train("seed=0", "checkpoint.every=40")
    branch = tiny.resume(first / "checkpoint/ckpt_40_0.ckpt", "algo.total_steps=80")
    second, other = tiny.train("seed=1"), tiny.train("seed=2", "algo.gamma=0.5", "logger@metric.logger=csv")
    groups = {label: [run.folder for run in runs] for label, runs in experiments(find_runs(["logs"])).items()}
    assert list(groups.values()) == [[branch, second], [other]] and "dreamer_v3_CartPole-v1, algo.gamma=0.5" in groups
    for options in (["--x", "frames"], ["--x", "time", "--tag", "State/kl"]):
        assert command("logs", "--out", "plots/curves.svg", *options, entry="plot").code == 0
        assert "(2 runs)" in Path("plots/curves.svg").read_text()
    for options, message in ((["logs", "--tag", "State/KL"], "Did you mean State/kl?"), (["plots"], "no run in plots")):
        ended = command(*options, entry="plot")
        assert ended.code == 2 and message in ended.err


def test_the_tenth_version_of_a_run_stands_for_the_ninth():
    run = tiny.train("algo.total_steps=2")
    newest = shutil.copytree(run, run.with_name("version_10"))
    run.rename(run.with_name("version_9"))
    assert [run.folder for (run,) in experiments(find_runs(["logs"])).values()] == [newest]


def test_a_run_is_plotted_with_the_defaults_of_the_keys_that_are_newer_than_it():
    old = shutil.copytree(tiny.train("seed=1"), Path("old"))
    (old / "config.yaml").write_text((old / "config.yaml").read_text().replace("  refill_replay: false\n", ""))
    assert History(old).config["checkpoint.refill_replay"] is False


def test_curves_are_compared_only_where_they_reach():
    x, y = on_one_grid([(np.array([10.0, 30]), np.array([0.0, 2])), (np.array([10.0, 20]), np.array([4.0, 6]))])
    assert x.tolist() == [10, 20, 30]
    np.testing.assert_array_equal(y, [[0, 1, 2], [4, 6, np.nan]])
