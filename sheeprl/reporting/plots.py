"""Learning curves: one panel per env, and one line per experiment."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from sheeprl.errors import UserError
from sheeprl.reporting.history import History, Series, by_env_and_experiment

_POINTS = 60
_UNITS = {"steps": "policy steps", "frames": "env frames", "time": "seconds of running"}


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
