"""A run's metrics: episodes, values aggregated between two logs, and timings. Only the first rank keeps them."""

import logging
import math
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from lightning.fabric import Fabric
from torch import Tensor
from torchmetrics import Metric

from sheeprl.config.schema import Config
from sheeprl.config.targets import instantiate
from sheeprl.config.tree import Tree
from sheeprl.envs.base import FinishedEpisode
from sheeprl.envs.info import ACHIEVEMENTS, SUCCESS
from sheeprl.errors import UserError, did_you_mean
from sheeprl.nn.device import Tensors
from sheeprl.reporting.episode_log import EpisodeLog
from sheeprl.reporting.loggers import CurveLog

log = logging.getLogger(__name__)


class Means:
    """A mean per tag. A value that is not finite, as from a skipped update, is left out.

    Values that come together are summed by one kernel on their device, and read only when they are needed.
    """

    def __init__(self) -> None:
        self.sums: dict[str, tuple[float, float]] = {}  # total, count
        self.unread: dict[tuple[str, ...], Tensor] = {}  # [2, tags]

    def add(self, values: Tensors) -> None:
        tags, stacked = tuple(values), torch.stack(list(values.values()))
        if tags not in self.unread:
            # Going on from the sums so far rounds as an unbroken run does.
            self.unread[tags] = torch.tensor([self.sums.pop(tag, (0.0, 0.0)) for tag in tags]).T.to(stacked.device)
        self.unread[tags] += torch.stack([stacked.nan_to_num(0, 0, 0), stacked.isfinite()])

    def add_numbers(self, tag: str, values: Sequence[float]) -> None:
        if values:
            total, count = self.sums.get(tag, (0.0, 0.0))
            self.sums[tag] = total + sum(values), count + len(values)

    def take(self) -> dict[str, float]:
        """The means since the last call."""
        sums, self.sums = self.state_dict(), {}
        return {tag: total / count if count else math.nan for tag, (total, count) in sums.items()}

    def state_dict(self) -> dict[str, tuple[float, float]]:
        while self.unread:
            tags, sums = self.unread.popitem()
            for tag, (total, count) in zip(tags, sums.T.tolist(), strict=True):
                earlier = self.sums.get(tag, (0.0, 0.0))
                self.sums[tag] = earlier[0] + total, earlier[1] + count
        return dict(self.sums)

    def load_state_dict(self, state: dict[str, tuple[float, float]]) -> None:
        self.sums, self.unread = dict(state), {}


