"""One rank's run: build the trainer from its parts, restore them, train, and test."""

import logging
import os
import shlex
import subprocess
import sys
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from lightning.fabric import Fabric

from sheeprl.algos.dreamer_v3.agent import DreamerAgent
from sheeprl.config.unused_keys import unused_keys
from sheeprl.envs.codec import Codec
from sheeprl.errors import Interrupted
from sheeprl.nn.device import Device
from sheeprl.nn.ranks import Ranks
from sheeprl.policy import Player
from sheeprl.replay.buffer import ReplayBuffer
from sheeprl.replay.sampler import BatchSource, MixedSampler, Sampler
from sheeprl.reporting.display import Display
from sheeprl.reporting.loggers import check_logger
from sheeprl.reporting.metrics import Aggregators, RunLogs
from sheeprl.reporting.summary import advice, summary
from sheeprl.runs.checkpoint import Checkpoint, Found
from sheeprl.runs.folder import RunFolder, RunLocks
from sheeprl.training import machine, transfer
from sheeprl.training.checkpointer import Checkpointer, Stateful, open_folder, take_checkpoint
from sheeprl.training.collector import Collector
from sheeprl.training.graphs import compile_agent, use_graph
from sheeprl.training.inputs import Inputs, open_inputs
from sheeprl.training.reporter import Reporter
from sheeprl.training.schedule import Schedule
from sheeprl.training.setup.job import Job, Resume
from sheeprl.training.signals import StopSignals
from sheeprl.training.trainer import FunctionCallback, SkippedUpdates, StopRequested, Trainer

log = logging.getLogger(__name__)

_BYTES_PER_WEIGHT = 12  # with its gradient and at least one moment


