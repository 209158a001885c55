"""Gathering a run's parts into checkpoints, and pruning the old ones."""

import time
from pathlib import Path
from typing import Any, Protocol

from sheeprl.algos import Agent
from sheeprl.envs.codec import Codec
from sheeprl.errors import UserError
from sheeprl.replay.store import Store, files_of
from sheeprl.runs import checkpoint
from sheeprl.runs.folder import RunFolder
from sheeprl.training.job import Job
from sheeprl.training.schedule import Schedule
from sheeprl.training.team import Team


class Saved(Protocol):
    def state_dict(self) -> dict[str, Any]: ...


class Saver:
    """Every rank calls `save` at the same point. `parts` are this rank's own, by name."""

    def __init__(
        self,
        job: Job,
        folder: RunFolder,
        team: Team,
        codec: Codec,
        agent: Agent,
        store: Store,
        schedule: Schedule,
        parts: dict[str, Saved],
    ) -> None:
        self.job, self.folder, self.team, self.codec = job, folder, team, codec
        self.agent, self.store, self.schedule, self.parts = agent, store, schedule, parts
        self.saved_at = time.monotonic()
        self.newest: Path | None = None
        self._replay_files: dict[Path, set[str]] = {}

    @property
    def overdue(self) -> bool:
        return 0 < 60 * self.job.config.checkpoint.every_minutes <= time.monotonic() - self.saved_at

    def save(self, finished: str | None, prune: bool) -> None:
        config, path = self.job.config, self.folder.checkpoint(self.schedule.policy_step)
        manifest = self.store.save() if config.buffer.checkpoint else None
        own = {name: part.state_dict() for name, part in self.parts.items()} | {"replay": manifest}
        ranks = self.team.share(checkpoint.portable(own))
        self.store.pinned |= files_of(manifest) if manifest else set()  # before any checkpoint can name them
        if self.team.leads:
            state = {"finished": finished, "schedule": self.schedule.state_dict(), "ranks": ranks}
            checkpoint.write(path, config, self.codec, self._header() | self.agent.state_dict() | state)
            if prune and config.checkpoint.keep_last:
                for old in self.folder.checkpoints()[: -config.checkpoint.keep_last]:
                    old.unlink()
        self.team.barrier()
        self._replay_files[path] = files_of(manifest) if manifest else set()
        self.pin_replay()
        self.store.delete_unneeded()
        self.saved_at, self.newest = time.monotonic(), path

    def pin_replay(self) -> None:
        """Tell the store which segments the kept checkpoints need."""
        known = self._replay_files
        self._replay_files = {
            path: known[path] if path in known else self._read_replay_files(path) for path in self.folder.checkpoints()
        }
        self.store.pinned = set().union(*self._replay_files.values())

    def keep_if_best(self, score: float) -> None:
        path = self.folder.best_checkpoint
        try:
            if checkpoint.read(path, lazily=True)["score"] >= score:
                return
        except UserError:  # there is none yet, or it is damaged
            pass
        content = self._header() | {"agent": dict(self.agent.networks.state_dict()), "score": score}
        checkpoint.write(path, self.job.config, self.codec, content)

    def _header(self) -> checkpoint.Checkpoint:
        schedule = self.schedule
        return {"config_source": self.job.source, "policy_step": schedule.policy_step, "updates": schedule.updates}

    def _read_replay_files(self, path: Path) -> set[str]:
        try:
            manifest = checkpoint.read(path, lazily=True)["ranks"][self.team.rank]["replay"]
        except UserError:  # it can never be resumed
            return set()
        return files_of(manifest) if manifest else set()
