"""Reading back what runs have logged, and grouping the seeds of each experiment."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import yaml

from sheeprl.config.schema import Config
from sheeprl.config.tree import Tree, flatten
from sheeprl.errors import UserError, did_you_mean
from sheeprl.files import natural_order

Series = tuple[np.ndarray, np.ndarray]  # x, y
_NAMING_THE_TASK = (
    "env.id",
    "env.wrapper.id",
    "env.wrapper._target_",
    "env.wrapper.domain_name",
    "env.wrapper.task_name",
)
# Runs that differ only in these are the same experiment.
_INCIDENTAL = (
    *("seed", "trust", "log_root", "root_dir", "run_name", "num_threads", "checkpoint.", "metric.", "eval."),
    *("algo.total_steps", "algo.run_test", "algo.compile.", "algo.capture_graph"),
    *("fabric.accelerator", "env.capture_video", "env.sync_env"),
)


@dataclass(frozen=True)
class History:
    """The logs of one run, read from its folder."""

    folder: Path

    @cached_property
    def config(self) -> Tree:
        """The run's config by dotted key, with defaults for the keys that are newer than the run."""
        path = self.folder / "config.yaml"
        try:
            return flatten(Config.model_validate(yaml.safe_load(path.read_text(encoding="utf-8"))).to_tree())
        except (ValueError, yaml.YAMLError) as error:
            raise UserError(f"{path} is not a config of this release. Leave its folder out of the plot.") from error

    def returns(self) -> Series:
        """The return of each training episode by policy step. An offline run has those of its evaluations."""
        if self.config["data.offline"]:
            return _series(sorted(self._logged.get("Eval/return", {}).items()))
        return _series(
            [(row["policy_step"], row["return"]) for row in read_csv(self.folder / "episodes.csv", "return")]
        )

    def scalars(self, tag: str) -> Series:
        if tag not in self._logged:
            hint = did_you_mean(tag, self._logged) or f" It has: {', '.join(self._logged) or 'none yet'}."
            raise UserError(f"{self.folder} has no tag {tag} in TensorBoard or CSV logs.{hint}")
        return _series(sorted(self._logged[tag].items()))

    def convert_steps(self, steps: np.ndarray, unit: str) -> np.ndarray:
        """Convert steps to env frames, or to seconds of running without the pauses before each resume."""
        if unit == "time":
            logged_steps, seconds = self.scalars("Time/elapsed")
            return np.interp(steps, [0, *logged_steps], [0, *seconds], right=np.nan)
        return steps * (self.config["env.action_repeat"] if unit == "frames" else 1)

    @cached_property
    def _logged(self) -> dict[str, dict[float, float]]:
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator  # training never needs it

        events = EventAccumulator(str(self.folder), size_guidance={"scalars": 0}).Reload()
        logged = {tag: {event.step: event.value for event in events.Scalars(tag)} for tag in events.Tags()["scalars"]}
        for row in read_csv(self.folder / "metrics.csv") if (self.folder / "metrics.csv").exists() else []:
            for tag in row.keys() - {"step"}:
                logged.setdefault(tag, {})[row["step"]] = row[tag]
        return logged


def find_runs(folders: Sequence[str | Path]) -> list[History]:
    """Every run in or under the folders, with the versions of a name oldest first."""
    runs: dict[Path, History] = {}
    for folder in map(Path, folders):
        found = [file.parent for file in folder.rglob("episodes.csv") if file.with_name("config.yaml").exists()]
        if not found:
            raise UserError(f"There is no run in {folder}. Give a folder such as logs/runs, or a version_0 within it.")
        runs |= {run.resolve(): History(run) for run in found}
    return [runs[path] for path in sorted(runs, key=natural_order)]


def read_csv(path: Path, needed: str = "step") -> list[dict[str, float]]:
    """The numbers of each row, which all have the column `needed`."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")[:-1]  # a live run may be in the middle of the last
        rows = [{name: float(text) for name, text in row.items() if text} for row in csv.DictReader(lines)]
        if any(needed not in row for row in rows):
            raise ValueError(f"a row has no {needed}")
    except (ValueError, TypeError, csv.Error) as error:
        raise UserError(f"{path} is damaged ({error}). Put it back as it was, or delete it.") from error
    return rows


def _series(points: Sequence[tuple[float, float]]) -> Series:
    x, y = np.array(points, float).reshape(-1, 2).T
    return x, y


def by_env_and_experiment(
    folders: Sequence[str | Path], across_envs: bool = False
) -> dict[str, dict[str, list[History]]]:
    """`across_envs`, an experiment has the same label in every env."""
    runs = find_runs(folders)
    groups = [runs] if across_envs else [[run for run in runs if run.config["env.id"] == env] for env in _envs(runs)]
    found: dict[str, dict[str, list[History]]] = {env: {} for env in _envs(runs)}
    for label, members in (pair for group in groups for pair in experiments(group, across_envs).items()):
        for run in members:
            found[run.config["env.id"]].setdefault(label, []).append(run)
    return found


def _envs(runs: list[History]) -> list[str]:
    return list(dict.fromkeys(run.config["env.id"] for run in runs))


def experiments(runs: list[History], across_envs: bool = False) -> dict[str, list[History]]:
    """Runs by label. A run that was resumed into a new folder holds its whole history, and stands for the old one."""
    newest = {(run.folder.resolve().parent, repr(_settings(run)), run.config["seed"]): run for run in runs}
    latest = sorted(newest.values(), key=lambda run: run.config["seed"])
    groups: dict[str, list[History]] = {}
    for run in latest:
        groups.setdefault(repr(_settings(run, across_envs)), []).append(run)
    settings = [_settings(group[0], across_envs) for group in groups.values()]
    labelled: dict[str, list[History]] = {}
    for own, group in zip(settings, groups.values(), strict=True):
        namesakes = [other for other in settings if other["exp_name"] == own["exp_name"]]
        differing = [f"{key}={value}" for key, value in own.items() if any(o.get(key) != value for o in namesakes)]
        label = ", ".join([own["exp_name"], *sorted(differing, key=lambda text: text.count("."))[:3]])
        labelled[label + "'" * sum(other.startswith(label) for other in labelled)] = group
    return labelled


def _settings(run: History, without_env: bool = False) -> Tree:
    settings = {key: value for key, value in sorted(run.config.items()) if not key.startswith(_INCIDENTAL)}
    if not without_env:
        return settings
    name = settings["exp_name"].replace(settings["env.id"], "").strip("_") or settings["algo.name"]
    return {key: value for key, value in settings.items() if key not in _NAMING_THE_TASK} | {"exp_name": name}
