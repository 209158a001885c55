"""`Envs` made of one vector env."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from sheeprl.config.schema import Config
from sheeprl.envs.batched import FinishedEpisode
from sheeprl.envs.codec import Codec
from sheeprl.envs.pool.member import MAX_FAILURES_IN_A_ROW, STEPS_THAT_PROVE_HEALTH
from sheeprl.envs.pool.patience import Patience
from sheeprl.envs.pool.workers import EnvFailure, Worker, start_worker
from sheeprl.envs.rows import Arrays
from sheeprl.envs.vector.backlog import Backlog
from sheeprl.envs.vector.stepper import Tick, VectorStepper
from sheeprl.errors import UserError
from sheeprl.seeds import derive_seed

log = logging.getLogger(__name__)


class VectorEnvs:
    """Its envs can be neither restored nor rebuilt one by one, so a resume or a failure resets them all."""

    def __init__(self, config: Config, rank: int, patience: Patience) -> None:
        self.config, self.number, self.patience = config, rank * config.env.num_envs, patience
        self.row: Arrays | None = None
        self.fatal: BaseException | None = None
        self.resets = self.failures = self.good_steps = 0
        self.worker: Worker | None = None
        self.codec = self._build()
        layout = self.codec.row_layout().items()
        self.backlog = Backlog({key: np.zeros((config.env.num_envs, *shape), dtype) for key, (dtype, shape) in layout})

    def step(self, actions: np.ndarray, policy_step: int) -> tuple[list[Arrays], list[FinishedEpisode]]:
        try:
            row, finished, restart, normalizers, dtypes = self._tick(actions)
        except (UserError, EnvFailure) as error:
            self._fail(error, policy_step)
            return [], []
        self.codec, self.good_steps = self.codec.as_seen(dtypes, normalizers), self.good_steps + 1
        if finished or self.good_steps >= STEPS_THAT_PROVE_HEALTH:
            self.failures = 0
        self.row = row
        if restart is None and not self.backlog.lengths.any():
            return [row], finished
        self.backlog.add(row)
        ticks = self.backlog.take() + self.backlog.make_room(row, restart["is_first"] if restart else False)
        if restart:
            self.backlog.add(restart, restart["is_first"])
            self.row = {key: np.where(restart["is_first"], restart[key].T, row[key].T).T for key in row}
        return ticks + self.backlog.take(), finished

    def record_videos(self, folder: Path) -> None:
        log.warning("No video is recorded of a vector env's training episodes.")

    def state_dict(self) -> dict[str, Any]:
        return {"resets": self.resets, "backlog": self.backlog.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.resets = state["resets"]
        if len(state["backlog"]["lengths"]) == self.config.env.num_envs:
            self.backlog.load_state_dict({key: np.asarray(value) for key, value in state["backlog"].items()})
        log.warning("A new episode starts in every env: those of a vector env cannot be restored.")

    def close(self, grace_seconds: float = 5.0) -> None:
        worker, self.worker = self.worker, None
        if worker:
            worker.close(grace_seconds)

    def _build(self) -> Codec:
        self.worker = start_worker(self.config, self.patience, self.number, VectorStepper)
        try:
            return self.worker.receive()
        except BaseException:
            self.close()
            raise

    def _tick(self, actions: np.ndarray) -> Tick:
        if self.worker is None:
            self._build()
        assert self.worker is not None
        if self.row is not None:
            return self.worker.call("step", actions)
        seed = self.config.seed + self.number
        self.resets += 1
        seed = derive_seed(seed, "vector", self.resets) if self.resets > 1 else seed
        return self.worker.call("reset", seed, self.codec.normalizers)

    def _fail(self, error: Exception, policy_step: int) -> None:
        if self.row is None and self.resets == 1 and not self.failures:
            raise error  # it has never worked, and there is nothing to save
        self.row, self.failures, self.good_steps = None, self.failures + 1, 0
        self.close(grace_seconds=1)
        if not isinstance(error, EnvFailure) or self.failures >= MAX_FAILURES_IN_A_ROW:
            self.fatal = error
        else:
            where = f"The vector env failed at policy step {policy_step}"
            log.warning("%s: %s. It is rebuilt, and its episodes are cut.", where, error.summary)
