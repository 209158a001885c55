"""Acting in the envs, and storing what happened."""

import logging
from typing import Any

import numpy as np
import torch

from sheeprl.algos import Agent
from sheeprl.config.schema import Config
from sheeprl.envs.batched import Envs, FinishedEpisode
from sheeprl.nn.device import Tensors
from sheeprl.replay.store import Store
from sheeprl.seeds import derive_seed

log = logging.getLogger(__name__)


class Collector:
    def __init__(self, envs: Envs, agent: Agent, store: Store, config: Config, rank: int, device: torch.device) -> None:
        self.seed, self.count, self.rank = config.seed, config.env.num_envs, rank
        self.envs, self.agent, self.store, self.device = envs, agent, store, device
        self.memory: Tensors | None = None

    def tick(self, policy_step: int, randomly: bool) -> list[FinishedEpisode]:
        """`policy_step` is the count after this tick."""
        row, finished = self.envs.step(self._actions(policy_step, randomly), policy_step)
        self.store.append(row)
        return finished

    def state_dict(self) -> dict[str, Any]:
        return {"envs": self.envs.state_dict(), "memory": self.memory}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.envs.load_state_dict(state["envs"])
        if state["memory"] and self.envs.row:
            self.memory = {name: value.to(self.device) for name, value in state["memory"].items()}

    def _actions(self, policy_step: int, randomly: bool) -> np.ndarray:
        row, codec, count = self.envs.row, self.envs.codec.actions, self.count
        if row is None:  # every env is about to reset
            return np.zeros((count, codec.size), np.float32)
        if randomly:
            rng = np.random.default_rng(derive_seed(self.seed, "prefill", self.rank, policy_step))
            return np.stack([codec.random(rng, legal) for legal in row.get("legal", [None] * count)])
        actions, self.memory = self.agent.act(self.memory, row)
        if not np.isfinite(actions).all():
            log.warning("The agent's action was not finite, so a random one was taken. Try fabric.precision=32.")
            self.memory = None
            return self._actions(policy_step, randomly=True)
        return actions
