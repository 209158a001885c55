"""One run, from its arguments to its folder."""

import logging
from collections.abc import Sequence
from pathlib import Path

from sheeprl import scoped
from sheeprl.config.presets import Presets
from sheeprl.reporting.display import Display
from sheeprl.runs.lock import RunLocks
from sheeprl.training.planning.job import AlreadyFinished
from sheeprl.training.planning.prepare import prepare

log = logging.getLogger(__name__)


def train_once(overrides: Sequence[str], config_dirs: Sequence[str] = ()) -> Path:
    with scoped.output_may_close(), scoped.working_folder_importable(), Display() as display, RunLocks() as locks:
        try:
            job = prepare(overrides, Presets(config_dirs), locks)
        except AlreadyFinished as finished:
            log.warning("%s", finished)
            return finished.folder
        display.quiet = job.config.metric.log_level == 0
        from sheeprl.training.launching.launch import launch  # only now, so that a mistyped key does not wait for torch

        return launch(job, display, locks)
