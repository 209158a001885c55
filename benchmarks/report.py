"""The table, the numbers and the figure of `benchmarks.learning`."""

import json
from statistics import fmean, median

import numpy as np
from matplotlib.figure import Figure

from sheeprl.reporting.plots import draw_band

METHODS = ["ours", "PPO", "SAC"]


def write(results, folder):
    """`results` are by (task, method, seed). A point of a `curve` is a step, the seconds so far, and a return."""
    folder.mkdir(parents=True, exist_ok=True)
    tasks = {}
    for (task, method, seed), result in results.items():
        tasks.setdefault(task, {}).setdefault(method, {})[seed] = result
    lines = [json.dumps({"run": [task.name, *rest]} | result) for (task, *rest), result in results.items()]
    rounded = (json.loads(line, parse_float=lambda text: float(f"{float(text):.5g}")) for line in sorted(lines))
    (folder / "learning.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in rounded))
    draw(tasks, folder / "learning.png")
    print(
        "| Task | Steps | Target | Method | Greedy return, by seed | Training | Time | Steps and time to the target |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for task, methods in tasks.items():
        for number, (method, seeds) in enumerate(methods.items()):
            head = "| |" if number else f"{task.name} | {task.steps:,} | {task.target}"
            print(f"| {head} | {method} | {' | '.join(cells(task, list(seeds.values())))} |")


def cells(task, runs):
    def score(value):
        return f"{value / task.reward_scale:.{2 if abs(task.target) < 20 else 0}f}"

    reached = [next((p for p in run["curve"] if p[2] / task.reward_scale >= task.target), None) for run in runs]
    points = list(filter(None, reached))
    yield ", ".join(score(run["greedy"]) for run in runs)
    yield score(fmean(run["training"] for run in runs)) if "training" in runs[0] else ""
    yield f"{median(np.interp(task.steps, *np.array(run['curve']).T[:2]) for run in runs):.0f} s"
    if points:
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
        for method, seeds in methods.items():
            curves = [np.array([p for p in run["curve"] if p[0] <= task.steps]).T for run in seeds.values()]
            draw_band(axes, [(steps, scores / task.reward_scale) for steps, _, scores in curves], method)
        axes.axhline(task.target, color="black", linestyle=":", linewidth=1)
        axes.legend(fontsize=7)
    figure.supxlabel("policy steps")
    figure.supylabel("greedy return")
    figure.savefig(path)
