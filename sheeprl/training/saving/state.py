"""Everything of a running rank that a checkpoint holds."""

from dataclasses import dataclass
from typing import Any, Protocol

from sheeprl.algos import Agent
from sheeprl.envs.batched import Envs
from sheeprl.replay.store import Store


class Saved(Protocol):
    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class Clock(Saved, Protocol):
    policy_step: int
    updates: int


@dataclass(frozen=True)
class RunState:
    envs: Envs
    agent: Agent
    schedule: Clock
    store: Store
    parts: dict[str, Saved]  # this rank's own, by name. One that a checkpoint lacks starts afresh.
