"""What the first rank does besides training: it logs, evaluates and dreams, without touching training's state."""

import logging
from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import torch

from sheeprl.envs.base import Envs, FinishedEpisode
from sheeprl.envs.info import label
from sheeprl.envs.workers import EnvFailure
from sheeprl.errors import UserError, did_you_mean
from sheeprl.evaluation.episodes import AgentPolicy, conditions, play
from sheeprl.evaluation.results import Results, save_results
from sheeprl.policy import Player
from sheeprl.replay.sampler import BatchSource
from sheeprl.reporting.display import Display
from sheeprl.reporting.dreams import longest_episode, save_dream
from sheeprl.reporting.metrics import RunLogs
from sheeprl.reporting.summary import Diagnostics, advice_on_slow_envs
from sheeprl.runs.folder import RunFolder, new_version
from sheeprl.seeds import derive_seed
from sheeprl.text import figure
from sheeprl.training.schedule import Schedule
from sheeprl.training.setup.job import Job
from sheeprl.training.signals import StopSignals

log = logging.getLogger(__name__)

_SECONDS_BEFORE_ADVICE = 5


class Reporter:
    """Runs the evaluations, and writes the logs and dreams, when the schedule says that they are due."""

    def __init__(
        self,
        job: Job,
        folder: RunFolder,
        logs: RunLogs,
        display: Display,
        schedule: Schedule,
        player: Player,
        envs: Envs,
        signals: StopSignals,
    ) -> None:
        self.config, self.folder, self.logs, self.display = job.config, folder, logs, display
        self.schedule, self.player, self.signals = schedule, player, signals
        self.evaluation, self.envs = job.evaluation, envs
        self.diagnostics = Diagnostics(job.config, player.codec, schedule.steps_per_tick)
        self.has_advised = job.config.algo.train_between_episodes  # a rig takes the time that it takes

    def add_tick(self, finished_by_rank: list[list[FinishedEpisode]], seconds: float) -> None:
        self.logs.add_tick(self.schedule.steps_per_tick, seconds)
        envs = self.config.env.num_envs
        episodes = [e._replace(env=rank * envs + e.env) for rank, own in enumerate(finished_by_rank) for e in own]
        for episode in self.logs.add_episodes(self.schedule.policy_step, episodes) if episodes else []:
            self.diagnostics.add_episode(episode.total_reward)
            self.display.status.add_episode(episode.total_reward, episode.info)

    def advise_on_time(self, seconds: dict[str, float]) -> None:
        """Say once which key would help, if the envs take most of the time."""
        if not self.has_advised and seconds.get("envs", 0) > max(_SECONDS_BEFORE_ADVICE, sum(seconds.values()) / 2):
            self.has_advised = True
            log.info("%s", advice_on_slow_envs(self.config, self.envs.in_own_processes))

    def evaluate(self) -> dict[str, float]:
        """The means of the return and the infos, if an evaluation is due and ends. An interrupted one stays due."""
        config, step = self.config, self.schedule.policy_step
        if not self.schedule.due("eval", config.eval.every):
            return {}
        seeds = [
            derive_seed(config.seed, "eval", step * (not config.eval.same_episodes), n)
            for n in range(config.eval.episodes)
        ]
        try:
            results = self._play(
                seeds
                if self.evaluation.env.seed_every_episode
                else [config.seed + config.env.num_envs * self.schedule.ranks, *seeds[1:]]
            )
        except EnvFailure as failure:
            log.warning("The evaluation at policy step %d is left out: its env failed (%s).", step, failure.summary)
            results = None
        if self.signals.received:
            return {}
        if results and config.eval.metric != "return" and label(config.eval.metric) not in results.by_key():
            raise UserError(
                f"The env's info gave no number for eval.metric={config.eval.metric}."
                f"{did_you_mean(config.eval.metric, [*results.info_keys, 'return'])} Resume with return or one of its "
                f"keys, which are: {', '.join(sorted(results.info_keys)) or 'none'}."
            )
        self.schedule.mark_done("eval")
        if not results:
            return {}
        log.info("Evaluation at step %s: mean return %s", f"{step:,}", figure(results.mean) + results.describe_infos())
        if config.data.offline:
            self.display.status.returns = deque([results.mean])
        return {"return": results.mean} | results.info_means()

    def report(self, evaluated: dict[str, float], batches: BatchSource, last: bool) -> dict[str, float]:
        """Log and dream, as far as due, and return what was logged. All waits for an interrupted evaluation."""
        config, schedule = self.config, self.schedule
        if schedule.due("eval", config.eval.every):
            return {}
        values = dict(evaluated)
        if schedule.due("dream", config.metric.dream_every) and batches.ready:
            schedule.mark_done("dream")
            self._dream(batches)
        if schedule.due("log", config.metric.log_every) or last:
            schedule.mark_done("log")
            values |= self.logs.take_averages(schedule.ranks)
            for warning in self.diagnostics.warnings(values, schedule.policy_step, schedule.updates):
                log.warning("%s", warning)
        if values:
            self.logs.curves.log(values, schedule.policy_step)
        return values

    def test(self, checkpoint: Path | None) -> None:
        """Play the final test, on other episodes than those which may have stopped the run."""
        if not self.evaluation.env.exists:
            return
        config, folder = self.config, new_version(self.folder.path / "evaluation")
        if results := self._play(
            range(config.seed, config.seed + (1 if config.dry_run else config.eval.episodes)), folder
        ):
            measured = conditions(self.evaluation, checkpoint, self.schedule.policy_step, config.eval.greedy)
            save_results(results.to_dict() | measured, folder)
            means = {"cumulative_reward": results.mean} | results.info_means()
            self.logs.curves.log({f"Test/{key}": mean for key, mean in means.items()}, self.schedule.policy_step)
            log.info("%s", results)

    def _play(self, seeds: Sequence[int], folder: Path | None = None) -> Results | None:
        if not self.evaluation.env.exists:
            return None
        self.player.codec = self.envs.codec
        with self.display.during("evaluating"):
            return play(
                AgentPolicy(self.player, self.config.eval.greedy), self.evaluation, seeds, folder, self.signals.deadline
            )

    def _dream(self, batches: BatchSource) -> None:
        step, player = self.schedule.policy_step, self.player
        stem = self.folder.path / "dreams" / f"step_{step}"
        # One row at a time would compile the steps again.
        with torch.compiler.set_stance("force_eager") if self.config.algo.compile.enabled else nullcontext():
            files = save_dream(player.networks, player.codec, player.device, longest_episode(batches.peek()), stem)
        for tag, file in files.items():
            self.logs.curves.log_picture(tag, file, step)
