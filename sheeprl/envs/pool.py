"""A rank's envs, advanced together a tick at a time."""

import logging
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sheeprl.config.schema import Config
from sheeprl.envs import rows
from sheeprl.envs.codec import Codec
from sheeprl.envs.rows import Arrays
from sheeprl.envs.stepper import Outcome
from sheeprl.envs.workers import EnvFailure, Worker, start_worker
from sheeprl.errors import UserError
from sheeprl.seeds import derive_seed

log = logging.getLogger(__name__)

MAX_FAILURES_IN_A_ROW = 3
_STEPS_THAT_PROVE_HEALTH = 100  # a finished episode does too


class FinishedEpisode(NamedTuple):
    env: int
    total_reward: float
    length: int


@dataclass
class _Episode:
    """Enough to bring a new env to the same point."""

    number: int = -1
    seed: int = 0
    open: bool = False
    total_reward: float = 0.0
    length: int = 0
    actions: list[np.ndarray] = field(default_factory=list)


class EnvPool:
    """An env whose episode ended resets on the next tick. One that fails is rebuilt, and resets on this tick."""

    def __init__(self, config: Config, rank: int) -> None:
        self.config, self.rank = config, rank
        self.episodes = [_Episode() for _ in range(config.env.num_envs)]
        self.failures = [0] * len(self.episodes)
        self.row: Arrays | None = None  # of the last tick
        self.video_folder: Path | None = None
        self.fatal: Exception | None = None  # set when an env is beyond repair; the run should save and stop
        self.workers: list[Worker] = []
        try:
            self.workers.extend(start_worker(config) for _ in self.episodes)
            self.codec: Codec = [worker.receive() for worker in self.workers][0]  # noqa: RUF015
        except BaseException:
            self.close()
            raise

    def step(self, actions: np.ndarray, policy_step: int) -> tuple[Arrays, list[FinishedEpisode]]:
        """`policy_step` is for messages."""
        for env, episode in enumerate(self.episodes):
            if episode.open:
                self.workers[env].send("step", actions[env])
            else:
                self._send_reset(env)
        new_rows, finished = [], []
        for env in range(len(self.workers)):
            outcome = self._receive(env, policy_step)
            episode = self.episodes[env]
            reward = math.tanh(outcome.reward) if self.config.env.clip_rewards else outcome.reward
            new_rows.append(
                rows.make_row(outcome.observation, actions[env], reward, not episode.open, outcome.terminated)
            )
            if episode.open:
                episode.total_reward += outcome.reward
                episode.length += 1
                if self.config.restore_envs:
                    episode.actions.append(actions[env].copy())
                if outcome.done:
                    finished.append(FinishedEpisode(env, episode.total_reward, episode.length))
                if outcome.done or episode.length >= _STEPS_THAT_PROVE_HEALTH:
                    self.failures[env] = 0
            episode.open = not outcome.done
        self.row = rows.stack(new_rows)
        return self.row, finished

    def close(self, grace_seconds: float = 5.0) -> None:
        while self.workers:
            self.workers.pop().close(grace_seconds)

    def state_dict(self) -> dict[str, Any]:
        episodes = [vars(e) | {"actions": np.array(e.actions if e.open else [], np.float32)} for e in self.episodes]
        return {"episodes": episodes, "row": self.row}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        saved = [_Episode(**e | {"actions": list(np.asarray(e["actions"]))}) for e in state["episodes"]]
        if len(saved) != len(self.episodes):
            self.episodes = [_Episode(number=max(episode.number for episode in saved)) for _ in self.episodes]
            log.warning("The number of envs has changed, so each starts a new episode.")
            return
        self.episodes = saved
        self.row = state["row"] and {key: np.asarray(value) for key, value in state["row"].items()}
        if lost := [env for env, episode in enumerate(saved) if episode.open and not self._restore(env)]:
            reason = "replaying the actions did not lead to the saved observation"
            reason = reason if self.config.restore_envs else "envs are not restored"
            log.warning("A new episode starts in env %s: %s.", ", ".join(map(self._name, lost)), reason)
            for env in lost:
                self.episodes[env].open = False

    def _restore(self, env: int) -> bool:
        episode = self.episodes[env]
        if not self.config.restore_envs or len(episode.actions) != episode.length or self.row is None:
            return False
        try:
            outcome = self.workers[env].call("reset", episode.seed)
            for action in episode.actions:
                if outcome.done:
                    return False
                outcome = self.workers[env].call("step", action)
        except EnvFailure:
            self._rebuild(env)
            return False
        return not outcome.done and all(np.array_equal(x, self.row[key][env]) for key, x in outcome.observation.items())

    def _send_reset(self, env: int) -> None:
        number = self.episodes[env].number + 1
        self.episodes[env] = _Episode(number, derive_seed(self.config.seed, "episode", self.rank, env, number))
        recorded = self.video_folder and env == 0 and number & (number - 1) == 0  # 0 and the powers of two
        video = self.video_folder / f"episode_{number}.mp4" if self.video_folder and recorded else None
        self.workers[env].send("reset", self.episodes[env].seed, video)

    def _receive(self, env: int, policy_step: int) -> Outcome:
        where = f"Env {self._name(env)} ({self.config.env.id}) failed at policy step {policy_step}"
        rebuild = False
        while True:
            try:
                if rebuild:
                    self._rebuild(env)
                    self._send_reset(env)
                return self.workers[env].receive()
            except UserError as error:
                return self._give_up(env, error)
            except EnvFailure as failure:
                self.failures[env] += 1
                if self.failures[env] >= MAX_FAILURES_IN_A_ROW:
                    log.warning("%s, for the last of %d times in a row.", where, self.failures[env])
                    return self._give_up(env, failure)
                log.warning("%s: %s. It is rebuilt, and its episode is cut.", where, failure.summary)
                rebuild = True

    def _rebuild(self, env: int) -> None:
        self.workers[env].close(grace_seconds=1)
        self.workers[env] = start_worker(self.config)
        self.workers[env].receive()

    def _give_up(self, env: int, error: Exception) -> Outcome:
        """Complete the tick with a one-row episode of the last good observation, so that the run can still save."""
        if self.row is None:
            raise error
        self.fatal = error
        self.episodes[env].open = False
        return Outcome({key: value[env] for key, value in self.row.items()}, truncated=True)

    def _name(self, env: int) -> str:
        return str(self.rank * len(self.episodes) + env)
