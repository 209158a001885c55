"""Writing checkpoints, and deleting what they make needless. Nothing else deletes a file that a checkpoint names."""

import time
from contextlib import suppress
from pathlib import Path

from sheeprl.errors import UserError
from sheeprl.files import delete
from sheeprl.nn.ranks import Ranks
from sheeprl.replay.manifest import files_of
from sheeprl.runs import checkpoint
from sheeprl.runs.folder import RunFolder
from sheeprl.training.planning.job import Job
from sheeprl.training.saving.state import RunState


class Saver:
    """Every rank calls `save` at the same point."""

    def __init__(self, job: Job, folder: RunFolder, ranks: Ranks, state: RunState) -> None:
        self.job, self.folder, self.ranks, self.state = job, folder, ranks, state
        self.saved_at = time.monotonic()
        self.newest: Path | None = None
        self._by_the_clock: dict[Path, bool] = {}
        self._segments: dict[Path, set[str]] = {}  # of this rank, that each kept checkpoint needs

    @property
    def overdue(self) -> bool:
        return 0 < 60 * self.job.config.checkpoint.every_minutes <= time.monotonic() - self.saved_at

    def save(self, finished: str | None, by_the_clock: bool, prune: bool) -> None:
        config, state = self.job.config, self.state
        path = self.folder.checkpoint(state.schedule.policy_step)
        manifest = state.store.save() if config.buffer.checkpoint else None
        own = {name: part.state_dict() for name, part in state.parts.items()} | {"replay": manifest}
        ranks, needless = self.ranks.share(checkpoint.portable(own)), []
        if self.ranks.is_first:
            shared = {
                "finished": finished,
                "by_the_clock": by_the_clock,
                "schedule": state.schedule.state_dict(),
                "ranks": ranks,
            }
            self._write(path, state.agent.state_dict() | shared)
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
            state.store.delete_unneeded(set().union(*self._segments.values()))
        self.saved_at, self.newest = time.monotonic(), path

    def keep_if_best(self, score: float) -> None:
        path, metric = self.folder.best_checkpoint, self.job.config.eval.metric
        try:
            best = checkpoint.read_verified(path)
            if best["config"]["eval"].get("metric", "return") == metric and best["score"] >= score:
                return
        except UserError:  # there is none yet, or it is damaged
            pass
        self._write(path, {"agent": self.state.agent.networks.weights(), "score": score})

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
        schedule = self.state.schedule
        header = {"config_source": self.job.source, "policy_step": schedule.policy_step, "updates": schedule.updates}
        checkpoint.write(path, self.job.config, self.state.envs.codec, header | content)

    def _segments_of(self, path: Path) -> set[str]:
        try:
            return files_of(checkpoint.read(path, lazily=True)["ranks"][self.ranks.own]["replay"])
        except (UserError, LookupError, TypeError):
            # It is damaged and may be put back, so every segment stays until it is pruned.
            return {file.name for file in self.state.store.folder.glob("*.npy")}
