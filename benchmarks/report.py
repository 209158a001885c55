"""The tables, the numbers and the figures of `benchmarks.learning`."""

import json
from statistics import fmean, median

import numpy as np
from matplotlib.figure import Figure

from benchmarks.tasks import TASKS
from sheeprl.reporting.plots import draw_band

METHODS = ["ours", "PPO", "SAC", "plain", "cloning"]


def read(folder):
    """What `write` was given."""
    path, tasks = folder / "learning.jsonl", {task.name: task for task in TASKS}
    lines = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return {(tasks[(run := line.pop("run"))[0]], *run[1:]): line for line in lines}


def in_order(results):
    return sorted(results, key=lambda run: (TASKS.index(run[0]), METHODS.index(run[1]), run[2]))


def by_table(results):
    tables = {}
    for task, method, seed in in_order(results):
        tables.setdefault(task.table, {}).setdefault(task, {}).setdefault(method, []).append(
            results[task, method, seed]
        )
    return tables


def write(results, folder):
    """`results` are by (task, method, seed). A point of a `curve` is a step, the seconds so far, and a return."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = (json.dumps({"run": [run[0].name, *run[1:]]} | results[run]) for run in in_order(results))
    rounded = (json.loads(line, parse_float=lambda text: float(f"{float(text):.5g}")) for line in lines)
    (folder / "learning.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in rounded))
    for title, tasks in by_table(results).items():
        draw(tasks, folder / f"{title.lower().replace(' ', '_')}.png")


def show(results):
    for title, tasks in by_table(results).items():
        print(f"\n## {title}\n", *table(tasks), sep="\n")


def table(tasks):
    played = "Return" if next(iter(tasks)).is_game else "Greedy return"
    yield f"| Task | Steps | Target | Method | {played}, by seed | Training | Time | Steps and time to the target |"
    yield "|---|---|---|---|---|---|---|---|"
    for task, methods in tasks.items():
        for number, (method, runs) in enumerate(methods.items()):
            head = "| |" if number else f"{task.name} | {task.steps:,} | {task.target}"
            yield f"| {head} | {method} | {' | '.join(cells(task, runs))} |"
            if "data" in runs[0]:
                yield f"| | | | the data | {', '.join(score(task, run['data']) for run in runs)} | | | |"


def score(task, value):
    return f"{value / task.reward_scale:.{2 if abs(task.target) < 20 else 0}f}"


def cells(task, runs):
    reached = [next((p for p in run["curve"] if p[2] / task.reward_scale >= task.target), None) for run in runs]
    points = list(filter(None, reached))
    yield ", ".join(score(task, run["greedy"]) for run in runs)
    yield score(task, fmean(run["training"] for run in runs)) if "training" in runs[0] else ""
    steps = np.inf if task.is_game else task.steps
    yield f"{median(np.interp(steps, *np.array(run['curve']).T[:2]) for run in runs):.0f} s"
    if "data" in runs[0]:
        yield ""
    elif points:
        steps, seconds, _ = map(median, zip(*points, strict=True))
        yield f"{steps:,.0f}, {seconds:.0f} s" + f" ({len(points)} of {len(runs)})" * (len(points) < len(runs))
    else:
        yield f"not in {max(run['curve'][-1][0] for run in runs):,.0f}"


def draw(tasks, path):
    columns = min(len(tasks), 4)
    rows = -(-len(tasks) // columns)
    figure = Figure(figsize=(3.4 * columns, 2.6 * rows), dpi=90, layout="constrained")
    for index, (task, methods) in enumerate(tasks.items()):
        axes = figure.add_subplot(rows, columns, index + 1, title=task.name, xlim=(0, task.steps))
        for method, runs in methods.items():
            if "data" in runs[0]:
                axes.axhline(fmean(run["greedy"] for run in runs), color="grey", linestyle="--", label=method)
                continue
            curves = [np.array([p for p in run["curve"] if p[0] <= task.steps]).T for run in runs]
            draw_band(axes, [(steps, scores / task.reward_scale) for steps, _, scores in curves], method)
        axes.axhline(task.target, color="black", linestyle=":", linewidth=1)
        axes.legend(fontsize=7)
    figure.supxlabel("policy steps, or updates offline" if any(task.data for task in tasks) else "policy steps")
    figure.supylabel("training return" if next(iter(tasks)).is_game else "greedy return")
    figure.savefig(path)
