"""What sheeprl-plot writes: learning curves, or a table of final scores, over each experiment's seeds."""

import csv
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import starmap
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from sheeprl.errors import UserError
from sheeprl.reporting import aggregates
from sheeprl.reporting.history import History, Series, by_env_and_experiment
from sheeprl.text import printable, spreadsheet_text

log = logging.getLogger(__name__)

_POINTS = 60
_UNITS = {"steps": "policy steps", "frames": "env frames", "time": "seconds of running"}
_COLUMNS = ["env", "experiment", "steps", "seeds", "scores", "mean", "iqm", "iqm_low", "iqm_high"]
_LAST_SHARE = 0.1


def plot_runs(folders: Sequence[str | Path], out: Path, unit: str = "steps", tag: str | None = None) -> None:
    by_env = by_env_and_experiment(folders)
    columns = min(len(by_env), 2)
    rows = -(-len(by_env) // columns)
    figure = Figure(figsize=(6.5 * columns, 4.2 * rows), dpi=120, layout="constrained")
    for index, (env, experiments) in enumerate(by_env.items()):
        offline = any(seeds[0].config["data.offline"] for seeds in experiments.values())
        ylabel = tag or ("return" if offline else "training return")
        axes = figure.add_subplot(rows, columns, index + 1, xlabel=_UNITS[unit], ylabel=ylabel)
        axes.set_title(env, parse_math=False)
        for label, seeds in experiments.items():
            draw_band(axes, [curve for run in seeds if len((curve := _curve(run, unit, tag))[0])], label)
        if axes.lines:
            axes.legend(fontsize=8)
    if not any(axes.lines for axes in figure.axes):
        raise UserError("These runs have nothing to plot yet. Wait for an episode to end, or for a logged step.")
    out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(out)


def draw_band(axes: Axes, curves: list[Series], label: str) -> None:
    """The mean of the seeds, in a band of one standard deviation."""
    if curves:
        x, y = on_one_grid(curves)
        mean, spread = np.nanmean(y, 0), np.nanstd(y, 0)
        label = f"{label} ({len(curves)} run{'s' * (len(curves) > 1)})".replace("$", r"\$")
        (line,) = axes.plot(x, mean, label=label, marker="o" if len(x) == 1 else None)
        axes.fill_between(x, mean - spread, mean + spread, color=line.get_color(), alpha=0.2, linewidth=0)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(True, alpha=0.3)


def on_one_grid(curves: list[Series]) -> tuple[np.ndarray, np.ndarray]:
    """x [points] and y [curves, points]. Each curve is averaged within bins, and is NaN beyond its own ends."""
    end = max(x.max() for x, _ in curves)
    binned = []
    for x, y in curves:
        _, bins, counts = np.unique(np.ceil(x / end * _POINTS), return_inverse=True, return_counts=True)
        binned.append((np.bincount(bins, x) / counts, np.bincount(bins, y) / counts))
    grid = np.unique(np.concatenate([x for x, _ in binned]))
    return grid, np.array([np.interp(grid, x, y, left=np.nan, right=np.nan) for x, y in binned])


def _curve(run: History, unit: str, tag: str | None) -> Series:
    steps, y = run.scalars(tag) if tag else run.returns()
    x = run.convert_steps(steps, unit)
    known = np.isfinite(x) & np.isfinite(y)
    return x[known], y[known]


def write_scores(
    folders: Sequence[str | Path], out: Path, tag: str | None, aggregate: bool = False, human: bool = False
) -> None:
    """Write a row for each env and experiment, or with `aggregate` one for each experiment over all envs."""
    scored = list(_scored(folders, tag, aggregate, human))
    by_experiment: dict[str, dict[str, np.ndarray]] = {}
    for env, label, _, _, scores in scored:
        by_experiment.setdefault(label, {})[env] = scores
    if not scored:
        raise UserError("These runs have no score yet. Wait for an episode to end, or for a logged step.")
    columns = aggregates.COLUMNS if aggregate else _COLUMNS
    rows = list(aggregates.aggregate_rows(by_experiment) if aggregate else starmap(_row, scored))
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("w", encoding="utf-8", newline="") as file:
        if out.suffix.lower() == ".csv":
            csv.writer(file).writerows([columns, *([_cell(x, spreadsheet_text) for x in row] for row in rows)])
        else:
            lines = [columns, ["---"] * len(columns), *([_cell(x, _escaped) for x in row] for row in rows)]
            file.writelines(f"| {' | '.join(line)} |\n" for line in lines)


def final_score(run: History, tag: str | None) -> tuple[float, float] | None:
    """The last step, and the mean over the last tenth of the steps."""
    steps, values = run.scalars(tag) if tag else run.returns()
    steps, values = steps[np.isfinite(values)], values[np.isfinite(values)]
    return (steps.max(), values[steps >= (1 - _LAST_SHARE) * steps.max()].mean()) if len(steps) else None


def _row(env: str, label: str, steps: int, seeds: str, scores: np.ndarray) -> list[str | float | None]:
    figures = [scores.mean(), *aggregates.with_interval(aggregates.interquartile_mean, [scores])]
    return [env, label, steps, seeds, " ".join(f"{x:.6g}" for x in scores), *figures]


def _scored(
    folders: Sequence[str | Path], tag: str | None, across_envs: bool, human: bool
) -> Iterator[tuple[str, str, int, str, np.ndarray]]:
    """The env, the experiment, its fewest steps, its seeds and their scores."""
    for env, experiments in by_env_and_experiment(folders, across_envs).items():
        for label, runs in experiments.items():
            finals = {run: final for run in runs if (final := final_score(run, tag))}
            for run in (run for run in runs if run not in finals):
                log.warning("%s has no score yet, and is left out.", run.folder)
            if finals:
                steps, scores = np.array(list(finals.values())).T
                seeds = " ".join(str(run.config["seed"]) for run in finals)
                yield env, label, int(steps.min()), seeds, aggregates.human_normalized(env, scores) if human else scores


def _cell(value: str | float | None, text: Callable[[str], str]) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return text(value)
    return f"{value:.6g}" if value % 1 else f"{value:.0f}"


def _escaped(text: str) -> str:
    return re.sub(r"([\\|*`<\[\]$~]|\b_|_\b)", r"\\\1", printable(" ".join(text.split())))
