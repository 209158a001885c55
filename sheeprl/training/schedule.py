"""The run's clock: steps taken, updates owed under the replay ratio, and which periodic tasks are due."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

from sheeprl.config.schema import Config

_SAVED = ("policy_step", "updates", "owed", "refill_until", "random_prefill", "pretrained", "done_at")


class Ratio:
    """Carries the exact remainder, so the count never drifts. It is told only of steps taken while learning is on."""

    def __init__(self, updates_per_step: float) -> None:
        self.ratio = Fraction(updates_per_step).limit_denominator(10**9)  # 0.1 means a tenth, not the nearest float
        self.remainder = Fraction(0)

    def preview(self, steps: int) -> int:
        return math.floor(self.remainder + self.ratio * steps)

    def grant(self, steps: int) -> int:
        updates, self.remainder = divmod(self.remainder + self.ratio * steps, 1)
        return updates

    def state_dict(self) -> dict[str, str]:
        return {"remainder": str(self.remainder)}

    def load_state_dict(self, state: dict[str, str]) -> None:
        self.remainder = Fraction(state["remainder"])


@dataclass(frozen=True)
class Pace:
    """How ticks earn updates. With the defaults a tick is one update, so that the clock counts updates alone."""

    total_steps: int
    envs: int = 1  # on each rank
    ranks: int = 1
    replay_ratio: float = 1
    learning_starts: int = 0
    pretrain_updates: int = 0
    window: int = 1  # ticks that it takes to have something to learn from
    random_prefill: bool = False
    dry_run: bool = False  # the run ends after one update

    @classmethod
    def of(cls, config: Config, ranks: int) -> Self:
        algo = config.algo
        if config.data.offline:
            return cls(algo.total_steps, dry_run=config.dry_run)
        return cls(
            algo.total_steps,
            config.env.num_envs,
            ranks,
            algo.replay_ratio,
            algo.learning_starts,
            algo.per_rank_pretrain_steps,
            algo.window,
            algo.random_prefill and not config.checkpoint.loads_an_actor,
            config.dry_run,
        )


class Schedule:
    """It is the same on every rank. Steps are counted over all ranks, and updates per rank."""

    def __init__(self, pace: Pace) -> None:
        self.pace, self.steps_per_tick = pace, pace.envs * pace.ranks
        self.ratio = Ratio(pace.replay_ratio)
        self.policy_step = self.updates = self.owed = self.refill_until = 0
        self.random_prefill = pace.random_prefill
        self.pretrained = False
        self.done_at: dict[str, int] = {}
        self.has_updated = False  # since this launch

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
        if self.pace.dry_run and self.has_updated:
            return "dry_run"
        return "algo.total_steps" if self.policy_step >= self.pace.total_steps and not self.owed else None

    def tick(self, has_window: bool) -> None:
        learning = has_window and not self.prefilling
        self.policy_step += self.steps_per_tick
        if learning and self.pace.dry_run:
            self.owed = 1
        elif learning:
            self.owed += self.ratio.grant(self.pace.envs) + self._pretraining
            self.pretrained = True

    def count_update(self) -> None:
        self.owed = 0 if self.pace.dry_run else self.owed - 1
        self.updates += 1
        self.has_updated = True

    def due(self, task: str, every: int) -> bool:
        """Whether a multiple of `every` has passed since the task was last marked done."""
        return every > 0 and self.policy_step // every > self.done_at.get(task, 0) // every

    def mark_done(self, task: str) -> None:
        self.done_at[task] = self.policy_step

    def refill(self) -> None:
        """The replay is gone, so learning waits as it did at the start."""
        self.refill_until = self.policy_step + self.pace.learning_starts

    def forgive_updates(self) -> None:
        """There is nothing to make them on."""
        self.owed = 0

    def planned_updates(self, has_window: bool) -> int:
        """How many the run will have made at its end."""
        pace = self.pace
        if pace.dry_run:
            return self.updates + 1
        ticks = math.ceil((pace.total_steps - self.policy_step) / self.steps_per_tick)
        idle = (self._learning_starts - self.policy_step) // self.steps_per_tick
        learning = ticks - max(idle, 0 if has_window else pace.window - 1)
        to_come = self.ratio.preview(learning * pace.envs) + self._pretraining if learning > 0 else 0
        return self.updates + self.owed + to_come

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SAVED} | {"ratio": self.ratio.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name] for name in _SAVED if name in state})
        self.ratio.load_state_dict(state["ratio"])

    @property
    def _learning_starts(self) -> int:
        return 0 if self.pace.dry_run else max(self.pace.learning_starts, self.refill_until)

    @property
    def _pretraining(self) -> int:
        return 0 if self.pretrained else self.pace.pretrain_updates
