"""Whether the files around a checkpoint are what it had seen."""

from pathlib import Path

from sheeprl.config.overrides import Overrides
from sheeprl.errors import UserError
from sheeprl.replay.manifest import Inspection, entries_of
from sheeprl.reporting import episode_log
from sheeprl.reporting.history import read_csv
from sheeprl.runs.checkpoint import Checkpoint, Damaged
from sheeprl.runs.folder import RunFolder
from sheeprl.runs.lookup import Found


class ReplayCheck:
    """A check for `lookup.find`, which passes over a checkpoint whose replay is not whole."""

    def __init__(self, typed: Overrides) -> None:
        self.refill = typed.values.get("checkpoint.refill_replay") is True
        self.optional = self.refill or typed.values.get("buffer.checkpoint") is False
        self.inspection = Inspection()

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
        return next(filter(None, (self.inspection.damage(entry, run.replay(rank)) for entry, rank in entries)), None)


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
