"""One run, from its arguments to its folder."""

import gc
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sheeprl import scoped
from sheeprl.config import trust
from sheeprl.config.overrides import Overrides
from sheeprl.config.presets import Presets
from sheeprl.reporting.display import open_display
from sheeprl.runs.folder import RunLocks
from sheeprl.training.setup.job import AlreadyFinished
from sheeprl.training.setup.prepare import prepare

log = logging.getLogger(__name__)

_SECONDS_WORTH_A_COLLECTION = 5


def train_once(
    overrides: Sequence[str] | Overrides,
    config_dirs: Sequence[str] = (),
    factory: Callable[..., Any] | None = None,
    callback: Callable[[int, dict[str, float]], object] | None = None,
    note: Path | None = None,
) -> Path:
    """As soon as the run has a folder, its path is written to the file `note`."""
    started = time.monotonic()
    with (
        scoped.one_run_at_a_time,
        scoped.output_may_close(),
        scoped.working_folder_importable(),
        open_display() as display,
        RunLocks() as locks,
    ):
        try:
            job = prepare(overrides, Presets(config_dirs), locks, factory)
        except AlreadyFinished as finished:
            log.warning("%s", finished)
            return finished.folder
        trust.remember(job.source, job.config, job.evaluation)
        display.quiet = job.config.metric.log_level == 0
        from sheeprl.training.launch import launch  # only now, so that a mistyped key does not wait for torch

        folder = launch(replace(job, note=note), display, locks, callback)
    if time.monotonic() - started > _SECONDS_WORTH_A_COLLECTION:
        gc.collect()  # the agent refers to itself, and the caller's next run may need its memory
    return folder
