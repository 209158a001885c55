"""The training loop."""

import time
from dataclasses import dataclass

from sheeprl.algos import Agent
from sheeprl.config.schema import Config
from sheeprl.envs.pool import FinishedEpisode
from sheeprl.errors import Interrupted
from sheeprl.replay.sampler import Sampler
from sheeprl.reporting.display import Display
from sheeprl.training.collector import Collector
from sheeprl.training.health import Health
from sheeprl.training.reporter import Reporter
from sheeprl.training.saver import Saver
from sheeprl.training.schedule import Schedule
from sheeprl.training.signals import StopSignals
from sheeprl.training.team import Team

_UPDATES_BETWEEN_HEALTH_CHECKS = 50  # within a burst; each check waits for the device


@dataclass
class Loop:
    """Every rank runs it in step. A checkpoint can be written after any tick or update."""

    config: Config
    agent: Agent
    collector: Collector
    sampler: Sampler
    schedule: Schedule
    health: Health
    saver: Saver
    reporter: Reporter | None  # on the first rank
    team: Team
    signals: StopSignals
    display: Display

    def __post_init__(self) -> None:
        self.stop: BaseException | None = None  # why all ranks stop early
        self.save_overdue = False
        self.has_updated = False

    def run(self) -> None:
        """A resumed run enters at the top, and so first does what its checkpoint still owed."""
        while True:
            while self.schedule.owed and not self.stop:
                self.update()
                if self.save_overdue:
                    self.save()
            if not self.stop:
                self.report()
            if self.stop or self.schedule.finished:
                break
            if self.save_overdue or self.schedule.due("save", self.config.checkpoint.every):
                self.save()
            self.collect()
        if self.stop or self.config.checkpoint.save_last:
            reports_pending = self.stop and not self.schedule.reached_return
            self.save(finished=None if reports_pending else self.schedule.finished)

    def collect(self) -> None:
        """One tick, or the rest of an episode where updates must wait for its end."""
        schedule = self.schedule
        while True:
            self.show("prefill" if schedule.prefilling or not self.sampler.ready else "training")
            started = time.perf_counter()
            own = self.collector.tick(schedule.policy_step + schedule.steps_per_tick, schedule.acts_randomly)
            schedule.tick(self.sampler.ready)
            finished = self.agree(own)
            if self.reporter:
                self.reporter.add_tick(finished, time.perf_counter() - started)
            at_end = schedule.policy_step >= self.config.algo.total_steps
            if own or at_end or self.stop or not self.config.algo.train_between_episodes:
                return

    def update(self) -> None:
        self.show("training")
        started = time.perf_counter()
        metrics = self.agent.update(self.sampler.sample())
        self.schedule.count_update()
        self.health.add(metrics["Grads/skipped"])
        if self.schedule.owed % _UPDATES_BETWEEN_HEALTH_CHECKS == 0:
            self.health.check()
        if self.reporter:
            self.reporter.add_update(metrics, time.perf_counter() - started)
        if not self.has_updated:
            self.has_updated = True
            self.display.status.restart_clock()
        self.agree([])

    def report(self) -> None:
        self.display.status.advance(self.schedule.policy_step, self.schedule.updates)
        if self.reporter:
            self.reporter.report(self.sampler, self.saver.keep_if_best)
        if self.config.eval.every:
            self.schedule.reached_return = self.team.share(self.schedule.reached_return)[0]
            self.agree([])

    def save(self, finished: str | None = None) -> None:
        with self.display.during("saving"):
            self.health.check()
            if not self.schedule.owed:
                self.schedule.mark_done("save")
            self.saver.save(finished, prune=not self.health.in_a_row)
            self.save_overdue = False

    def agree(self, finished: list[FinishedEpisode]) -> list[list[FinishedEpisode]]:
        """Settle with the other ranks whether to stop or save, and exchange finished episodes."""
        reason = self.collector.envs.fatal or (self.signals.received and Interrupted(self.signals.received))
        reasons, overdue, episodes = zip(*self.team.share((reason, self.saver.overdue, finished)), strict=True)
        self.stop, self.save_overdue = next(filter(None, reasons), None), any(overdue)
        return list(episodes)

    def show(self, phase: str) -> None:
        compiling = phase == "training" and self.config.algo.compile.enabled and not self.has_updated
        self.display.status.phase = "compiling" if compiling else phase
        self.display.status.advance(self.schedule.policy_step, self.schedule.updates)
