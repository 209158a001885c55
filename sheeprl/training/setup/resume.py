"""Setting up a resumed run: which checkpoint, with what config, in which folder."""

import copy
import logging
import os
from dataclasses import replace
from pathlib import Path

from sheeprl.config.interpolation import resolve_key, with_stored_values
from sheeprl.config.overrides import Overrides
from sheeprl.config.resume import changes, merge, refuse_fixed_changes, report_unapplied_presets
from sheeprl.config.schema import Config
from sheeprl.config.tree import Tree, get, put
from sheeprl.config.trust import EVERYTHING, Trust
from sheeprl.config.validation import validate
from sheeprl.errors import UserError
from sheeprl.original.importing import refusal_to_resume
from sheeprl.replay.segments import SegmentChecker, entries_of
from sheeprl.reporting import episode_log
from sheeprl.reporting.history import read_csv
from sheeprl.runs.checkpoint import Checkpoint, Damaged, Foreign, Found, find, run_at
from sheeprl.runs.folder import Busy, RunFolder, RunLocks, named_run, versions
from sheeprl.training.setup.job import AlreadyFinished, Job, Resume

log = logging.getLogger(__name__)


def prepare_resume(typed: Overrides, composed: Tree, locks: RunLocks | None) -> Job | None:
    """`composed` is the config that the command would give a new run. None if `auto` finds nothing to resume."""
    given = str(resolve_key(composed, "checkpoint.resume_from"))
    path = _own_run(composed, locks) if given == "auto" else Path(given).expanduser()
    if path is None:
        return None
    replay = ReplayCheck(typed)
    try:
        found, obstacle = _find_locked(path, replay, locks)
    except Foreign as foreign:
        raise refusal_to_resume(foreign.path) from None
    saved = validate(Config, found.checkpoint["config"])
    job = _merged_job(found, saved, typed, composed)
    _refuse_finished(found, saved, job.config)
    same_name = given == "auto" or named_run(job.config) == named_run(saved)
    if job.config.dry_run and not saved.dry_run:
        job, same_name = job.set_aside(), False
    if same_name and isinstance(obstacle, Busy) and _is_newest(found):
        raise obstacle
    in_place = same_name and obstacle is None and _is_newest(found)
    if same_name:
        require_whole_logs(found)
    log.info("Resuming %s at policy step %s", found.path, f"{found.checkpoint['policy_step']:,}")
    for key, (before, after) in changes(saved, job.config).items():
        log.info("  %s: %s -> %s", key, before, after)
    ranks = len(found.checkpoint["ranks"])
    return replace(job, resume=Resume(found.path, in_place, replay.is_used(found), ranks, found.checkpoint))


def _find_locked(path: Path, check: "ReplayCheck", locks: RunLocks | None) -> tuple[Found, Exception | None]:
    """The checkpoint, and why its run could not be locked. Of ranks that a cluster has started, the first locks."""
    if locks is None or _may_follow_another_rank():
        found = find(path, check)
        if locks is None or len(found.checkpoint["ranks"]) > 1:
            return found, None
    run, obstacle = run_at(path), None
    try:
        if run and (run.path / "episodes.csv").exists() and run.checkpoints():  # not a run of the original
            locks.acquire(run)
    except (Busy, OSError) as error:
        obstacle = error
    return find(path, check), obstacle


