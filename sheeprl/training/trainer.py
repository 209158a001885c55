"""The training loop: collect, update, report, save. It also calls the hooks of Fabric's callbacks."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning.fabric import Fabric
from torch import Tensor

from sheeprl.algos.dreamer_v3.agent import DreamerAgent
from sheeprl.config.schema import Config
from sheeprl.config.targets import instantiate
from sheeprl.envs.base import FinishedEpisode
from sheeprl.envs.info import label
from sheeprl.errors import Interrupted, RunError, UserError
from sheeprl.nn.device import fetch
from sheeprl.nn.ranks import Ranks
from sheeprl.replay.sampler import BatchSource
from sheeprl.reporting.display import Display
from sheeprl.training.checkpointer import Checkpointer
from sheeprl.training.collector import Collector
from sheeprl.training.reporter import Reporter
from sheeprl.training.schedule import Schedule
from sheeprl.training.signals import StopSignals

log = logging.getLogger(__name__)

MAX_SKIPS_IN_A_ROW = 100  # far more than a float16 loss scale needs to settle
_UPDATES_BETWEEN_CHECKS = 50  # within a burst; also how far the host gets ahead of the device
OnLog = Callable[[int, dict[str, float]], object]
HOOKS = ("on_train_start", "on_log", "on_evaluation", "on_checkpoint", "on_train_end")


class StopRequested(Exception):
    """Tells all ranks to save and stop, for a callback or for an error on the first rank. It is never raised."""


@dataclass
class Trainer:
    """Every rank runs one in step with the others. A checkpoint can be written after any tick or update."""

    config: Config
    fabric: Fabric
    ranks: Ranks
    agent: DreamerAgent
    collector: Collector
    batches: BatchSource
    schedule: Schedule
    skipped: "SkippedUpdates"
    checkpointer: Checkpointer
    reporter: Reporter | None  # on the first rank
    callback: "FunctionCallback"
    signals: StopSignals
    display: Display

    def __post_init__(self) -> None:
        self.stop: BaseException | None = None  # why all ranks stop early
        self.error: BaseException | None = None  # to be raised once the run is saved
        self.save_overdue = self.reached_goal = False

    def fit(self) -> None:
        """Train to the end, or until told to stop. A resumed run first does what its checkpoint still owed."""
        self.call("on_train_start")
        while True:
            while self.schedule.owed and not self.stop:
                self.update()
                if self.save_overdue:
                    self.save(by_the_clock=True)
            if not self.stop:
                self.report()
            if self.stop or self.finished:
                break
            if (due := self.schedule.due("save", self.config.checkpoint.every)) or self.save_overdue:
                self.save(by_the_clock=not due)
            self.collect()
        if self.stop or self.config.checkpoint.save_last or any(self.ranks.share(bool(self.error))):
            reports_pending = self.stop and not self.reached_goal
            self.save(finished=None if reports_pending else self.finished)

    @property
    def finished(self) -> str | None:
        """The config key that ended the run, if one has."""
        return "eval.stop_at_return" if self.reached_goal else self.schedule.finished

    def collect(self) -> None:
        """Step the envs for one tick, or to an episode's end under `algo.train_between_episodes`."""
        schedule = self.schedule
        while True:
            self.show("prefill" if schedule.prefilling or not self.batches.ready else "training")
            started = time.perf_counter()
            own = self.collector.tick(schedule.policy_step + schedule.steps_per_tick, schedule.acts_randomly)
            schedule.tick(self.batches.ready)
            finished = self.synchronize(own)
            if self.reporter:
                with self.deferring_errors():
                    self.reporter.add_tick(finished, time.perf_counter() - started)
            at_end = schedule.policy_step >= self.config.algo.total_steps
            if own or at_end or self.stop or not self.config.algo.train_between_episodes:
                return

    def update(self) -> None:
        self.show("training")
        self.collector.choose_ahead(will_tick=self.schedule.policy_step < self.config.algo.total_steps)
        started = time.perf_counter()
        metrics = self.agent.train_on(self.batches.sample())
        seconds = time.perf_counter() - started
        self.collector.seconds["updates"] += seconds
        if not self.schedule.has_updated:
            self.collector.seconds = self.display.status.seconds = dict.fromkeys(self.collector.seconds, 0.0)
            self.display.status.restart_clock()
            if scales := list(self.agent.networks.describe_scales()):
                self.display.say("\n  ".join(["The scales so far, which the agent follows as they move:", *scales]))
        self.schedule.count_update()
        self.skipped.add(metrics["Grads/skipped"])
        if self.schedule.owed % _UPDATES_BETWEEN_CHECKS == 0:
            self.skipped.check_earlier()
        if self.reporter:
            self.reporter.logs.add_update(metrics, seconds)
        self.synchronize([])

    def report(self) -> None:
        """Evaluate and log, as far as either is due."""
        config = self.config.eval
        self.display.status.advance(self.schedule.policy_step, self.schedule.updates)
        if self.reporter:
            self.reporter.advise_on_time(self.display.status.seconds)
            with self.deferring_errors():
                means = self.reporter.evaluate()
                if (
                    score := means.get(config.metric if config.metric == "return" else label(config.metric))
                ) is not None:
                    self.checkpointer.keep_if_best(score)
                    self.reached_goal = config.stop_at_return is not None and config.is_as_good(
                        score, config.stop_at_return
                    )
                evaluated = {f"Eval/{key}": mean for key, mean in means.items()}
                logged = self.reporter.report(evaluated, self.batches, bool(self.finished))
                for hook, metrics in (("on_evaluation", evaluated), ("on_log", logged)):
                    if metrics:
                        self.call(hook, metrics=metrics)
        if config.every:
            self.reached_goal = self.ranks.share(self.reached_goal)[0]
        if config.every or (self.ranks.count == 1 and (self.error or self.callback.asked_to_stop)):
            # Otherwise the other ranks hear of a stop after the next tick.
            self.synchronize([])

    def save(self, finished: str | None = None, by_the_clock: bool = False) -> None:
        with self.display.during("saving"):
            self.skipped.check()
            if not self.schedule.owed and not by_the_clock:
                self.schedule.mark_done("save")
            self.checkpointer.save(finished, by_the_clock, prune=not self.skipped.in_a_row)
            self.save_overdue = False
        self.call("on_checkpoint", path=self.checkpointer.newest)

    def call(self, hook: str, **arguments: Any) -> None:
        """Call a hook of Fabric's callbacks, on the first rank."""
        if self.ranks.is_first:
            with self.deferring_errors():
                self.fabric.call(hook, step=self.schedule.policy_step, **arguments)

    def synchronize(self, finished: list[FinishedEpisode]) -> list[list[FinishedEpisode]]:
        """Agree with the other ranks on whether to stop or save, and exchange finished episodes."""
        reason = Interrupted(self.signals.received) if self.signals.received else self.collector.envs.fatal
        if not reason and not self.finished and (self.error or self.callback.asked_to_stop):
            reason = StopRequested()
        reasons, overdue, episodes = zip(*self.ranks.share((reason, self.checkpointer.overdue, finished)), strict=True)
        self.stop, self.save_overdue = next(filter(None, reasons), None), any(overdue)
        return list(episodes)

    @contextmanager
    def deferring_errors(self) -> Iterator[None]:
        """For a block that leaves training's state alone. Its error stops the run, and is kept until after the save."""
        try:
            yield
        except BaseException as error:
            if self.signals.must_leave:
                raise
            self.error = self.error or error

    def show(self, phase: str) -> None:
        compiling = phase == "training" and self.config.algo.compile.enabled and not self.schedule.has_updated
        self.display.status.phase = "compiling" if compiling else phase
        self.display.status.advance(self.schedule.policy_step, self.schedule.updates)


