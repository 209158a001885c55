"""The training loop."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sheeprl.algos import Agent
from sheeprl.config.schema import Config
from sheeprl.envs.batched import FinishedEpisode
from sheeprl.envs.info import label
from sheeprl.errors import Interrupted
from sheeprl.nn.ranks import Ranks
from sheeprl.replay.sampler import BatchSource
from sheeprl.reporting.display import Display
from sheeprl.training.loop.callback import AskedToStop, Callback
from sheeprl.training.loop.collector import Collector
from sheeprl.training.loop.reporter import Reporter
from sheeprl.training.loop.schedule import Schedule
from sheeprl.training.loop.signals import StopSignals
from sheeprl.training.loop.skipped import SkippedUpdates
from sheeprl.training.saving.saver import Saver

_UPDATES_BETWEEN_CHECKS = 50  # within a burst; also how far the host gets ahead of the device


@dataclass
class Loop:
    """Every rank runs it in step. A checkpoint can be written after any tick or update."""

    config: Config
    agent: Agent
    collector: Collector
    batches: BatchSource
    schedule: Schedule
    skipped: SkippedUpdates
    saver: Saver
    reporter: Reporter | None  # on the first rank
    callback: Callback
    ranks: Ranks
    signals: StopSignals
    display: Display

    def __post_init__(self) -> None:
        self.stop: BaseException | None = None  # why all ranks stop early
        self.save_overdue = False
        self.reached_return = False

    @property
    def finished(self) -> str | None:
        """The config key that ended the run."""
        return "eval.stop_at_return" if self.reached_return else self.schedule.finished

    def run(self) -> None:
        """A resumed run enters at the top, and so first does what its checkpoint still owed."""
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
        if self.stop or self.config.checkpoint.save_last or any(self.ranks.share(bool(self.callback.error))):
            reports_pending = self.stop and not self.reached_return
            self.save(finished=None if reports_pending else self.finished)

    def collect(self) -> None:
        """One tick, or the rest of an episode where updates must wait for its end."""
        schedule = self.schedule
        while True:
            self.show("prefill" if schedule.prefilling or not self.batches.ready else "training")
            started = time.perf_counter()
            own = self.collector.tick(schedule.policy_step + schedule.steps_per_tick, schedule.acts_randomly)
            schedule.tick(self.batches.ready)
            finished = self.agree(own)
            if self.reporter:
                with self.saving_before_an_error():
                    self.reporter.add_tick(finished, time.perf_counter() - started)
            at_end = schedule.policy_step >= self.config.algo.total_steps
            if own or at_end or self.stop or not self.config.algo.train_between_episodes:
                return

    def update(self) -> None:
        self.show("training")
        started = time.perf_counter()
        self.collector.choose_ahead()
        metrics = self.agent.update(self.batches.sample())
        if not self.schedule.has_updated:
            self.display.status.restart_clock()
            if scales := self.agent.derived_from_data():
                self.display.say("\n  ".join(["The scales so far, which the agent follows as they move:", *scales]))
        self.schedule.count_update()
        self.skipped.add(metrics["Grads/skipped"])
        if self.schedule.owed % _UPDATES_BETWEEN_CHECKS == 0:
            self.skipped.check_earlier()
        if self.reporter:
            self.reporter.add_update(metrics, time.perf_counter() - started)
        self.agree([])

    def report(self) -> None:
        self.display.status.advance(self.schedule.policy_step, self.schedule.updates)
        if self.reporter:
            with self.saving_before_an_error():
                means, metric = self.reporter.evaluate(), self.config.eval.metric
                if (score := means.get(metric if metric == "return" else label(metric))) is not None:
                    self.saver.keep_if_best(score)
                    self.reached_return = (goal := self.config.eval.stop_at_return) is not None and score >= goal
                self.callback(self.schedule.policy_step, self.reporter.report(means, self.batches, bool(self.finished)))
        if self.config.eval.every:
            self.reached_return = self.ranks.share(self.reached_return)[0]
            self.agree([])
        elif self.callback.stop and self.ranks.count == 1:  # other ranks hear of it after the next tick
            self.agree([])

    @contextmanager
    def saving_before_an_error(self) -> Iterator[None]:
        """For a block that leaves training's state alone. Its error stops the run, and is raised after the save."""
        try:
            yield
        except BaseException as error:
            if self.signals.must_leave:
                raise
            self.callback.stop, self.callback.error = AskedToStop(), self.callback.error or error

    def save(self, finished: str | None = None, by_the_clock: bool = False) -> None:
        with self.display.during("saving"):
            self.skipped.check()
            if not self.schedule.owed and not by_the_clock:
                self.schedule.mark_done("save")
            self.saver.save(finished, by_the_clock, prune=not self.skipped.in_a_row)
            self.save_overdue = False

    def agree(self, finished: list[FinishedEpisode]) -> list[list[FinishedEpisode]]:
        """Settle with the other ranks whether to stop or save, and exchange finished episodes."""
        reason = Interrupted(self.signals.received) if self.signals.received else self.collector.envs.fatal
        reason = reason or (None if self.finished else self.callback.stop)
        reasons, overdue, episodes = zip(*self.ranks.share((reason, self.saver.overdue, finished)), strict=True)
        self.stop, self.save_overdue = next(filter(None, reasons), None), any(overdue)
        return list(episodes)

    def show(self, phase: str) -> None:
        compiling = phase == "training" and self.config.algo.compile.enabled and not self.schedule.has_updated
        self.display.status.phase = "compiling" if compiling else phase
        self.display.status.advance(self.schedule.policy_step, self.schedule.updates)
