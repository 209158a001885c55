"""A table of final scores, with a row for each env and experiment."""

import csv
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from sheeprl.errors import UserError, import_extra
from sheeprl.reporting.history import History, by_env_and_experiment
from sheeprl.text import printable, spreadsheet_text

log = logging.getLogger(__name__)

_COLUMNS = ["env", "experiment", "steps", "seeds", "scores", "mean", "iqm", "iqm_low", "iqm_high"]
_LAST_SHARE = 0.1


def write_scores(folders: Sequence[str | Path], out: Path, tag: str | None) -> None:
    if not (rows := list(_rows(folders, tag))):
        raise UserError("These runs have no score yet. Wait for an episode to end, or for a logged step.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("w", encoding="utf-8", newline="") as file:
        if out.suffix.lower() == ".csv":
            csv.writer(file).writerows([_COLUMNS, *([_cell(x, spreadsheet_text) for x in row] for row in rows)])
        else:
            lines = [_COLUMNS, ["---"] * len(_COLUMNS), *([_cell(x, _escaped) for x in row] for row in rows)]
            file.writelines(f"| {' | '.join(line)} |\n" for line in lines)


def final_score(run: History, tag: str | None) -> tuple[float, float] | None:
    """The last step, and the mean over the last tenth of the steps."""
    steps, values = run.scalars(tag) if tag else run.returns()
    steps, values = steps[np.isfinite(values)], values[np.isfinite(values)]
    return (steps.max(), values[steps >= (1 - _LAST_SHARE) * steps.max()].mean()) if len(steps) else None


def interquartile_mean(scores: np.ndarray) -> tuple[float, float | None, float | None]:
    """With its 95% interval from a seeded percentile bootstrap, which one score does not have."""
    stats = import_extra("scipy.stats", "tables")
    iqm = partial(stats.trim_mean, proportiontocut=0.25)
    if len(scores) < 2:
        return iqm(scores), None, None
    found = stats.bootstrap((scores,), iqm, vectorized=True, method="percentile", rng=np.random.default_rng(0))
    return iqm(scores), *found.confidence_interval


def _rows(folders: Sequence[str | Path], tag: str | None) -> Iterator[list[str | float | None]]:
    for env, experiments in by_env_and_experiment(folders).items():
        for label, runs in experiments.items():
            finals = {run: final for run in runs if (final := final_score(run, tag))}
            for run in (run for run in runs if run not in finals):
                log.warning("%s has no score yet, and is left out.", run.folder)
            if finals:
                steps, scores = np.array(list(finals.values())).T
                seeds, each = " ".join(str(run.config["seed"]) for run in finals), " ".join(f"{x:.6g}" for x in scores)
                yield [env, label, int(steps.min()), seeds, each, scores.mean(), *interquartile_mean(scores)]


def _cell(value: str | float | None, text: Callable[[str], str]) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return text(value)
    return f"{value:.6g}" if value % 1 else f"{value:.0f}"


def _escaped(text: str) -> str:
    return re.sub(r"([\\|*`<\[\]$~]|\b_|_\b)", r"\\\1", printable(" ".join(text.split())))