class Aggregators:
    """The torchmetrics metrics of `metric.aggregator`, each of which replaces its tag's mean."""

    def __init__(self, trees: dict[str, Tree], device: torch.device) -> None:
        self.trees, self.device, self.metrics = trees, device, dict[str, Any]()
        self.fed, self.unseen = set[str](), set(trees)  # since the last log, and since the start
        for tag, tree in trees.items():
            metric = instantiate(tree, f"metric.aggregator.metrics.{tag}")
            if not isinstance(metric, Metric):
                raise UserError(f"metric.aggregator.metrics.{tag} must be a torchmetrics.Metric, such as MaxMetric.")
            metric.sync_on_compute = metric._to_sync = False  # the other ranks keep no metrics
            metric.persistent(True)
            self.metrics[tag] = metric.to(device)

    def add(self, tag: str, values: Tensor | Sequence[float]) -> None:
        for value in (
            torch.as_tensor(values, dtype=torch.float32, device=self.device).flatten() if tag in self.metrics else []
        ):
            if value.isfinite():
                self.metrics[tag].update(value)
                self.fed.add(tag)

    def take(self, means: dict[str, float]) -> dict[str, float]:
        """Compute and reset the metrics that have had a value. `means` tells which tags there are."""
        values, self.unseen = {}, self.unseen - self.fed
        for tag in sorted(self.fed):
            if not isinstance(value := self.metrics[tag].compute(), Tensor) or value.numel() != 1:
                raise UserError(f"metric.aggregator.metrics.{tag} must compute one number, as MaxMetric does.")
            values[tag] = value.item()
            self.metrics[tag].reset()
        for tag in sorted(self.unseen) if "Grads/skipped" in means and "Rewards/rew_avg" in means else []:
            log.warning(
                "metric.aggregator has no effect on %s, which is not averaged here.%s", tag, did_you_mean(tag, means)
            )
            self.unseen.remove(tag)
        self.fed = set()
        return values

    def state_dict(self) -> dict[str, Any]:
        return {tag: (self.trees[tag], self.metrics[tag].state_dict()) for tag in self.fed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for tag, (tree, saved) in state.items():
            if self.trees.get(tag) == tree:
                self.metrics[tag].load_state_dict(saved)
                self.metrics[tag].to(self.device)._update_count = 1  # or it would warn that it has had no value
                self.fed.add(tag)


class RunLogs:
    """Writes `episodes.csv`, and aggregates the metrics that go to the logger."""

    def __init__(
        self,
        config: Config,
        fabric: Fabric,
        aggregators: Aggregators,
        folder: Path,
        saved: dict[str, Any] | None,
        in_place: bool,
    ) -> None:
        """The files are opened where the `state_dict` that is `saved` had left them."""
        self.config, self.aggregators = config, aggregators
        self.episode_means, self.update_means = Means(), Means()
        self.achieved = Means()  # over the whole run
        self.counts: Counter[str] = Counter()  # since the last log
        self.seconds = {"updating": 0.0, "collecting": 0.0}
        self.started = time.monotonic()
        curves = saved and saved["curves"] | ({} if in_place else {"remote_id": None})  # a branch is a run of its own
        self.curves = CurveLog(config.metric.logger, fabric, folder, config.to_stored(), curves)
        self.episodes = EpisodeLog(folder, *((saved["episodes_bytes"], saved.get("info_keys", [])) if saved else ()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.episodes.close()
        self.curves.close("stopped" if isinstance(error, KeyboardInterrupt) else "failed" if error else "success")

    def add_episodes(self, policy_step: int, episodes: list[FinishedEpisode]) -> list[FinishedEpisode]:
        """Log finished episodes. Once an env has reported a success, an episode without one counts as 0."""
        self.episodes.add_columns(episodes)
        if failed := {key: 0.0 for key in SUCCESS if key in self.episodes.info_keys}:
            episodes = [episode._replace(info={**failed, **episode.info}) for episode in episodes]
        self.episodes.add(policy_step, episodes)
        values = {f"Info/{key}": [e.info[key] for e in episodes if key in e.info] for key in self.episodes.info_keys}
        values |= {
            "Rewards/rew_avg": [e.total_reward for e in episodes],
            "Game/ep_len_avg": [e.length for e in episodes],
        }
        for tag, own in values.items():
            self.episode_means.add_numbers(tag, own)
            self.aggregators.add(tag, own)
            if tag.startswith(f"Info/{ACHIEVEMENTS}"):
                self.achieved.add_numbers(tag, [value > 0 for value in own])
        return episodes

    def add_tick(self, steps: int, seconds: float) -> None:
        self.counts["steps"] += 0 if self.config.data.offline else steps
        self.seconds["collecting"] += seconds

    def add_update(self, metrics: Tensors, seconds: float) -> None:
        self.update_means.add(metrics)
        for tag in metrics.keys() & self.aggregators.metrics.keys():
            self.aggregators.add(tag, metrics[tag])
        self.counts["updates"] += 1
        self.seconds["updating"] += seconds

    def take_averages(self, ranks: int) -> dict[str, float]:
        """Return and reset the metrics since the last call."""
        steps, updates = self.counts.pop("steps", 0), self.counts.pop("updates", 0)
        seconds, self.seconds = self.seconds, dict.fromkeys(self.seconds, 0.0)
        values = self.episode_means.take() | self.update_means.take()
        values |= self.aggregators.take(values)
        if rates := [100 * total / count for total, count in self.achieved.state_dict().values()]:
            values["Game/score"] = math.expm1(sum(map(math.log1p, rates)) / len(rates))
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
        """Flush the logs, and return what is needed to continue them."""
        return {
            "curves": self.curves.state_dict(),
            "episodes_bytes": self.episodes.save(),
            "episodes_crc32": self.episodes.crc32,
            "info_keys": self.episodes.info_keys,
            "episode_means": self.episode_means.state_dict(),
            "update_means": self.update_means.state_dict(),
            "achieved": self.achieved.state_dict(),
            "aggregators": self.aggregators.state_dict(),
            "counts": dict(self.counts),
            "seconds": self.seconds,
            "elapsed": time.monotonic() - self.started,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.episode_means.load_state_dict(state["episode_means"])
        self.update_means.load_state_dict(state["update_means"])
        self.achieved.load_state_dict(state.get("achieved", {}))
        self.aggregators.load_state_dict(state.get("aggregators", {}))
        self.counts, self.seconds = Counter(state["counts"]), self.seconds | state["seconds"]
        self.started = time.monotonic() - state["elapsed"]
