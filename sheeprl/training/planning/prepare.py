"""What was typed, turned into a job."""

from collections.abc import Sequence

from sheeprl.config import overrides
from sheeprl.config.presets import Presets
from sheeprl.config.tree import get
from sheeprl.errors import UserError
from sheeprl.runs.folder import named_run, versions
from sheeprl.runs.lock import RunLocks
from sheeprl.training.planning.job import Job


def prepare(arguments: Sequence[str], presets: Presets, locks: RunLocks | None = None) -> Job:
    """A run that is to be resumed is locked before it is read. Without `locks` the job is only to be looked at."""
    typed = overrides.parse(arguments)
    source = presets.compose(typed.presets)
    typed.apply(source)
    resuming = get(source, "checkpoint.resume_from") is not None
    if resuming:
        from sheeprl.training.planning.resume import prepare_resume  # reading a checkpoint takes torch

        if job := prepare_resume(typed, source, locks):
            return job
    if "exp" not in typed.presets:
        raise UserError("Name a preset, such as exp=dreamer_v3_small or exp=dreamer_v3. sheeprl --help lists them.")
    job = Job.of(source)
    return job.set_aside() if job.config.dry_run and (resuming or versions(named_run(job.config))) else job
