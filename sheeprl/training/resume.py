"""The job of a resumed run: which checkpoint, with what config, in which folder."""

import copy
import logging
from dataclasses import replace
from pathlib import Path

from sheeprl.config import merge
from sheeprl.config.interpolation import resolve_key
from sheeprl.config.overrides import Overrides
from sheeprl.config.schema import Config
from sheeprl.config.tree import Tree, get, put
from sheeprl.config.validation import validate
from sheeprl.errors import UserError
from sheeprl.replay.store import find_damage
from sheeprl.runs.checkpoint import Checkpoint, Damaged
from sheeprl.runs.folder import RunFolder, named_run, versions
from sheeprl.runs.lookup import Found, find
from sheeprl.training.job import AlreadyFinished, Job, Resume

log = logging.getLogger(__name__)


def prepare_resume(typed: Overrides, composed: Tree) -> Job | None:
    """`composed` is the config that the command would give a new run. None if `auto` finds nothing to resume."""
    given = str(resolve_key(composed, "checkpoint.resume_from"))
    path = _newest_version(composed) if given == "auto" else Path(given)
    if path is None:
        return None

    def check(file: Path, checkpoint: Checkpoint) -> None:
        if "ranks" not in checkpoint:
            raise UserError(f"{file} holds only weights. Start a new run from them with checkpoint.init_from={file}")
        if typed.values.get("buffer.checkpoint") is not False and (damage := _replay_damage(file, checkpoint)):
            raise Damaged(
                f"{file.name} cannot be resumed exactly: {damage}. With buffer.checkpoint=False it refills its replay."
            )

    found = find(path, check, lazily=True)
    saved = validate(Config, found.checkpoint["config"])
    source = merge.merge(found.checkpoint["config_source"], typed, composed)
    put(source, "checkpoint.resume_from", None)
    put(source, "checkpoint.init_from", None)
    job = Job.of(source)
    merge.refuse_fixed_changes(saved, job.config)
    merge.report_unapplied_presets(typed, composed, source)

    in_place = _goes_on_in_place(found, same_name=given == "auto" or named_run(job.config) == named_run(saved))
    _refuse_finished(found, saved, job.config)
    log.info("Resuming %s at policy step %s", found.path, f"{found.checkpoint['policy_step']:,}")
    for key, (before, after) in merge.changes(saved, job.config).items():
        log.info("  %s: %s -> %s", key, before, after)
    ranks = found.checkpoint["ranks"]
    with_replay = ranks[0]["replay"] is not None and not _replay_damage(found.path, found.checkpoint)
    return replace(job, resume=Resume(found.path, in_place, with_replay, len(ranks), found.damaged))


def _goes_on_in_place(found: Found, same_name: bool) -> bool:
    """Only from the run's newest whole checkpoint. A run that is live is refused."""
    run = RunFolder.around(found.path)
    if run is None or not same_name:
        return False
    whole = [file.name for file in run.checkpoints()][::-1][len(found.damaged) :]
    if whole[:1] != [found.path.name]:
        return False
    with run.locked():
        return True


def _newest_version(composed: Tree) -> Path | None:
    if "${now:" in str(get(composed, "run_name")):
        raise UserError(
            "checkpoint.resume_from=auto finds a run by its name. Add a fixed one, such as run_name=my_run."
        )
    existing = versions(named_run(Job.of(copy.deepcopy(composed)).config))
    if not existing:
        return None
    with RunFolder(existing[-1]).locked():
        return existing[-1] if RunFolder(existing[-1]).checkpoints() else None


def _replay_damage(file: Path, checkpoint: Checkpoint) -> str | None:
    run = RunFolder.around(file) or RunFolder(file.parent)
    manifests = [state["replay"] for state in checkpoint["ranks"]]
    return next(filter(None, (m and find_damage(m, run.replay(rank)) for rank, m in enumerate(manifests))), None)


def _refuse_finished(found: Found, saved: Config, config: Config) -> None:
    reason, step = found.checkpoint["finished"], found.checkpoint["policy_step"]
    extended = merge.changes(saved, config).keys() & {"algo.total_steps", reason}
    if reason and (step >= config.algo.total_steps or not extended):
        fix = {"eval.stop_at_return": " and eval.stop_at_return=null", "dry_run": " and dry_run=False"}.get(reason, "")
        run = RunFolder.around(found.path)
        raise AlreadyFinished(
            f"This run has finished: it reached {reason} at policy step {step}. "
            f"To go on, add algo.total_steps=<more than {step}>{fix}.",
            run.path if run else found.path.parent,
        )
