"""`episodes.csv`: one row per training episode."""

from pathlib import Path

from sheeprl.files import sync_file

_HEADER = b"policy_step,env,return,length\n"


class EpisodeLog:
    def __init__(self, folder: Path, saved_bytes: int = 0) -> None:
        """A resumed run keeps the first `saved_bytes`, which is what its checkpoint had seen."""
        path = folder / "episodes.csv"
        self.file = path.open("ab")
        if self.file.seek(self.file.truncate(min(saved_bytes, path.stat().st_size))) == 0:
            self.file.write(_HEADER)

    def add(self, policy_step: int, env: int, total_reward: float, length: int) -> None:
        self.file.write(f"{policy_step},{env},{total_reward!r},{length}\n".encode())
        self.file.flush()

    def save(self) -> int:
        """Make the rows durable, and return their size."""
        sync_file(self.file)
        return self.file.tell()

    def close(self) -> None:
        self.file.close()
