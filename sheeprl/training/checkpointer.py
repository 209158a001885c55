"""Saving a run to checkpoints, and restoring it. Nothing else deletes a file that a checkpoint names."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Protocol

from sheeprl.algos.dreamer_v3.agent import DreamerAgent
from sheeprl.config.schema import Config
from sheeprl.config.tree import Tree, flatten, within
from sheeprl.config.validation import validate
from sheeprl.envs.base import Envs
from sheeprl.envs.info import reductions
from sheeprl.errors import UserError
from sheeprl.files import delete
from sheeprl.nn.ranks import Ranks
from sheeprl.replay.buffer import ReplayBuffer
from sheeprl.replay.segments import files_of
from sheeprl.runs import checkpoint
from sheeprl.runs.checkpoint import Checkpoint
from sheeprl.runs.folder import RunFolder, RunLocks, named_run, new_version
from sheeprl.training.schedule import Schedule
from sheeprl.training.setup.job import Job, Resume

log = logging.getLogger(__name__)

_NO_BEARING_ON_A_SCORE = ["eval.every", "eval.stop_at_return", "env.num_envs", "env.sync_env", "env.info_keys"]
_NO_BEARING_ON_A_SCORE += ["env.capture_video", "env.step_timeout"]


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


@dataclass
class Checkpointer:
    """Gathers the state of a run's parts by name. Every rank calls `save` at the same point."""

    job: Job
    folder: RunFolder
    ranks: Ranks
    envs: Envs
    agent: DreamerAgent
    schedule: Schedule
    buffer: ReplayBuffer
    parts: dict[str, Stateful]  # this rank's own. One that a checkpoint lacks starts afresh.

    def __post_init__(self) -> None:
        self.saved_at = time.monotonic()
        self.newest: Path | None = None
        self._by_the_clock: dict[Path, bool] = {}
        self._segments: dict[Path, set[str]] = {}  # of this rank, that each kept checkpoint needs

    @property
    def overdue(self) -> bool:
        return 0 < 60 * self.job.config.checkpoint.every_minutes <= time.monotonic() - self.saved_at

    def save(self, finished: str | None, by_the_clock: bool, prune: bool) -> None:
        config = self.job.config
        path = self.folder.checkpoint(self.schedule.policy_step)
        manifest = self.buffer.save() if config.buffer.checkpoint else None
        own = {name: part.state_dict() for name, part in self.parts.items()} | {"replay": manifest}
        ranks, needless = self.ranks.share(checkpoint.portable(own)), []
        if self.ranks.is_first:
            shared = {
                "finished": finished,
                "by_the_clock": by_the_clock,
                "schedule": self.schedule.state_dict(),
                "ranks": ranks,
            }
            self._write(path, self.agent.state_dict() | shared)
            self.folder.note_newest(path)
            self._by_the_clock[path] = by_the_clock
            needless = self._needless() if prune else []
            for old in needless:
                delete(old)
        self._segments[path] = files_of(manifest)
        # Segments go only when a checkpoint does: one that none names may belong to a missing one that is put back.
        if self.ranks.share(bool(needless))[0]:
            known, kept = self._segments, self.folder.checkpoints()
            self._segments = {file: known[file] if file in known else self._segments_of(file) for file in kept}
            self.buffer.delete_unneeded(set().union(*self._segments.values()))
        self.saved_at, self.newest = time.monotonic(), path

    def restore(self, resume: Resume, saved: Checkpoint) -> None:
        own = saved["ranks"][self.ranks.own]
        self.schedule.load_state_dict(saved["schedule"])
        if resume.with_replay:
            self.buffer.restore(own["replay"], (resume.source or RunFolder(resume.path.parent)).replay(self.ranks.own))
        for name in (name for name in self.parts if name in own):
            self.parts[name].load_state_dict(own[name])

    def keep_if_best(self, score: float) -> None:
        """A best checkpoint that was chosen by another measure is kept as `best_<step>.ckpt`."""
        path, config = self.folder.best_checkpoint, self.job.config
        with suppress(UserError):  # there is none yet, or it is damaged
            best = checkpoint.read_verified(path)
            if _measure(validate(Config, best["config"])) != _measure(config):
                names = (f"best_{best['policy_step']}{f'_{n}' * bool(n)}.ckpt" for n in count())
                kept = path.rename(next(other for other in map(path.with_name, names) if not other.exists()))
                log.info("Evaluations now measure something else, so the best checkpoint so far is kept as %s", kept)
            elif config.eval.is_as_good(best["score"], score):
                return
        self._write(path, {"agent": self.agent.networks.weights(), "score": score})

    def _needless(self) -> list[Path]:
        """A save by the clock only guards against a crash, so it does not push out one that was asked for."""
        kept, saved = self.job.config.checkpoint.keep_last, self.folder.checkpoints()
        for file in (file for file in saved if file not in self._by_the_clock):
            self._by_the_clock[file] = False
            with suppress(UserError):
                self._by_the_clock[file] = checkpoint.read(file, lazily=True).get("by_the_clock", False)
        asked_for = [file for file in saved if not self._by_the_clock[file]]
        newest = {*saved[-min(2, kept or 2) :], *asked_for[-kept if kept else 0 :]}
        return [file for file in saved if file not in newest]

    def _write(self, path: Path, content: checkpoint.Checkpoint) -> None:
        schedule = self.schedule
        header = {"config_source": self.job.source, "policy_step": schedule.policy_step, "updates": schedule.updates}
        checkpoint.write(path, self.job.config, self.envs.codec, header | content)

    def _segments_of(self, path: Path) -> set[str]:
        try:
            return files_of(checkpoint.read(path, lazily=True)["ranks"][self.ranks.own]["replay"])
        except (UserError, LookupError, TypeError):
            # It is damaged and may be put back, so every segment stays until it is pruned.
            return {file.name for file in self.buffer.folder.glob("*.npy")}


def take_checkpoint(resume: Resume) -> Checkpoint:
    """Take the loaded checkpoint out of the job, so that its memory is freed once it is restored."""
    taken, resume.checkpoint = resume.checkpoint, None
    return taken or checkpoint.read(resume.path)


def open_folder(job: Job, saved: Checkpoint | None, locks: RunLocks) -> RunFolder:
    """Lock the run's folder, or make a new one. A run that branches off gets a copy of its history."""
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


def _measure(config: Config) -> Tree:
    """The settings that decide an evaluation's score."""
    values = flatten({key: x for key, x in config.to_stored().items() if key in ("seed", "env", "eval")})
    how = {"reduction": reductions(config).get(config.eval.metric)}
    return {key: x for key, x in values.items() if not within(key, *_NO_BEARING_ON_A_SCORE)} | how


def _best_step(run: RunFolder) -> float:
    try:
        return checkpoint.read_verified(run.best_checkpoint, lazily=True)["policy_step"]
    except UserError:  # there is none, or it is damaged
        return float("inf")
