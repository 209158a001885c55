"""The run's clock: steps taken, updates owed under the replay ratio, and which periodic tasks are due."""

import math
from fractions import Fraction
from typing import Any

from sheeprl.config.schema import Config

_SAVED = ("policy_step", "updates", "owed", "refill_until", "random_prefill", "pretrained", "done_at")


class Ratio:
    """Converts policy steps into updates. It keeps the exact remainder, so the count never drifts."""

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


class Schedule:
    """Counts steps and updates, identically on every rank. Steps are summed over the ranks, and updates are not."""

    def __init__(self, config: Config, ranks: int) -> None:
        algo, online = config.algo, not config.data.offline  # offline, each tick is one update
        self.total_steps, self.dry_run, self.ranks = algo.total_steps, config.dry_run, ranks
        self.envs, self.window = (config.env.num_envs, algo.window) if online else (1, 1)
        self.steps_per_tick, self.ratio = (self.envs * ranks, Ratio(algo.replay_ratio)) if online else (1, Ratio(1))
        self.learning_starts, self.pretrain_updates = (
            online * algo.learning_starts,
            online * algo.per_rank_pretrain_steps,
        )
        self.random_prefill = online and algo.random_prefill and not config.checkpoint.loads_an_actor
        self.policy_step = self.updates = self.owed = self.refill_until = 0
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
        if self.dry_run and self.has_updated:
            return "dry_run"
        return "algo.total_steps" if self.policy_step >= self.total_steps and not self.owed else None

    def tick(self, has_window: bool) -> None:
        learning = has_window and not self.prefilling
        self.policy_step += self.steps_per_tick
        if learning and self.dry_run:
            self.owed = 1
        elif learning:
            self.owed += self.ratio.grant(self.envs) + self._pretraining
            self.pretrained = True

    def count_update(self) -> None:
        self.owed = 0 if self.dry_run else self.owed - 1
        self.updates += 1
        self.has_updated = True

    def due(self, task: str, every: int) -> bool:
        """Whether a multiple of `every` has passed since the task was last marked done."""
        return every > 0 and self.policy_step // every > self.done_at.get(task, 0) // every

    def mark_done(self, task: str) -> None:
        self.done_at[task] = self.policy_step

    def refill(self) -> None:
        """Delay learning by `learning_starts` steps, to refill a replay buffer that was lost."""
        self.refill_until = self.policy_step + self.learning_starts

    def forgive_updates(self) -> None:
        """Drop the updates that are owed, for when there is no data to make them on."""
        self.owed = 0

    def planned_updates(self, has_window: bool) -> int:
        """The number of updates that the run will have made at its end."""
        if self.dry_run:
            return self.updates + 1
        ticks = math.ceil((self.total_steps - self.policy_step) / self.steps_per_tick)
        idle = (self._learning_starts - self.policy_step) // self.steps_per_tick
        learning = ticks - max(idle, 0 if has_window else self.window - 1)
        to_come = self.ratio.preview(learning * self.envs) + self._pretraining if learning > 0 else 0
        return self.updates + self.owed + to_come

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SAVED} | {"ratio": self.ratio.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name] for name in _SAVED if name in state})
        self.ratio.load_state_dict(state["ratio"])

    @property
    def _learning_starts(self) -> int:
        return 0 if self.dry_run else max(self.learning_starts, self.refill_until)

    @property
    def _pretraining(self) -> int:
        return 0 if self.pretrained else self.pretrain_updates
