"""The run's clock: steps taken, updates owed, and what is due."""

import math
from typing import Any

from sheeprl.config.schema import Config
from sheeprl.training.ratio import Ratio

_SAVED = ("policy_step", "updates", "owed", "refill_until", "random_prefill", "pretrained", "done_at")


class Schedule:
    """It is the same on every rank. Steps are counted over all ranks, and updates per rank."""

    def __init__(self, config: Config, ranks: int) -> None:
        self.config = config
        self.steps_per_tick = config.env.num_envs * ranks
        self.ratio = Ratio(config.algo.replay_ratio)
        self.policy_step = self.updates = self.owed = self.refill_until = 0
        self.random_prefill = config.algo.random_prefill and config.checkpoint.init_from is None
        self.pretrained = False
        self.done_at: dict[str, int] = {}
        self.reached_return = False

    @property
    def prefilling(self) -> bool:
        """Whether the next tick comes before learning starts."""
        return self.policy_step + self.steps_per_tick <= self._learning_starts

    @property
    def acts_randomly(self) -> bool:
        return self.prefilling and self.random_prefill and not self.updates

    @property
    def finished(self) -> str | None:
        """The config key that ended the run."""
        if self.reached_return:
            return "eval.stop_at_return"
        if self.config.dry_run and self.updates:
            return "dry_run"
        return "algo.total_steps" if self.policy_step >= self.config.algo.total_steps and not self.owed else None

    def tick(self, has_window: bool) -> None:
        learning = has_window and not self.prefilling
        self.policy_step += self.steps_per_tick
        if learning and self.config.dry_run:
            self.owed = 1
        elif learning:
            self.owed += self.ratio.grant(self.config.env.num_envs) + self._pretraining
            self.pretrained = True

    def count_update(self) -> None:
        self.owed -= 1
        self.updates += 1

    def due(self, task: str, every: int) -> bool:
        """Whether a multiple of `every` has passed since the task was last marked done."""
        return every > 0 and self.policy_step // every > self.done_at.get(task, 0) // every

    def mark_done(self, task: str) -> None:
        self.done_at[task] = self.policy_step

    def refill(self) -> None:
        """The replay is gone, and with it the updates that it had earned."""
        self.refill_until = self.policy_step + self.config.algo.learning_starts
        self.owed = 0

    def planned_updates(self, has_window: bool) -> int:
        """How many the run will have made at its end."""
        if self.config.dry_run:
            return 1
        ticks = math.ceil((self.config.algo.total_steps - self.policy_step) / self.steps_per_tick)
        idle = max(
            (self._learning_starts - self.policy_step) // self.steps_per_tick,
            0 if has_window else self.config.algo.window - 1,
        )
        to_come = (
            self.ratio.preview((ticks - idle) * self.config.env.num_envs) + self._pretraining if ticks > idle else 0
        )
        return self.updates + self.owed + to_come

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SAVED} | {"ratio": self.ratio.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in _SAVED:
            setattr(self, name, state[name])
        self.ratio.load_state_dict(state["ratio"])

    @property
    def _learning_starts(self) -> int:
        return 0 if self.config.dry_run else max(self.config.algo.learning_starts, self.refill_until)

    @property
    def _pretraining(self) -> int:
        return 0 if self.pretrained else self.config.algo.per_rank_pretrain_steps
