"""`episodes.csv`: one row per training episode, with a further column for each number from its `info`."""

import csv
import io
import zlib
from collections.abc import Sequence
from pathlib import Path

from sheeprl.envs.base import FinishedEpisode
from sheeprl.files import replacing, sync_file
from sheeprl.text import spreadsheet_text

_NAME = "episodes.csv"
_COLUMNS = ("policy_step", "env", "return", "length")


class EpisodeLog:
    def __init__(self, folder: Path, saved_bytes: int = 0, info_keys: Sequence[str] = ()) -> None:
        """A resumed run keeps the whole rows among the first `saved_bytes`, which its checkpoint had seen."""
        self.path, self.info_keys = folder / _NAME, list(info_keys)
        self.crc32 = 0
        kept = (
            _with_columns(self.path.read_bytes(), info_keys)[:saved_bytes]
            if saved_bytes and self.path.exists()
            else b""
        )
        self._start_from(kept[: kept.rfind(b"\n") + 1] or _header(info_keys))

    def add_columns(self, episodes: Sequence[FinishedEpisode]) -> None:
        """A key can first show at any time. It is blank in the rows before."""
        if new := sorted({key for episode in episodes for key in episode.info} - {*self.info_keys}):
            self.info_keys += new
            self.file.close()
            self._start_from(_with_columns(self.path.read_bytes(), self.info_keys))

    def add(self, policy_step: int, episodes: Sequence[FinishedEpisode]) -> None:
        rows = ((policy_step, *e[:3], *(e.info.get(key, "") for key in self.info_keys)) for e in episodes)
        lines = "".join(f"{','.join(map(str, row))}\n" for row in rows).encode()
        self.file.write(lines)
        self.file.flush()
        self.crc32 = zlib.crc32(lines, self.crc32)

    def save(self) -> int:
        """Make the rows durable, and return their size."""
        sync_file(self.file)
        return self.file.tell()

    def close(self) -> None:
        self.file.close()

    def _start_from(self, content: bytes) -> None:
        with replacing(self.path) as file:
            file.write(content)
        self.file, self.crc32 = self.path.open("ab"), zlib.crc32(content)


def find_damage(folder: Path, saved_bytes: int, crc32: int | None, info_keys: Sequence[str]) -> str | None:
    """Whether the file still starts with what a checkpoint had seen. Format 1 has no checksum."""
    path = folder / _NAME
    if not path.is_file():
        return f"{path} is missing"
    seen = _with_columns(path.read_bytes(), info_keys)[:saved_bytes]
    whole = len(seen) == saved_bytes and crc32 in (None, zlib.crc32(seen))
    return None if whole else f"{path} was changed or cut short"


def _header(info_keys: Sequence[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(
        [*_COLUMNS, *(spreadsheet_text(" ".join(key.split())) for key in info_keys)]
    )
    return line.getvalue().encode()


def _with_columns(content: bytes, info_keys: Sequence[str]) -> bytes:
    """The file as it is with these columns, which are more than it has or the first of them."""
    old, _, rows = content.partition(b"\n")
    header, count = _header(info_keys), len(_COLUMNS) + len(info_keys)
    if not (header.startswith(old + b",") or old.startswith(header[:-1] + b",")):
        return content
    return header + b"".join(
        b",".join((row.split(b",") + [b""] * count)[:count]) + b"\n" for row in rows.split(b"\n")[:-1]
    )
