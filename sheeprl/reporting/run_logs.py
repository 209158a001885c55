"""Everything that a run logs: episodes, averaged metrics and timings. Only the first rank keeps them."""

import time
from collections import Counter
from pathlib import Path
from typing import Any, Self

from sheeprl.config.schema import Config
from sheeprl.envs.batched import FinishedEpisode
from sheeprl.envs.info import SUCCESS
from sheeprl.nn.device import Tensors
from sheeprl.reporting.episode_log import EpisodeLog
from sheeprl.reporting.loggers import CurveLog
from sheeprl.reporting.means import Means


class RunLogs:
    def __init__(self, config: Config, folder: Path, saved: dict[str, Any] | None, in_place: bool) -> None:
        """The files are opened where the `state_dict` that is `saved` had left them."""
        self.config = config
        self.episode_means, self.update_means = Means(), Means()
        self.counts: Counter[str] = Counter()  # since the last log
        self.seconds = {"updating": 0.0, "collecting": 0.0}
        self.started = time.monotonic()
        curves = saved and saved["curves"] | ({} if in_place else {"remote_id": None})  # a branch is a run of its own
        self.curves = CurveLog(config.metric.logger, folder, config.to_stored(), curves)
        self.episodes = EpisodeLog(folder, *((saved["episodes_bytes"], saved.get("info_keys", [])) if saved else ()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.episodes.close()
        self.curves.close("stopped" if isinstance(error, KeyboardInterrupt) else "failed" if error else "success")

    def add_episodes(self, policy_step: int, episodes: list[FinishedEpisode]) -> list[FinishedEpisode]:
        """Return them as they are logged: in an env that tells of successes, silence is a failure."""
        self.episodes.add_columns(episodes)
        if failed := {key: 0.0 for key in SUCCESS if key in self.episodes.info_keys}:
            episodes = [episode._replace(info={**failed, **episode.info}) for episode in episodes]
        self.episodes.add(policy_step, episodes)
        self.episode_means.add_numbers("Rewards/rew_avg", [episode.total_reward for episode in episodes])
        self.episode_means.add_numbers("Game/ep_len_avg", [episode.length for episode in episodes])
        for key in self.episodes.info_keys:
            self.episode_means.add_numbers(f"Info/{key}", [e.info[key] for e in episodes if key in e.info])
        return episodes

    def add_tick(self, steps: int, seconds: float) -> None:
        self.counts["steps"] += 0 if self.config.data.offline else steps
        self.seconds["collecting"] += seconds

    def add_update(self, metrics: Tensors, seconds: float) -> None:
        self.update_means.add(metrics)
        self.counts["updates"] += 1
        self.seconds["updating"] += seconds

    def take_averages(self, ranks: int) -> dict[str, float]:
        """Of the time since the last call."""
        steps, updates = self.counts.pop("steps", 0), self.counts.pop("updates", 0)
        seconds, self.seconds = self.seconds, dict.fromkeys(self.seconds, 0.0)
        values = self.episode_means.take() | self.update_means.take()
        if steps:
            values["Params/replay_ratio"] = updates * ranks / steps
        if not self.config.metric.disable_timer:
            values["Time/elapsed"] = time.monotonic() - self.started
            if steps:
                values["Time/sps_env_interaction"] = steps * self.config.env.action_repeat / seconds["collecting"]
            if updates:
                values["Time/sps_train"] = updates / seconds["updating"]
        return values

    def state_dict(self) -> dict[str, Any]:
        """Flushes the logs first."""
        return {
            "curves": self.curves.state_dict(),
            "episodes_bytes": self.episodes.save(),
            "episodes_crc32": self.episodes.crc32,
            "info_keys": self.episodes.info_keys,
            "episode_means": self.episode_means.state_dict(),
            "update_means": self.update_means.state_dict(),
            "counts": dict(self.counts),
            "seconds": self.seconds,
            "elapsed": time.monotonic() - self.started,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.episode_means.load_state_dict(state["episode_means"])
        self.update_means.load_state_dict(state["update_means"])
        self.counts, self.seconds = Counter(state["counts"]), self.seconds | state["seconds"]
        self.started = time.monotonic() - state["elapsed"]
