"""Acting in the envs, and adding what happened to the replay buffer."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from sheeprl.algos.dreamer_v3.agent import DreamerAgent
from sheeprl.config.schema import Config
from sheeprl.envs.base import Envs, FinishedEpisode
from sheeprl.envs.rows import Arrays
from sheeprl.nn.device import Tensors, fetch
from sheeprl.replay.buffer import ReplayBuffer
from sheeprl.seeds import derive_seed

log = logging.getLogger(__name__)


class Collector:
    """Chooses actions, steps the envs, and appends their rows to the replay buffer."""

    def __init__(
        self, envs: Envs, agent: DreamerAgent, buffer: ReplayBuffer, config: Config, rank: int, device: torch.device
    ) -> None:
        self.seed, self.count, self.rank = config.seed, config.env.num_envs, rank
        self.envs, self.agent, self.buffer, self.device = envs, agent, buffer, device
        self.overlaps = device.type == "cuda" if config.algo.overlap_envs == "auto" else config.algo.overlap_envs
        self.memory: Tensors | None = None
        self.chosen: Callable[[], np.ndarray] | None = None  # the next tick's actions, which may be on their way
        self.seconds = dict.fromkeys(("envs", "acting", "updates"), 0.0)

    def choose_ahead(self, will_tick: bool) -> None:
        """Choose the next actions before the updates, so that the envs can step while the agent trains.

        A GPU trains while the host goes on to step them. On a CPU those in other processes are set going here.
        """
        if self.overlaps and self.envs.row is not None and not self.chosen:
            with self.timing("acting"):
                self.chosen = self._choose(self.envs.row)
            if will_tick and self.device.type == "cpu" and np.isfinite(actions := self.chosen()).all():
                self.envs.step_ahead(actions)

    def tick(self, policy_step: int, randomly: bool) -> list[FinishedEpisode]:
        """Step every env once. `policy_step` is the count after this tick."""
        with self.timing("acting"):
            actions = self._actions(policy_step, randomly)
        with self.timing("envs"):
            rows, finished = self.envs.step(actions, policy_step)
        for row in rows:
            self.buffer.append(row)
        return finished

    @contextmanager
    def timing(self, task: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[task] += time.perf_counter() - started

    def state_dict(self) -> dict[str, Any]:
        chosen = self.chosen and torch.from_numpy(self.chosen())
        return {"envs": self.envs.state_dict(), "memory": self.memory, "chosen": chosen}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.envs.load_state_dict(state["envs"])
        if state["memory"] and self.envs.row:
            self.memory = {name: value.to(self.device) for name, value in state["memory"].items()}
            self.chosen = None if state.get("chosen") is None else fetch(state["chosen"])

    def _choose(self, row: Arrays) -> Callable[[], np.ndarray]:
        actions, self.memory = self.agent.act(self.memory, row)
        return fetch(actions)

    def _actions(self, policy_step: int, randomly: bool) -> np.ndarray:
        row, codec, count = self.envs.row, self.envs.codec.actions, self.count
        chosen, self.chosen = self.chosen, None
        if row is None:  # every env is about to reset
            return np.zeros((count, codec.size), np.float32)
        if randomly:
            rng = np.random.default_rng(derive_seed(self.seed, "prefill", self.rank, policy_step))
            return codec.random(rng, row.get("legal"), (count,))
        actions = (chosen or self._choose(row))()
        if not np.isfinite(actions).all():
            log.warning("The agent's action was not finite, so a random one was taken. Try fabric.precision=32.")
            self.memory = None
            return self._actions(policy_step, randomly=True)
        return actions
