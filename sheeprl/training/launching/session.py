"""One rank's run: build its parts, restore them, and run the loop."""

import logging
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from sheeprl.algos import Agent, build_agent
from sheeprl.envs.codec import Codec
from sheeprl.errors import Interrupted
from sheeprl.nn.device import Device
from sheeprl.nn.ranks import Ranks
from sheeprl.policy import Player
from sheeprl.replay.recorded import WithRecorded
from sheeprl.replay.sampler import BatchSource, Sampler
from sheeprl.replay.store import Store
from sheeprl.reporting.display import Display
from sheeprl.reporting.loggers import check_logger
from sheeprl.reporting.run_logs import RunLogs
from sheeprl.runs.checkpoint import Checkpoint
from sheeprl.runs.folder import RunFolder
from sheeprl.runs.lock import RunLocks
from sheeprl.runs.lookup import Found
from sheeprl.training.launching import announce, failures, machine, settings
from sheeprl.training.launching.graphs import use_graph
from sheeprl.training.launching.inputs import Inputs, open_inputs
from sheeprl.training.loop.callback import AskedToStop, Callback
from sheeprl.training.loop.collector import Collector
from sheeprl.training.loop.loop import Loop
from sheeprl.training.loop.reporter import Reporter
from sheeprl.training.loop.schedule import Pace, Schedule
from sheeprl.training.loop.signals import StopSignals
from sheeprl.training.loop.skipped import SkippedUpdates
from sheeprl.training.planning.job import Job, Resume
from sheeprl.training.planning.memory import require_model_memory
from sheeprl.training.saving import fine_tuning, restoring, transfer
from sheeprl.training.saving.saver import Saver
from sheeprl.training.saving.state import RunState, Saved

log = logging.getLogger(__name__)


@dataclass
class Session:
    job: Job
    device: Device
    ranks: Ranks
    display: Display
    locks: RunLocks
    callback: Callback

    def run(self) -> Path:
        self.folder: RunFolder | None = None
        with failures.explained(lambda: self.folder), StopSignals() as self.signals, ExitStack() as self.cleanup:
            loop = self._prepare()
            loop.run()
            if loop.stop:
                announce.early_stop(loop)
            if self.callback.error:
                raise self.callback.error
            if isinstance(loop.stop, AskedToStop):
                return loop.saver.folder.path
            if loop.stop:
                raise loop.stop
            loop.collector.envs.close()  # an env may allow only one instance at a time
            with announce.finish(loop):
                if loop.reporter and self.job.config.algo.run_test:
                    loop.reporter.test()
            if self.signals.received:
                raise Interrupted(self.signals.received)
        return loop.saver.folder.path

    def _prepare(self) -> Loop:
        """Whatever a mistake in the config can break is built before the run has a folder."""
        config, resume = self.job.config, self.job.resume
        check_logger(config.metric.logger)
        saved = restoring.take_checkpoint(resume) if resume else None
        inputs = open_inputs(self.job, self.ranks.own, saved, self.signals, self.cleanup)
        explored = None if resume else fine_tuning.explored_run(config, inputs.envs.codec, self.ranks.count)
        agent = self._build_agent(inputs.envs.codec, saved, explored)
        opened = restoring.open_folder(self.job, saved, self.locks) if self.ranks.is_first else None
        self.folder = folder = self.ranks.share(opened)[0]
        assert folder is not None
        loop = self._assemble(folder, inputs, agent, saved)
        if resume and saved:
            with self.display.during("restoring"):
                self._restore(loop, resume, saved)
        if explored and config.buffer.load_from_exploration:
            fine_tuning.take_replay(explored, loop.saver.state.store, self.ranks.own)
        self.locks.release_all_but(folder)
        announce.start(loop, self.device, inputs.description, self.helped)
        return loop

    def _build_agent(self, codec: Codec, saved: Checkpoint | None, explored: Found | None) -> Agent:
        config = self.job.config
        require_model_memory(self.job, codec, *machine.model_memory(self.device.torch_device))
        recorded = config.data.windows_of(config.algo.per_rank_batch_size)
        agent = build_agent(config.algo, codec, self.device, self.ranks, config.seed, recorded)
        spare_core = settings.fit_threads(config, codec, agent.parameter_count)
        if saved:
            agent.load_state_dict(saved)
        elif explored:
            agent.inherit(explored.checkpoint)
        elif config.checkpoint.init_from:
            transfer.start_from(config.checkpoint.init_from, config.checkpoint.init_parts, agent.networks, codec)
        if config.algo.compile.enabled:
            from sheeprl.training.launching.compiling import compile_agent  # the compiler takes seconds to import

            self.cleanup.enter_context(compile_agent(agent, config.algo.compile))
        self.helped = use_graph(agent, config.algo, self.device, self.ranks, spare_core)
        return agent

    def _assemble(self, folder: RunFolder, inputs: Inputs, agent: Agent, saved: Checkpoint | None) -> Loop:
        config, ranks, device, envs = self.job.config, self.ranks, self.device.torch_device, inputs.envs
        algo, buffer, layout = config.algo, config.buffer, envs.codec.row_layout()
        store = Store(folder.replay(ranks.own), layout, buffer.size // ranks.count, config.env.num_envs, buffer.memmap)
        self.cleanup.enter_context(closing(store))
        stride = algo.per_rank_sequence_length if buffer.online else None
        recorded = config.data.windows_of(algo.per_rank_batch_size)
        own = Sampler(store, algo.per_rank_batch_size - recorded, algo.window, stride, config.seed, ranks.own)
        collector = Collector(envs, agent, store, config, ranks.own, device)
        schedule, skipped = Schedule(Pace.of(config, ranks.count)), SkippedUpdates(device)
        parts: dict[str, Saved] = {"sampler": own, "health": skipped}
        batches: BatchSource = own
        if inputs.recorded:
            beside = own if own.batch else None
            batches = parts["data"] = WithRecorded(
                inputs.recorded, recorded, algo.window, beside, config.seed, ranks.own
            )
        reporter = None
        if ranks.is_first:
            in_place = bool(self.job.resume and self.job.resume.in_place)
            logs = RunLogs(config, folder.path, saved and saved["ranks"][0]["journal"], in_place)
            parts["journal"] = self.cleanup.enter_context(logs)
            player = Player(agent.networks, envs.codec, device)
            reporter = Reporter(self.job, folder, logs, self.display, schedule, player, envs, self.signals)
            parts["signs"] = reporter.signs
            if config.env.capture_video:
                envs.record_videos(folder.path / "train_videos")
        state = RunState(envs, agent, schedule, store, parts | {"collector": collector})
        saver = Saver(self.job, folder, ranks, state)
        return Loop(
            config,
            agent,
            collector,
            batches,
            schedule,
            skipped,
            saver,
            reporter,
            self.callback,
            ranks,
            self.signals,
            self.display,
        )

    def _restore(self, loop: Loop, resume: Resume, saved: Checkpoint) -> None:
        restoring.restore_rank(loop.saver.state, resume, saved, self.ranks.own)
        if not resume.with_replay and not self.job.config.data.offline:
            loop.schedule.refill()
            if self.ranks.is_first:
                log.warning("There is no saved replay, so the loaded policy refills it before training goes on.")
        if not loop.batches.ready:
            loop.schedule.forgive_updates()
        if loop.saver.folder != resume.source:
            loop.save()  # from its first moment the new folder can be resumed without the old
