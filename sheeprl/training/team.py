"""How the ranks agree."""

from dataclasses import dataclass
from typing import Any, TypeVar

import torch.distributed as dist

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1
    group: Any = None  # on the CPU, so that agreeing never waits for a GPU

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, value: T) -> list[T]:
        """Every rank's value, by rank. No rank returns before all have called it."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, group=self.group)
        return values

    def barrier(self) -> None:
        self.share(None)
