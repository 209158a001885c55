"""Training: from typed arguments to a finished run."""

import logging
from collections.abc import Sequence
from pathlib import Path

from sheeprl.config.presets import Presets
from sheeprl.reporting.display import Display
from sheeprl.training.job import AlreadyFinished, prepare

log = logging.getLogger(__name__)


def train_once(overrides: Sequence[str], config_dirs: Sequence[str] = ()) -> Path:
    with Display() as display:
        try:
            job = prepare(overrides, Presets(config_dirs))
        except AlreadyFinished as finished:
            log.warning("%s", finished)
            return finished.folder
        display.quiet = job.config.metric.log_level == 0
        from sheeprl.training.launch import launch  # only now, so that a mistyped key does not wait for torch

        return launch(job, display)