def _may_follow_another_rank() -> bool:
    return any(os.environ.get(name, "0") != "0" for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"))


def _merged_job(found: Found, saved: Config, typed: Overrides, composed: Tree) -> Job:
    stored = found.checkpoint["config_source"], found.checkpoint["config"]
    source, sealed = with_stored_values(*stored), Job.of(with_stored_values(*stored, wanted=()))
    put(source, "trust", None)
    put(source, "checkpoint.refill_replay", False)
    put(source, "data.accept_changes", False)
    source = merge(source, typed, composed)
    for key in ("resume_from", "init_from", "init_parts", "exploration_ckpt_path"):
        put(source, f"checkpoint.{key}", None)
    put(source, "buffer.load_from_exploration", False)
    places = [key.partition("@")[2] for key in typed.presets if "@" in key]
    evaluated = [key.removeprefix("eval.") for key in typed.values if key.startswith("eval.env.")]
    trust = Trust(get(composed, "trust"), (sealed.config,), [*typed.values, *places])
    trust.require_variables(source)
    job = Job.of(source)
    trust.require_code(job.config, EVERYTHING)
    as_evaluated = (sealed.config, sealed.evaluation)
    Trust(trust.given, as_evaluated, [*trust.typed, *evaluated]).require_code(job.evaluation, EVERYTHING)
    refuse_fixed_changes(saved, job.config)
    report_unapplied_presets(typed, composed, source, job.config)
    return job


def _is_newest(found: Found) -> bool:
    """Only then may the run go on in place: otherwise it would write over what a later checkpoint needs."""
    run = RunFolder.around(found.path)
    return run is not None and run.newest_written() == found.path.name


def _own_run(composed: Tree, locks: RunLocks | None) -> Path | None:
    if "${now:" in str(get(composed, "run_name")):
        raise UserError(
            "checkpoint.resume_from=auto finds a run by its name. Add a fixed one, such as run_name=my_run."
        )
    config = Job.of(copy.deepcopy(composed)).config
    existing = [RunFolder(version) for version in versions(named_run(config))]
    if existing and locks and not config.dry_run and not _may_follow_another_rank():
        locks.acquire(existing[-1])  # it may be live, and have no checkpoint yet
    return named_run(config) if any(run.newest_written() for run in existing) else None


def _refuse_finished(found: Found, saved: Config, config: Config) -> None:
    reason, step = found.checkpoint["finished"], found.checkpoint["policy_step"]
    extended = changes(saved, config).keys() & {"algo.total_steps", reason}
    if reason and (step >= config.algo.total_steps or not extended):
        fix = {"eval.stop_at_return": " and eval.stop_at_return=null", "dry_run": " and dry_run=False"}.get(reason, "")
        run = RunFolder.around(found.path)
        raise AlreadyFinished(
            f"This run has finished: it reached {reason} at policy step {step}. "
            f"To go on, add algo.total_steps=<more than {step}>{fix}.",
            run.path if run else found.path.parent,
        )


class ReplayCheck:
    """A check for `checkpoint.find`, which passes over a checkpoint whose replay is not whole."""

    def __init__(self, typed: Overrides) -> None:
        self.refill = typed.values.get("checkpoint.refill_replay") is True
        self.optional = self.refill or typed.values.get("buffer.checkpoint") is False
        self.checker = SegmentChecker()

    def __call__(self, file: Path, checkpoint: Checkpoint) -> None:
        if "ranks" not in checkpoint:
            raise UserError(f"{file} holds only weights. Start a new run from them with checkpoint.init_from={file}")
        if not self.optional and (damage := self._damage(file, checkpoint)):
            raise Damaged(
                f"{file.name} cannot be resumed exactly: {damage}. Put that file back, or go on without the saved "
                "replay with checkpoint.refill_replay=True."
            )

    def is_used(self, found: Found) -> bool:
        has_replay = found.checkpoint["ranks"][0]["replay"] is not None
        return has_replay and not self.refill and not self._damage(found.path, found.checkpoint)

    def _damage(self, file: Path, checkpoint: Checkpoint) -> str | None:
        run = RunFolder.around(file) or RunFolder(file.parent)
        manifests = {rank: state["replay"] for rank, state in enumerate(checkpoint["ranks"]) if state["replay"]}
        entries = [(entry, rank) for rank, manifest in manifests.items() for entry in entries_of(manifest, file)]
        return next(filter(None, (self.checker.damage(entry, run.replay(rank)) for entry, rank in entries)), None)


def require_whole_logs(found: Found) -> None:
    """A run that went on from damaged logs would have a gap in its history, with nothing to show for it."""
    run, saved = RunFolder.around(found.path), found.checkpoint["ranks"][0]["journal"]
    if run is None:
        return
    if damage := episode_log.find_damage(
        run.path, saved["episodes_bytes"], saved["episodes_crc32"], saved.get("info_keys", [])
    ):
        raise UserError(f"{damage}. Put it back as it was, or go on in a new folder with another run_name.")
    if (run.path / "metrics.csv").exists():
        read_csv(run.path / "metrics.csv")