@dataclass
class RankRunner:
    """Owns what one rank opens for a run, and closes it however the run ends."""

    job: Job
    display: Display
    locks: RunLocks
    callback: FunctionCallback
    folder: RunFolder | None = None

    def run(self, fabric: Fabric, device: Device, ranks: Ranks) -> Path:
        self.fabric, self.device, self.ranks = fabric, device, ranks
        self.display.quiet |= not ranks.is_first
        with StopSignals() as self.signals, ExitStack() as self.cleanup:
            trainer = self._prepare()
            try:
                trainer.fit()
                if trainer.stop and ranks.is_first:
                    self._say_how_to_resume(trainer)
                elif not trainer.stop and not trainer.error:
                    self._test(trainer)
            finally:
                trainer.call("on_train_end")
            if error := trainer.error or (None if isinstance(trainer.stop, StopRequested) else trainer.stop):
                raise error
            if self.signals.received:
                raise Interrupted(self.signals.received)
        return trainer.checkpointer.folder.path

    def _prepare(self) -> Trainer:
        """Whatever a mistake in the config can break is built before the run has a folder."""
        config, resume = self.job.config, self.job.resume
        check_logger(config.metric.logger)
        self.aggregators = Aggregators(config.metric.aggregator.metrics, self.device.torch_device)
        saved = take_checkpoint(resume) if resume else None
        inputs = open_inputs(self.job, self.ranks.own, saved, self.signals, self.cleanup)
        explored = None if resume else transfer.explored_run(config, inputs.envs.codec, self.ranks.count)
        agent = self._build_agent(inputs.envs.codec, saved, explored)
        self.folder = folder = self.ranks.share(
            open_folder(self.job, saved, self.locks) if self.ranks.is_first else None
        )[0]
        assert folder is not None
        trainer = self._build_trainer(folder, inputs, agent, saved)
        if resume and saved:
            with self.display.during("restoring"):
                self._restore(trainer, resume, saved)
        if explored and config.buffer.load_from_exploration:
            transfer.take_replay(explored, trainer.checkpointer.buffer, self.ranks.own)
        self.locks.release_all_but(folder)
        if self.ranks.is_first:
            self._summarize(trainer, inputs)
        return trainer

    def _build_agent(self, codec: Codec, saved: Checkpoint | None, explored: Found | None) -> DreamerAgent:
        config, algo = self.job.config, self.job.config.algo
        recorded = config.data.windows_of(algo.per_rank_batch_size)
        imagined = algo.per_rank_batch_size * algo.window * algo.horizon * (algo.actor.dense_units + algo.critic.bins)
        widest = max(algo.dense_units, algo.world_model.recurrent_model.recurrent_state_size // 8)
        machine.require_memory(
            4 * (imagined + widest**2), self.device.torch_device, "algo.per_rank_batch_size or algo.dense_units"
        )
        agent = DreamerAgent(algo, codec, self.device, self.ranks, config.seed, recorded)
        machine.require_memory(_BYTES_PER_WEIGHT * agent.parameter_count, self.device.torch_device, "the model's sizes")
        spare_core = machine.fit_threads(config, codec, agent.parameter_count)
        if saved:
            agent.load_state_dict(saved)
        elif explored:
            agent.fine_tune_from(explored.checkpoint)
        elif config.checkpoint.init_from:
            transfer.start_from(config.checkpoint.init_from, config.checkpoint.init_parts, agent.networks, codec)
        if algo.compile.enabled:
            self.cleanup.enter_context(compile_agent(agent, algo.compile))
        self.has_helper = use_graph(agent, algo, self.device, self.ranks, spare_core)
        return agent

    def _build_trainer(
        self, folder: RunFolder, inputs: Inputs, agent: DreamerAgent, saved: Checkpoint | None
    ) -> Trainer:
        config, ranks, device, envs = self.job.config, self.ranks, self.device.torch_device, inputs.envs
        algo, layout, capacity = config.algo, envs.codec.row_layout(), config.buffer.size // ranks.count
        buffer = ReplayBuffer(folder.replay(ranks.own), layout, capacity, config.env.num_envs, config.buffer.memmap)
        self.cleanup.enter_context(closing(buffer))
        stride = algo.per_rank_sequence_length if config.buffer.online else None
        recorded = config.data.windows_of(algo.per_rank_batch_size)
        shares = config.buffer.recent_share, config.buffer.reward_share
        own = Sampler(buffer, algo.per_rank_batch_size - recorded, algo.window, stride, config.seed, ranks.own, *shares)
        collector = Collector(envs, agent, buffer, config, ranks.own, device)
        schedule, skipped = Schedule(config, ranks.count), SkippedUpdates(device)
        parts: dict[str, Stateful] = {"sampler": own, "health": skipped}
        batches: BatchSource = own
        if inputs.recorded:
            beside = own if own.batch else None
            batches = parts["data"] = MixedSampler(
                inputs.recorded, recorded, algo.window, beside, config.seed, ranks.own
            )
        reporter = None
        if ranks.is_first:
            journal, in_place = (
                saved and saved["ranks"][0]["journal"],
                bool(self.job.resume and self.job.resume.in_place),
            )
            logs = RunLogs(config, self.fabric, self.aggregators, folder.path, journal, in_place)
            parts["journal"] = self.cleanup.enter_context(logs)
            player = Player(agent.networks, envs.codec, device)
            reporter = Reporter(self.job, folder, logs, self.display, schedule, player, envs, self.signals)
            parts["signs"] = reporter.diagnostics
            if config.env.capture_video:
                envs.record_videos(folder.path / "train_videos")
        checkpointer = Checkpointer(
            self.job, folder, ranks, envs, agent, schedule, buffer, parts | {"collector": collector}
        )
        learning = (agent, collector, batches, schedule, skipped, checkpointer)
        return Trainer(config, self.fabric, ranks, *learning, reporter, self.callback, self.signals, self.display)

    def _restore(self, trainer: Trainer, resume: Resume, saved: Checkpoint) -> None:
        trainer.checkpointer.restore(resume, saved)
        if not resume.with_replay and not self.job.config.data.offline:
            trainer.schedule.refill()
            if self.ranks.is_first:
                log.warning("There is no saved replay, so the loaded policy refills it before training goes on.")
        if not trainer.batches.ready:
            trainer.schedule.forgive_updates()
        if trainer.checkpointer.folder != resume.source:
            trainer.save()  # from its first moment the new folder can be resumed without the old

    def _summarize(self, trainer: Trainer, inputs: Inputs) -> None:
        config, codec, status = self.job.config, inputs.envs.codec, self.display.status
        buffer, folder = trainer.checkpointer.buffer, trainer.checkpointer.folder.path
        status.total_steps = config.algo.total_steps
        status.total_updates = updates = trainer.schedule.planned_updates(trainer.batches.ready)
        resources = machine.resources(
            config, buffer, self.ranks.count, self.device.torch_device, folder, self.has_helper
        )
        has = {"images": codec.images, "vectors": codec.vectors, "a GPU": self.device.is_cuda}
        has |= {"continuous actions": codec.actions.continuous, "discrete actions": codec.actions.counts}
        lines = {"Agent": list(trainer.agent.describe()), "Data": inputs.description}
        lines["No effect"] = unused_keys(config, self.job.source, self.job.typed, has)
        self.display.say(summary(config, codec, self.device, resources, lines, updates, folder))
        for line in advice(config, self.ranks.count, resources):
            log.warning("%s", line)
        if not updates:
            log.warning("The run ends before learning starts. Raise algo.total_steps, or lower algo.learning_starts.")

    def _test(self, trainer: Trainer) -> None:
        """Play the final episodes. The checkpoint is named however they end."""
        trainer.collector.envs.close()  # an env may allow only one instance at a time
        log.info("Reached %s at %s.", trainer.finished, _progress(trainer))
        try:
            if trainer.reporter and self.job.config.algo.run_test:
                trainer.reporter.test(trainer.checkpointer.newest)
        finally:
            if saved := trainer.checkpointer.newest:
                call = f"sheeprl.evaluate({str(saved)!r}, env=...)"
                command = _command("sheeprl-eval", f"checkpoint_path={saved}")
                command += "" if self.job.evaluation.env.exists else " env.id=..."
                log.info("Checkpoint: %s\nEvaluate with: %s", saved, call if self.job.config.factory else command)

    def _say_how_to_resume(self, trainer: Trainer) -> None:
        setting, saved = f"checkpoint.resume_from={trainer.checkpointer.folder.path}", trainer.checkpointer.newest
        resume = f"sheeprl.train({[setting]}, env=...)" if self.job.config.factory else _command("sheeprl", setting)
        log.warning("Stopped at %s.\nCheckpoint: %s\nResume with: %s", _progress(trainer), saved, resume)


def _progress(trainer: Trainer) -> str:
    skipped = f" ({trainer.skipped.total:,} skipped)" if trainer.skipped.total else ""
    return f"policy step {trainer.schedule.policy_step:,}, after {trainer.schedule.updates:,} updates{skipped}"


def _command(program: str, argument: str) -> str:
    """A line to paste into this shell, where the venv may not be active."""
    script = Path(sys.executable).with_name(program + ".exe" * (os.name == "nt"))
    on_path = str(script.parent) in os.get_exec_path()
    if script.exists() and not on_path:
        program = str(script.relative_to(Path.cwd()) if script.is_relative_to(Path.cwd()) else script)
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([program, argument])
