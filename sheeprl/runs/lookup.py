"""From a path that the user gave to a checkpoint that is whole."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from sheeprl.errors import UserError
from sheeprl.runs.checkpoint import Checkpoint, Damaged, read_verified
from sheeprl.runs.folder import RunFolder, versions

log = logging.getLogger(__name__)

_LISTED = 5


@dataclass(frozen=True)
class Found:
    path: Path
    checkpoint: Checkpoint


def find(given: str | Path, check: Callable[[Path, Checkpoint], None] | None = None, lazily: bool = False) -> Found:
    """A file is taken as it is. For a folder it is the newest checkpoint that opens and passes `check`."""
    path = Path(given).expanduser()
    run = None if path.is_file() else run_at(path)
    candidates = run.checkpoints()[::-1] if run else [path]
    problems: list[str] = []
    if run and (newest := run.newest_written()) and newest not in [file.name for file in candidates]:
        problems.append(f"{run.path / 'checkpoint' / newest} is missing.")
    if not candidates and not problems:
        raise UserError(
            f"{path} {'holds no checkpoint of its own' if path.exists() else 'does not exist'}. {_nearby(path)}"
        )
    if run and (later := versions(path)[-1:]) not in ([], [run.path]):
        log.warning("%s has no checkpoint yet, so %s is used.", later[0], run.path.name)
    for candidate in candidates:
        try:
            checkpoint = read_verified(candidate, lazily)
            if check:
                check(candidate, checkpoint)
        except Damaged as problem:
            problems.append(str(problem))
            continue
        if problems:
            log.warning("%s Falling back to %s, the newest that is whole.", problems[0], candidate.name)
        return Found(candidate, checkpoint)
    advice = "No older one is whole." if run else "Give the run's folder to use its newest whole checkpoint."
    raise Damaged(f"{problems[0]} {advice}")


def run_at(path: Path) -> RunFolder | None:
    """The run of a checkpoint, a version or its `checkpoint` folder; or a name's newest version that has saved."""
    if path.is_file():
        return RunFolder.around(path)
    own = RunFolder(path.parent if path.name == "checkpoint" else path)
    return next((run for run in map(RunFolder, reversed(versions(path))) if run.newest_written()), own)


def _nearby(path: Path) -> str:
    """Looks only as deep as a run lies under the folder that a command is typed in."""
    start = next(folder for folder in (path, *path.parents) if folder.is_dir())
    for depth in range(8):
        folders = "*/" * depth
        if found := list(islice(start.glob(f"{folders}*.ckpt"), 1000)):
            newest = sorted(found, key=lambda file: file.stat().st_mtime)[-_LISTED:]
            return "Checkpoints near it:" + "".join(f"\n  {file}" for file in newest)
        if sum(1 for _ in islice(start.glob(f"{folders}*"), 5000)) == 5000:
            break
    return "Give a .ckpt file, or a run folder such as logs/runs/<algo>/<env>/<run>/version_0."
