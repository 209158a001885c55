"""What the first rank does besides training: it logs, evaluates and dreams. None of it touches training's state."""

import logging
from collections.abc import Callable

import torch

from sheeprl.config.schema import Config
from sheeprl.envs.pool import FinishedEpisode
from sheeprl.envs.workers import EnvFailure
from sheeprl.evaluation.episodes import play
from sheeprl.nn.platform import Tensors
from sheeprl.policy import Player
from sheeprl.replay.sampler import Sampler
from sheeprl.reporting.display import Display
from sheeprl.reporting.dreams import longest_episode, save_dream
from sheeprl.reporting.journal import Journal
from sheeprl.runs.folder import RunFolder, new_version
from sheeprl.seeds import derive_seed
from sheeprl.training.schedule import Schedule

log = logging.getLogger(__name__)


class Reporter:
    def __init__(
        self,
        config: Config,
        folder: RunFolder,
        journal: Journal,
        display: Display,
        schedule: Schedule,
        player: Player,
        interrupted: Callable[[], object],
    ) -> None:
        self.config, self.folder, self.journal, self.display = config, folder, journal, display
        self.schedule, self.player, self.interrupted = schedule, player, interrupted

    def add_tick(self, finished_by_rank: list[list[FinishedEpisode]], seconds: float) -> None:
        self.journal.add_tick(self.schedule.steps_per_tick, seconds)
        for rank, finished in enumerate(finished_by_rank):
            for env, total_reward, length in finished:
                self.journal.add_episode(
                    self.schedule.policy_step, rank * self.config.env.num_envs + env, total_reward, length
                )
                self.display.status.returns.append(total_reward)

    def add_update(self, metrics: Tensors, seconds: float) -> None:
        self.journal.add_update(metrics, seconds)

    def report(self, sampler: Sampler, keep_if_best: Callable[[float], None]) -> None:
        """Do what is due. An interrupted evaluation leaves all of it due, for the resumed run."""
        config, schedule, values = self.config, self.schedule, {}
        if schedule.due("eval", config.eval.every):
            score = self._evaluate()
            if self.interrupted():
                return
            schedule.mark_done("eval")
            if score is not None:
                values["Eval/return"] = score
                keep_if_best(score)
                schedule.reached_return = config.eval.stop_at_return is not None and score >= config.eval.stop_at_return
        if schedule.due("dream", config.metric.dream_every) and sampler.ready:
            schedule.mark_done("dream")
            self._dream(sampler)
        if schedule.due("log", config.metric.log_every) or schedule.finished:
            schedule.mark_done("log")
            values |= self.journal.take_averages(schedule.steps_per_tick // config.env.num_envs)
        if values:
            self.journal.curves.log(values, schedule.policy_step)

    def test(self) -> None:
        """The final score, on other episodes than those which may have stopped the run."""
        config, folder = self.config, new_version(self.folder.path / "evaluation")
        seeds = range(config.seed, config.seed + (1 if config.dry_run else config.eval.episodes))
        with self.display.during("evaluating"):
            results = play(self.player, config, seeds, config.eval.greedy, folder, self.interrupted)
        if results:
            results.save(folder)
            self.journal.curves.log({"Test/cumulative_reward": results.mean}, self.schedule.policy_step)
            log.info("%s", results)

    def _evaluate(self) -> float | None:
        config, step = self.config, self.schedule.policy_step
        seeds = [derive_seed(config.seed, "eval", step, episode) for episode in range(config.eval.episodes)]
        try:
            with self.display.during("evaluating"):
                results = play(self.player, config, seeds, config.eval.greedy, interrupted=self.interrupted)
        except EnvFailure as failure:
            log.warning("The evaluation at policy step %d is left out: its env failed (%s).", step, failure.summary)
            return None
        if results:
            log.info("Evaluation at step %s: mean return %s", f"{step:,}", f"{results.mean:,.1f}")
        return results.mean if results else None

    def _dream(self, sampler: Sampler) -> None:
        step, player = self.schedule.policy_step, self.player
        stem = self.folder.path / "dreams" / f"step_{step}"
        with torch.compiler.set_stance("force_eager"):  # one row at a time would compile the steps again
            files = save_dream(player.networks, player.codec, player.device, longest_episode(sampler.peek()), stem)
        for tag, file in files.items():
            self.journal.curves.log_picture(tag, file, step)
