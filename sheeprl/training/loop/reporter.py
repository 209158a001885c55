"""What the first rank does besides training: it logs, evaluates and dreams. None of it touches training's state."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch

from sheeprl.config.schema import Config
from sheeprl.envs.batched import FinishedEpisode
from sheeprl.envs.pool.workers import EnvFailure
from sheeprl.evaluation.episodes import Results, play
from sheeprl.nn.device import Tensors
from sheeprl.policy import Player
from sheeprl.replay.sampler import BatchSource
from sheeprl.reporting.display import Display
from sheeprl.reporting.dreams import longest_episode, save_dream
from sheeprl.reporting.run_logs import RunLogs
from sheeprl.reporting.signs import Signs
from sheeprl.runs.folder import RunFolder, new_version
from sheeprl.seeds import derive_seed
from sheeprl.training.loop.schedule import Schedule
from sheeprl.training.loop.signals import StopSignals

log = logging.getLogger(__name__)


class Reporter:
    def __init__(
        self,
        config: Config,
        folder: RunFolder,
        logs: RunLogs,
        display: Display,
        schedule: Schedule,
        player: Player,
        signals: StopSignals,
    ) -> None:
        self.config, self.folder, self.logs, self.display = config, folder, logs, display
        self.schedule, self.player, self.signals = schedule, player, signals
        self.signs = Signs(config, player.codec, schedule.steps_per_tick)

    def add_tick(self, finished_by_rank: list[list[FinishedEpisode]], seconds: float) -> None:
        self.logs.add_tick(self.schedule.steps_per_tick, seconds)
        for rank, finished in enumerate(finished_by_rank):
            for env, total_reward, length in finished:
                self.logs.add_episode(
                    self.schedule.policy_step, rank * self.config.env.num_envs + env, total_reward, length
                )
                self.signs.add_episode(total_reward)
                self.display.status.returns.append(total_reward)

    def add_update(self, metrics: Tensors, seconds: float) -> None:
        self.logs.add_update(metrics, seconds)

    def evaluate(self) -> float | None:
        """The mean return, if an evaluation is due and comes to an end. An interrupted one stays due."""
        config, step = self.config, self.schedule.policy_step
        if not self.schedule.due("eval", config.eval.every):
            return None
        try:
            results = self._play([derive_seed(config.seed, "eval", step, n) for n in range(config.eval.episodes)])
        except EnvFailure as failure:
            log.warning("The evaluation at policy step %d is left out: its env failed (%s).", step, failure.summary)
            results = None
        if self.signals.received:
            return None
        self.schedule.mark_done("eval")
        if results:
            log.info("Evaluation at step %s: mean return %s", f"{step:,}", f"{results.mean:,.1f}")
        return results.mean if results else None

    def report(self, score: float | None, batches: BatchSource, last: bool) -> None:
        """Log and dream, as far as due. All of it waits for an evaluation that was interrupted."""
        config, schedule = self.config, self.schedule
        if schedule.due("eval", config.eval.every):
            return
        values = {} if score is None else {"Eval/return": score}
        if schedule.due("dream", config.metric.dream_every) and batches.ready:
            schedule.mark_done("dream")
            self._dream(batches)
        if schedule.due("log", config.metric.log_every) or last:
            schedule.mark_done("log")
            values |= self.logs.take_averages(schedule.pace.ranks)
            for sign in self.signs.seen(values, schedule.policy_step, schedule.updates):
                log.warning("%s", sign)
        if values:
            self.logs.curves.log(values, schedule.policy_step)

    def test(self) -> None:
        """The final score, on other episodes than those which may have stopped the run."""
        config, folder = self.config, new_version(self.folder.path / "evaluation")
        if results := self._play(
            range(config.seed, config.seed + (1 if config.dry_run else config.eval.episodes)), folder
        ):
            results.save(folder)
            self.logs.curves.log({"Test/cumulative_reward": results.mean}, self.schedule.policy_step)
            log.info("%s", results)

    def _play(self, seeds: Sequence[int], folder: Path | None = None) -> Results | None:
        with self.display.during("evaluating"):
            return play(self.player, self.config, seeds, self.config.eval.greedy, folder, self.signals.patience)

    def _dream(self, batches: BatchSource) -> None:
        step, player = self.schedule.policy_step, self.player
        stem = self.folder.path / "dreams" / f"step_{step}"
        with torch.compiler.set_stance("force_eager"):  # one row at a time would compile the steps again
            files = save_dream(player.networks, player.codec, player.device, longest_episode(batches.peek()), stem)
        for tag, file in files.items():
            self.logs.curves.log_picture(tag, file, step)
