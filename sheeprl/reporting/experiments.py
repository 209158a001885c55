"""Telling which runs are seeds of one experiment."""

from collections.abc import Sequence
from pathlib import Path

from sheeprl.config.tree import Tree
from sheeprl.reporting.history import History, find_runs

# Runs that differ only in these are the same experiment.
_INCIDENTAL = (
    *("seed", "log_root", "root_dir", "run_name", "num_threads", "checkpoint.", "metric.", "eval."),
    *("algo.total_steps", "algo.run_test", "algo.compile.", "algo.capture_graph"),
    *("fabric.accelerator", "env.capture_video", "env.sync_env"),
)


def by_env_and_experiment(folders: Sequence[str | Path]) -> dict[str, dict[str, list[History]]]:
    by_env: dict[str, list[History]] = {}
    for run in find_runs(folders):
        by_env.setdefault(run.config["env.id"], []).append(run)
    return {env: experiments(runs) for env, runs in by_env.items()}


def experiments(runs: list[History]) -> dict[str, list[History]]:
    """Runs by label. A run that was resumed into a new folder holds its whole history, and stands for the old one."""
    newest = {(run.folder.resolve().parent, repr(_settings(run)), run.config["seed"]): run for run in runs}
    latest = sorted(newest.values(), key=lambda run: run.config["seed"])
    groups: dict[str, list[History]] = {}
    for run in latest:
        groups.setdefault(repr(_settings(run)), []).append(run)
    settings = [_settings(group[0]) for group in groups.values()]
    labelled: dict[str, list[History]] = {}
    for own, group in zip(settings, groups.values(), strict=True):
        namesakes = [other for other in settings if other["exp_name"] == own["exp_name"]]
        differing = [f"{key}={value}" for key, value in own.items() if any(o.get(key) != value for o in namesakes)]
        label = ", ".join([own["exp_name"], *sorted(differing, key=lambda text: text.count("."))[:3]])
        labelled[label + "'" * sum(other.startswith(label) for other in labelled)] = group
    return labelled


def _settings(run: History) -> Tree:
    return {key: value for key, value in run.config.items() if not key.startswith(_INCIDENTAL)}
