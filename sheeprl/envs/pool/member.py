"""One env of the pool: its episode, and bringing it back after a failure or a resume."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sheeprl.config.schema import Config
from sheeprl.envs.normalizers import Normalizers
from sheeprl.envs.pool.patience import Patience
from sheeprl.envs.pool.stepper import Outcome
from sheeprl.envs.pool.workers import EnvFailure, start_worker
from sheeprl.envs.rows import Arrays
from sheeprl.seeds import derive_seed

log = logging.getLogger(__name__)

MAX_FAILURES_IN_A_ROW = 3
STEPS_THAT_PROVE_HEALTH = 100  # a finished episode does too


@dataclass
class Episode:
    """Enough to bring a new env to the same point."""

    number: int = -1
    seed: int = 0
    open: bool = False
    total_reward: float = 0.0
    length: int = 0
    actions: list[np.ndarray] = field(default_factory=list)
    generator: dict[str, Any] | None = None  # see `Outcome`
    normalizers: Normalizers = ()  # as they were before its reset, or once it has ended


class Member:
    """If its episode has ended it resets on the next tick. If it fails it is rebuilt, and resets on this tick."""

    def __init__(self, config: Config, rank: int, index: int, patience: Patience) -> None:
        self.config, self.rank, self.index, self.patience = config, rank, index, patience
        self.number = rank * config.env.num_envs + index  # among the envs of all ranks
        self.worker = start_worker(config, patience, self.number)
        self.episode = Episode()
        self.normalizers: Normalizers = ()
        self.failures = 0
        self.video_folder: Path | None = None

    def send(self, action: np.ndarray) -> None:
        if self.episode.open:
            self.worker.send("step", action)
        else:
            self._send_reset()

    def receive(self, policy_step: int) -> Outcome:
        """Raises if the env is beyond repair, or if the run is stopping and can wait for it no longer."""
        where = f"Env {self.number} ({self.config.env.id}) failed at policy step {policy_step}"
        rebuild = False
        while True:
            try:
                if rebuild:
                    self._rebuild()
                    self._send_reset()
                return self.worker.receive()
            except EnvFailure as failure:
                self.failures += 1
                if self.patience.has_run_out:
                    log.warning("%s: %s. Its episode is cut.", where, failure.summary)
                    raise
                if self.failures >= MAX_FAILURES_IN_A_ROW:
                    log.warning("%s, for the last of %d times in a row.", where, self.failures)
                    raise
                log.warning("%s: %s. It is rebuilt, and its episode is cut.", where, failure.summary)
                rebuild = True

    def record(self, action: np.ndarray, outcome: Outcome) -> None:
        episode = self.episode
        if episode.open:
            episode.total_reward += outcome.reward
            episode.length += 1
            if self.config.restore_envs:
                episode.actions.append(action.copy())
            if outcome.done or episode.length >= STEPS_THAT_PROVE_HEALTH:
                self.failures = 0
        episode.open, episode.generator = not outcome.done, outcome.generator or episode.generator
        self.normalizers = outcome.normalizers or self.normalizers
        episode.normalizers = episode.normalizers if episode.open else self.normalizers

    def restore(self, episode: Episode, observation: Arrays) -> bool:
        """Say whether the episode can go on, if it was open."""
        self.episode, self.normalizers = episode, episode.normalizers
        self.worker.call("restore_normalizers", self.normalizers)
        if episode.generator:
            self.worker.call("restore_generator", episode.generator)
        return not episode.open or self._replay_to(observation)

    def _replay_to(self, observation: Arrays) -> bool:
        """Play the open episode's actions again, and say whether they led to the saved observation."""
        episode = self.episode
        if not self.config.restore_envs or len(episode.actions) != episode.length:
            return False
        try:
            outcome = self.worker.call("reset", *self._seeds())
            for action in episode.actions:
                if outcome.done:
                    return False
                outcome = self.worker.call("step", action)
        except EnvFailure:
            if self.patience.has_run_out:
                raise
            self._rebuild()
            return False
        self.normalizers = outcome.normalizers
        return not outcome.done and all(np.array_equal(x, observation[key]) for key, x in outcome.observation.items())

    def _send_reset(self) -> None:
        number = self.episode.number + 1
        seed = derive_seed(self.config.seed, "episode", self.rank, self.index, number)
        self.episode = Episode(number, seed, normalizers=self.normalizers)
        folder = self.video_folder if number & (number - 1) == 0 else None  # 0 and the powers of two
        self.worker.send("reset", *self._seeds(), folder and folder / f"episode_{number}.mp4")

    def _seeds(self) -> tuple[int, int | None]:
        config, episode = self.config, self.episode
        if config.env.seed_every_episode:
            return episode.seed, episode.seed
        return episode.seed, None if episode.number else config.seed + self.number

    def _rebuild(self) -> None:
        self.worker.close(grace_seconds=1)
        self.worker = start_worker(self.config, self.patience, self.number)
        self.worker.receive()
        self.worker.call("restore_normalizers", self.normalizers)
