"""`Envs` made of single envs, which step at the same time if each has its own process."""

import logging
import math
import time
from pathlib import Path
from typing import Any

import numpy as np

from sheeprl.config.schema import Config
from sheeprl.envs import rows
from sheeprl.envs.batched import FinishedEpisode
from sheeprl.envs.codec import Codec
from sheeprl.envs.pool.member import Episode, Member
from sheeprl.envs.pool.patience import Patience
from sheeprl.envs.pool.stepper import Outcome
from sheeprl.envs.pool.workers import EnvFailure
from sheeprl.envs.rows import Arrays
from sheeprl.errors import UserError

log = logging.getLogger(__name__)


class EnvPool:
    def __init__(self, config: Config, rank: int, patience: Patience) -> None:
        self.config = config
        self.row: Arrays | None = None
        self.fatal: BaseException | None = None
        self.members: list[Member] = []
        try:
            self.members.extend(Member(config, rank, index, patience) for index in range(config.env.num_envs))
            self.codec: Codec = [member.worker.receive() for member in self.members][0]  # noqa: RUF015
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

    def _give_up(self, member: Member, error: Exception) -> Outcome:
        """Complete the tick with a one-row episode of the last good observation, so that the run can still save."""
        if self.row is None:
            raise error
        self.fatal, member.episode.open = error, False
        return Outcome(self._last_row(member), truncated=True)

    def _last_row(self, member: Member) -> Arrays:
        return {key: value[member.index] for key, value in (self.row or {}).items()}
