"""A pool of single envs, each of which is rebuilt after a failure and restored after a resume."""

import logging
import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sheeprl.config.schema import Config
from sheeprl.envs import rows
from sheeprl.envs.base import Envs, FinishedEpisode
from sheeprl.envs.placement import start_worker
from sheeprl.envs.rows import Arrays
from sheeprl.envs.stepper import Outcome
from sheeprl.envs.workers import Deadline, EnvFailure, Worker
from sheeprl.envs.wrappers import Normalizers
from sheeprl.errors import UserError
from sheeprl.seeds import derive_seed

log = logging.getLogger(__name__)

MAX_FAILURES_IN_A_ROW = 3
STEPS_THAT_PROVE_HEALTH = 100  # a finished episode does too


@dataclass
class Episode:
    """An env's current episode, with all that is needed to replay it in a new env."""

    number: int = -1
    seed: int = 0
    open: bool = False
    total_reward: float = 0.0
    length: int = 0
    actions: list[np.ndarray] = field(default_factory=list)
    generator: dict[str, Any] | None = None  # see `Outcome`
    normalizers: Normalizers = ()  # as they were before its reset, or once it has ended


class PooledEnv:
    """One env of the pool. It resets on the tick after an episode's end, and is rebuilt if it fails."""

    def __init__(self, config: Config, rank: int, index: int, deadline: Deadline) -> None:
        self.config, self.rank, self.index, self.deadline = config, rank, index, deadline
        self.number = rank * config.env.num_envs + index  # among the envs of all ranks
        self.worker = self._start()
        self.is_sent = False  # its step for the next tick
        self.episode = Episode()
        self.normalizers: Normalizers = ()
        self.failures = 0
        self.video_folder: Path | None = None

    def send(self, action: np.ndarray) -> None:
        if not self.episode.open:
            self._send_reset()
        elif not self.is_sent:
            self.worker.send("step", action)
        self.is_sent = False

    def send_ahead(self, action: np.ndarray) -> None:
        """Start the next tick's step. What a checkpoint holds stays as it is, so a reset has to wait for the tick."""
        if self.episode.open and not self.is_sent:
            self.worker.send("step", action)
            self.is_sent = True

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
                if self.deadline.has_passed:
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
        """Restore a saved episode. Return False if it was open and cannot go on."""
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
            if self.deadline.has_passed:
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

    def _start(self) -> Worker:
        return start_worker(self.config, self.deadline, self.number, may_move=self.config.restore_envs)

    def _rebuild(self) -> None:
        self.worker.close(grace_seconds=1)
        self.worker = self._start()
        self.worker.receive()
        self.worker.call("restore_normalizers", self.normalizers)


class EnvPool(Envs):
    """Single envs, which step at the same time if each has its own process."""

    def __init__(self, config: Config, rank: int, deadline: Deadline) -> None:
        self.config = config
        self.members: list[PooledEnv] = []
        try:
            self.members.extend(PooledEnv(config, rank, index, deadline) for index in range(config.env.num_envs))
            self.codec = [member.worker.receive() for member in self.members][0]  # noqa: RUF015
        except BaseException:
            self.close()
            raise

    def step(self, actions: np.ndarray, policy_step: int) -> tuple[list[Arrays], list[FinishedEpisode]]:
        for member, action in zip(self.members, actions, strict=True):
            member.send(action)
        new_rows, finished = [], []
        for member, action in zip(self.members, actions, strict=True):
            try:
                outcome = member.receive(policy_step)
            except (UserError, EnvFailure) as error:
                outcome = self._give_up(member, error)
            episode, is_first = member.episode, not member.episode.open
            reward = math.tanh(outcome.reward) if self.config.env.clip_rewards else outcome.reward
            new_rows.append(rows.make_row(outcome.observation, action, reward, is_first, outcome.terminated))
            member.record(action, outcome)
            if not member.index:
                self.codec = self.codec.as_seen(outcome.dtypes, outcome.normalizers)
            if outcome.done and not is_first:
                finished.append(FinishedEpisode(member.index, episode.total_reward, episode.length, outcome.info))
        self.row = rows.stack(new_rows)
        return [self.row], finished

    def step_ahead(self, actions: np.ndarray) -> None:
        for member, action in zip(self.members, actions, strict=True):
            member.send_ahead(action)

    @property
    def in_own_processes(self) -> bool:
        return all(member.worker.in_own_process for member in self.members)

    def record_videos(self, folder: Path) -> None:
        self.members[0].video_folder = folder

    def close(self, grace_seconds: float = 5.0) -> None:
        """Envs that hang share the grace."""
        for member in self.members:
            member.worker.hang_up()
        end = time.monotonic() + grace_seconds
        while self.members:
            self.members.pop().worker.close(max(0, end - time.monotonic()))

    def state_dict(self) -> dict[str, Any]:
        episodes = [member.episode for member in self.members]
        saved = [vars(e) | {"actions": np.array(e.actions if e.open else [], np.float32)} for e in episodes]
        return {"episodes": saved, "row": self.row}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        saved = [Episode(**e | {"actions": list(np.asarray(e["actions"]))}) for e in state["episodes"]]
        if len(saved) != len(self.members):
            for member in self.members:
                member.restore(Episode(max(e.number for e in saved), normalizers=self.codec.normalizers), {})
            log.warning("The number of envs has changed, so each starts a new episode.")
            return
        self.row, lost = state["row"] and {key: np.asarray(value) for key, value in state["row"].items()}, []
        for member, episode in zip(self.members, saved, strict=True):
            if not member.restore(episode, self._last_row(member)):
                episode.open = False
                lost.append(str(member.number))
        if lost:
            reason = "replaying the actions did not lead to the saved observation"
            reason = reason if self.config.restore_envs else "envs are not restored"
            log.warning("A new episode starts in env %s: %s.", ", ".join(lost), reason)

    def _give_up(self, member: PooledEnv, error: Exception) -> Outcome:
        """Complete the tick with a one-row episode of the last good observation, so that the run can still save."""
        if self.row is None:
            raise error
        self.fatal, member.episode.open = error, False
        return Outcome(self._last_row(member), truncated=True)

    def _last_row(self, member: PooledEnv) -> Arrays:
        return {key: value[member.index] for key, value in (self.row or {}).items()}
