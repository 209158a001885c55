"""Opening a run's folder, and putting what a checkpoint holds back into the run's parts."""

from sheeprl.errors import UserError
from sheeprl.runs import checkpoint
from sheeprl.runs.checkpoint import Checkpoint
from sheeprl.runs.folder import RunFolder, named_run, new_version
from sheeprl.runs.lock import RunLocks
from sheeprl.training.planning.job import Job, Resume
from sheeprl.training.saving.state import RunState


def take_checkpoint(resume: Resume) -> Checkpoint:
    """The job lets go of it, so that its memory is freed once it is restored."""
    taken, resume.checkpoint = resume.checkpoint, None
    return taken or checkpoint.read(resume.path)


def open_folder(job: Job, saved: Checkpoint | None, locks: RunLocks) -> RunFolder:
    """A run that branches off takes its history along."""
    source = job.resume and job.resume.source
    in_place = source if job.resume and job.resume.in_place else None
    folder = in_place or RunFolder(new_version(named_run(job.config)))
    locks.acquire(folder)
    if source and saved and not in_place:
        folder.copy_logs_from(source)
        if _best_step(source) <= saved["policy_step"]:
            folder.copy_best_from(source)
    folder.clear_debris()
    folder.write_config(job.config)
    if job.note:
        job.note.write_bytes(bytes(folder.path.absolute()))
    return folder


def restore_rank(state: RunState, resume: Resume, saved: Checkpoint, rank: int) -> None:
    own = saved["ranks"][rank]
    state.schedule.load_state_dict(saved["schedule"])
    if resume.with_replay:
        state.store.restore(own["replay"], (resume.source or RunFolder(resume.path.parent)).replay(rank))
    for name, part in state.parts.items():
        if name in own:
            part.load_state_dict(own[name])


def _best_step(run: RunFolder) -> float:
    try:
        return checkpoint.read_verified(run.best_checkpoint, lazily=True)["policy_step"]
    except UserError:  # there is none, or it is damaged
        return float("inf")
