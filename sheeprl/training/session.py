"""One rank's run: build its parts, restore them, and run the loop."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from sheeprl.algos import Agent, build_agent
from sheeprl.envs.codec import Codec
from sheeprl.envs.pool import EnvPool
from sheeprl.errors import Interrupted
from sheeprl.nn.platform import Platform
from sheeprl.policy import Player
from sheeprl.replay.sampler import Sampler
from sheeprl.replay.store import Store
from sheeprl.reporting.display import Display
from sheeprl.reporting.journal import Journal
from sheeprl.reporting.loggers import check_logger
from sheeprl.runs import checkpoint
from sheeprl.runs.checkpoint import Checkpoint
from sheeprl.runs.folder import RunFolder, named_run, new_version
from sheeprl.training import announce, restoring
from sheeprl.training.collector import Collector
from sheeprl.training.health import Health
from sheeprl.training.job import Job
from sheeprl.training.loop import Loop
from sheeprl.training.reporter import Reporter
from sheeprl.training.saver import Saved, Saver
from sheeprl.training.schedule import Schedule
from sheeprl.training.signals import StopSignals
from sheeprl.training.team import Team


@dataclass
class Session:
    job: Job
    platform: Platform
    team: Team
    display: Display

    def run(self) -> Path:
        with ExitStack() as self.cleanup:
            loop = self._prepare()
            announce.start(loop, self.platform)
            loop.run()
            if loop.stop:
                announce.early_stop(loop)
                raise loop.stop
            loop.collector.envs.close()  # an env may allow only one instance at a time
            with announce.finish(loop):
                if loop.reporter and self.job.config.algo.run_test:
                    loop.reporter.test()
            if loop.signals.received:
                raise Interrupted(loop.signals.received)
        return loop.saver.folder.path

    def _prepare(self) -> Loop:
        """Whatever a mistake in the config can break is built before the run has a folder."""
        config, resume = self.job.config, self.job.resume
        signals = self.cleanup.enter_context(StopSignals())
        check_logger(config.metric.logger)
        envs = EnvPool(config, self.team.rank)
        self.cleanup.push(lambda kind, *_: envs.close(grace_seconds=0 if kind is KeyboardInterrupt else 5))
        saved = checkpoint.read(resume.checkpoint) if resume else None
        agent = self._build_agent(envs.codec, saved)
        folder = self.team.share(self._open_folder() if self.team.leads else None)[0]
        assert folder is not None
        loop = self._assemble(folder, envs, agent, signals, saved)
        if resume and saved:
            with self.display.during("restoring"):
                restoring.restore_loop(loop, resume, saved)
        return loop

    def _build_agent(self, codec: Codec, saved: Checkpoint | None) -> Agent:
        config = self.job.config
        agent = build_agent(config.algo, codec, self.platform, config.seed)
        if saved:
            codec.require_same(Codec.from_dict(saved["codec"]))
            agent.load_state_dict(saved)
        elif config.checkpoint.init_from:
            restoring.load_weights(agent, config.checkpoint.init_from)
        if config.algo.compile.enabled:
            from sheeprl.training.compiling import compile_agent  # the compiler takes seconds to import

            compile_agent(agent, config.algo.compile, self.platform)
        return agent

    def _open_folder(self) -> RunFolder:
        resume = self.job.resume
        source = RunFolder.around(resume.checkpoint) if resume else None
        folder = source if source and resume and resume.in_place else RunFolder(new_version(named_run(self.job.config)))
        self.cleanup.enter_context(folder.locked())
        if resume and resume.in_place:
            folder.clear_debris(resume.damaged)
        elif source:
            folder.copy_logs_from(source)
        folder.write_config(self.job.config)
        return folder

    def _assemble(
        self, folder: RunFolder, envs: EnvPool, agent: Agent, signals: StopSignals, saved: Checkpoint | None
    ) -> Loop:
        config, team, device = self.job.config, self.team, self.platform.device
        algo, buffer, layout = config.algo, config.buffer, envs.codec.row_layout()
        store = Store(folder.replay(team.rank), layout, buffer.size // team.size, config.env.num_envs, buffer.memmap)
        self.cleanup.enter_context(closing(store))
        stride = algo.per_rank_sequence_length if buffer.online else None
        sampler = Sampler(store, algo.per_rank_batch_size, algo.window, stride, config.seed, team.rank)
        collector, schedule, health = Collector(envs, agent, store, device), Schedule(config, team.size), Health(device)
        parts: dict[str, Saved] = {"collector": collector, "sampler": sampler, "health": health}
        reporter = None
        if team.leads:
            parts["journal"] = journal = Journal(config, folder.path, saved and saved["ranks"][0]["journal"])
            self.cleanup.enter_context(closing(journal))
            player = Player(agent.networks, envs.codec, device)
            reporter = Reporter(config, folder, journal, self.display, schedule, player, lambda: signals.received)
            envs.video_folder = folder.path / "train_videos" if config.env.capture_video else None
        saver = Saver(self.job, folder, team, envs.codec, agent, store, schedule, parts)
        return Loop(config, agent, collector, sampler, schedule, health, saver, reporter, team, signals, self.display)
