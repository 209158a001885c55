"""`episodes.csv`: one row per training episode."""

import zlib
from pathlib import Path

from sheeprl.files import sync_file

_NAME = "episodes.csv"
_HEADER = b"policy_step,env,return,length\n"


class EpisodeLog:
    def __init__(self, folder: Path, saved_bytes: int = 0) -> None:
        """A resumed run keeps the whole rows among the first `saved_bytes`, which its checkpoint had seen."""
        self.file = (folder / _NAME).open("a+b")
        self.file.seek(0)
        kept = self.file.read(saved_bytes)
        kept = kept[: kept.rfind(b"\n") + 1]
        self.file.seek(self.file.truncate(len(kept)))
        self.crc32 = zlib.crc32(kept)
        if not kept:
            self._write(_HEADER)

    def add(self, policy_step: int, env: int, total_reward: float, length: int) -> None:
        self._write(f"{policy_step},{env},{total_reward!r},{length}\n".encode())

    def save(self) -> int:
        """Make the rows durable, and return their size."""
        sync_file(self.file)
        return self.file.tell()

    def close(self) -> None:
        self.file.close()

    def _write(self, line: bytes) -> None:
        self.file.write(line)
        self.file.flush()
        self.crc32 = zlib.crc32(line, self.crc32)


def find_damage(folder: Path, saved_bytes: int, crc32: int | None) -> str | None:
    """Whether the file still starts with what a checkpoint had seen. Format 1 has no checksum."""
    path = folder / _NAME
    if not path.is_file():
        return f"{path} is missing"
    with path.open("rb") as file:
        seen = file.read(saved_bytes)
    whole = len(seen) == saved_bytes and crc32 in (None, zlib.crc32(seen))
    return None if whole else f"{path} was changed or cut short"
