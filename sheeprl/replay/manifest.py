"""A manifest as it comes out of a checkpoint: the segments that it names, and whether they are whole."""

from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from sheeprl.errors import UserError
from sheeprl.replay.segments import FILE_NAME, Entry

Manifest = dict[str, Any]


def files_of(manifest: Manifest | None) -> set[str]:
    return {entry["file"] for entry in manifest["segments"]} if manifest else set()


def entries_of(manifest: Manifest, checkpoint: Path) -> list[Entry]:
    """Refuses a manifest that could lead a read or a deletion out of the replay's folder."""
    refusal = f"{checkpoint} is refused, as this trainer did not write it so"
    advice = "To use its weights alone, start a new run with checkpoint.init_from."
    try:
        entries = TypeAdapter(list[Entry]).validate_python(manifest["segments"])
    except ValidationError as error:
        raise UserError(f"{refusal}: its list of replay segments is not valid. {advice}") from error
    for entry in entries:
        if not FILE_NAME.fullmatch(entry.file):
            raise UserError(f"{refusal}: it names {entry.file!r} as a replay segment. {advice}")
    return entries


class Inspection:
    """Reads each segment once, however many checkpoints name it."""

    def __init__(self) -> None:
        self.findings: dict[tuple[Path, int, int | None], str | None] = {}

    def damage(self, entry: Entry, folder: Path) -> str | None:
        key = (folder / entry.file, entry.last, entry.crc32)
        if key not in self.findings:
            self.findings[key] = entry.damage(folder)
        return self.findings[key]
