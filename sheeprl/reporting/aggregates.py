"""Scores over several tasks and seeds, with stratified bootstrap intervals, as Agarwal et al. (2021) advise."""

import csv
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from sheeprl.errors import UserError

log = logging.getLogger(__name__)

# The scores of random play and of a human on 57 games, as listed in baselines.yaml of danijar/dreamerv3.
_ATARI_SCORES = Path(__file__).with_name("atari_scores.csv")
COLUMNS = ["experiment", "tasks", "runs", "missing"]
COLUMNS += [name + end for name in ("mean", "median", "iqm") for end in ("", "_low", "_high")]

Statistic = Callable[[Sequence[np.ndarray]], Any]  # of each task's scores, with the seeds along the last axis


def mean(tasks: Sequence[np.ndarray]) -> Any:
    return np.mean([task.mean(-1) for task in tasks], axis=0)


def median(tasks: Sequence[np.ndarray]) -> Any:
    """The median over tasks of their means."""
    return np.median([task.mean(-1) for task in tasks], axis=0)


def interquartile_mean(tasks: Sequence[np.ndarray]) -> Any:
    """The mean of the middle half of all runs."""
    return stats.trim_mean(np.concatenate(tasks, -1), 0.25, axis=-1)


def with_interval(statistic: Statistic, tasks: Sequence[np.ndarray]) -> tuple[float, float | None, float | None]:
    """The statistic and its 95% interval, from redrawing the seeds within each task. One seed a task gives none."""
    several, single = [task for task in tasks if len(task) > 1], [task for task in tasks if len(task) == 1]
    if not several:
        return statistic(tasks), None, None

    def redrawn(*samples: np.ndarray, axis: int) -> Any:
        return statistic([*samples, *(np.broadcast_to(task, (*samples[0].shape[:-1], 1)) for task in single)])

    found = stats.bootstrap(several, redrawn, vectorized=True, method="percentile", rng=np.random.default_rng(0))
    return statistic(tasks), *found.confidence_interval


def human_normalized(env: str, scores: np.ndarray) -> np.ndarray:
    """0 is random play, and 1 a human."""
    game = re.sub(r"^(\w+:)?(ALE/)?|(NoFrameskip|Deterministic)?-v\d+$", "", env)
    for row in csv.DictReader(_ATARI_SCORES.read_text(encoding="utf-8").splitlines()):
        if row["game"] == game:
            return (scores - float(row["random"])) / (float(row["human"]) - float(row["random"]))
    raise UserError(f"--normalize human has no human score for {env}. Leave its runs out, or leave out the option.")


def aggregate_rows(scores: dict[str, dict[str, np.ndarray]]) -> Iterator[list[Any]]:
    """From scores by experiment and task. Only the tasks that all experiments have count, so that rows compare."""
    tasks = list(dict.fromkeys(task for own in scores.values() for task in own))
    shared = [task for task in tasks if all(task in own for own in scores.values())]
    missing = {name: [task for task in tasks if task not in own] for name, own in scores.items()}
    lacks = "; ".join(f"{name} lacks {', '.join(own)}" for name, own in missing.items() if own)
    if not shared:
        raise UserError(f"No task has runs of every experiment: {lacks}. Give only the folders to compare.")
    if lacks:
        log.warning("Only the %d tasks that every experiment has are aggregated: %s.", len(shared), lacks)
    for name, own in scores.items():
        samples = [own[task] for task in shared]
        figures = [x for statistic in (mean, median, interquartile_mean) for x in with_interval(statistic, samples)]
        yield [name, len(shared), sum(map(len, samples)), " ".join(missing[name]), *figures]
