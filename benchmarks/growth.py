"""Save, resume and plot a short run, and one with ten times its episodes, checkpoints and log points.

python -m benchmarks.growth
"""

import tempfile
import time
from pathlib import Path
from statistics import median

import sheeprl
from sheeprl import scoped
from sheeprl.reporting.plots import plot_runs
from sheeprl.training.checkpointer import Checkpointer

# Episodes of one step, and no learning, make a long history quickly. Every checkpoint is kept.
RUN = (
    "exp=dreamer_v3_cartpole env.max_episode_steps=1 algo.learning_starts=1e9 algo.run_test=False eval.every=0 "
    "eval.stop_at_return=null metric.log_every=20 checkpoint.every=400 checkpoint.keep_last=null num_threads=1 "
    "metric.log_level=0"
)
USUAL_STEPS = 8_000


def seconds(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def measure(folder, logger, steps):
    saves, save = [], Checkpointer.save
    arguments = [*RUN.split(), f"logger@metric.logger={logger}", f"log_root={folder}", f"algo.total_steps={steps}"]
    with scoped.attribute(
        Checkpointer, "save", lambda *given, **named: saves.append(seconds(lambda: save(*given, **named)))
    ):
        run = sheeprl.train(arguments)
    resume = median(
        seconds(sheeprl.train, [f"checkpoint.resume_from={run}", f"algo.total_steps={steps + 4 * number}"])
        for number in (1, 2, 3)
    )
    plot = median(seconds(plot_runs, [run], folder / "curves.png", "time") for _ in range(3))
    sizes = f"{steps // 2:,} | {steps // 400} | {steps // 20:,}"
    print(f"| {logger} | {sizes} | {1000 * median(saves[-9:]):.0f} ms | {resume:.2f} s | {plot:.2f} s |", flush=True)


if __name__ == "__main__":
    print("| Logger | Episodes | Kept checkpoints | Log points | Save | Resume, and its first save | Plot |")
    print("|---|---|---|---|---|---|---|")
    for logger in ("tensorboard", "csv"):
        for steps in (USUAL_STEPS, 10 * USUAL_STEPS):
            with tempfile.TemporaryDirectory() as scratch:
                measure(Path(scratch), logger, steps)