class SkippedUpdates:
    """Counts the updates whose gradient was not finite, on the device. Too many in a row stop the run."""

    def __init__(self, device: torch.device) -> None:
        self.counts = torch.zeros(2, device=device)  # in all, and in a row
        self.total = self.in_a_row = 0
        self.earlier = fetch(self.counts)

    def add(self, skipped: Tensor) -> None:
        self.counts += skipped
        self.counts[1] *= skipped

    def check(self) -> None:
        self.earlier = fetch(self.counts)
        self.check_earlier()

    def check_earlier(self) -> None:
        """The counts as they were at the last check, which need no wait for the updates since."""
        self.total, self.in_a_row = map(int, self.earlier())
        self.earlier = fetch(self.counts)
        if self.total:
            log.warning("An update was skipped, as its gradient was not finite. Grads/skipped logs how often.")
        if self.in_a_row >= MAX_SKIPS_IN_A_ROW:
            raise RunError(
                f"The gradient has not been finite for {self.in_a_row} updates in a row, so the run stops with its "
                "checkpoints as they are. Resume one with lower learning rates or fabric.precision=32, and check "
                "the size of the env's observations and rewards."
            )

    def state_dict(self) -> dict[str, Any]:
        return {"skipped": int(self.counts[0])}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.counts[0] = state["skipped"]


class FunctionCallback:
    """Calls a function at each log. The function stops the run by returning False."""

    def __init__(self, function: OnLog | None) -> None:
        self.function, self.asked_to_stop = function, False

    def on_log(self, step: int, metrics: dict[str, float]) -> None:
        answer = self.function(step, dict(metrics)) if self.function else None
        self.asked_to_stop |= answer is False or answer is np.False_


def build_callbacks(config: Config) -> list[Any]:
    callbacks = [instantiate(tree, f"fabric.callbacks.{n}") for n, tree in enumerate(config.fabric.callbacks)]
    for callback in callbacks:
        if not any(hasattr(callback, hook) for hook in HOOKS):
            raise UserError(f"{type(callback).__name__} in fabric.callbacks has none of the hooks {', '.join(HOOKS)}.")
    return callbacks
