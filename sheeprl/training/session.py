"""One rank's run: build its parts, restore them, run the loop, and say how it ended."""

import logging
from contextlib import ExitStack, closing
from pathlib import Path

from sheeprl.algos import Agent, build_agent
from sheeprl.envs.codec import Codec
from sheeprl.envs.pool import EnvPool
from sheeprl.errors import Interrupted, UserError
from sheeprl.nn.platform import Platform
from sheeprl.policy import Player
from sheeprl.replay.sampler import Sampler
from sheeprl.replay.store import Store
from sheeprl.reporting.advice import advice
from sheeprl.reporting.display import Display
from sheeprl.reporting.journal import Journal
from sheeprl.reporting.loggers import check_logger
from sheeprl.reporting.summary import command, summary
from sheeprl.runs import checkpoint
from sheeprl.runs.checkpoint import Checkpoint
from sheeprl.runs.folder import RunFolder, named_run, new_version
from sheeprl.runs.lookup import find
from sheeprl.training import machine
from sheeprl.training.collector import Collector
from sheeprl.training.health import Health
from sheeprl.training.job import Job, Resume
from sheeprl.training.loop import Loop
from sheeprl.training.reporter import Reporter
from sheeprl.training.saver import Saved, Saver
from sheeprl.training.schedule import Schedule
from sheeprl.training.signals import StopSignals
from sheeprl.training.team import Team

log = logging.getLogger(__name__)


def run_session(job: Job, platform: Platform, team: Team, display: Display) -> Path:
    config = job.config
    with ExitStack() as stack:
        signals = stack.enter_context(StopSignals())
        # Whatever a mistake in the config can break is built before the run has a folder.
        check_logger(config.metric.logger)
        envs = EnvPool(config, team.rank)
        stack.push(lambda kind, *_: envs.close(grace_seconds=0 if kind is KeyboardInterrupt else 5))
        saved = checkpoint.read(job.resume.checkpoint) if job.resume else None
        agent = _build_agent(job, envs.codec, platform, saved)

        folder = RunFolder(team.share(_open_folder(job, stack) if team.leads else Path())[0])
        loop = _assemble(job, folder, envs, agent, platform, team, display, signals, saved, stack)
        if job.resume and saved:
            with display.during("restoring"):
                _restore(loop, job.resume, saved)
        del saved
        _announce(loop, platform)
        loop.run()
        _conclude(loop)
    return folder.path


def _build_agent(job: Job, codec: Codec, platform: Platform, saved: Checkpoint | None) -> Agent:
    config = job.config
    agent = build_agent(config.algo, codec, platform, config.seed)
    if saved:
        codec.require_same(Codec.from_dict(saved["codec"]))
        agent.load_state_dict(saved)
    elif config.checkpoint.init_from:
        _load_weights(agent, config.checkpoint.init_from)
    if config.algo.compile.enabled:
        from sheeprl.training.compiling import compile_agent  # the compiler takes seconds to import

        compile_agent(agent, config.algo.compile, platform)
    return agent


def _load_weights(agent: Agent, path: str) -> None:
    found = find(path)
    ours, theirs = (
        {name: tuple(x.shape) for name, x in weights.items()}
        for weights in (agent.networks.state_dict(), found.checkpoint["agent"])
    )
    if name := next((name for name in ours | theirs if ours.get(name) != theirs.get(name)), None):
        raise UserError(
            f"checkpoint.init_from={path} does not fit this agent: {name} is {theirs.get(name)} there and "
            f"{ours.get(name)} here. Use the same algo, sizes and spaces as that run."
        )
    agent.networks.load_state_dict(found.checkpoint["agent"])
    log.info("Starting from the weights of %s", found.path)


def _open_folder(job: Job, stack: ExitStack) -> Path:
    source = RunFolder.around(job.resume.checkpoint) if job.resume else None
    in_place = job.resume is not None and job.resume.in_place
    folder = source if source and in_place else RunFolder(new_version(named_run(job.config)))
    stack.enter_context(folder.locked())
    if job.resume and in_place:
        folder.clear_debris(job.resume.damaged)
    elif source:
        folder.copy_logs_from(source)
    folder.write_config(job.config)
    return folder.path


def _assemble(
    job: Job,
    folder: RunFolder,
    envs: EnvPool,
    agent: Agent,
    platform: Platform,
    team: Team,
    display: Display,
    signals: StopSignals,
    saved: Checkpoint | None,
    stack: ExitStack,
) -> Loop:
    config, algo, buffer = job.config, job.config.algo, job.config.buffer
    store = Store(
        folder.replay(team.rank), envs.codec.row_layout(), buffer.size // team.size, config.env.num_envs, buffer.memmap
    )
    stack.enter_context(closing(store))
    stride = algo.per_rank_sequence_length if buffer.online else None
    sampler = Sampler(store, algo.per_rank_batch_size, algo.window, stride, config.seed, team.rank)
    collector = Collector(envs, agent, store, platform.device)
    schedule, health = Schedule(config, team.size), Health(platform.device)
    parts: dict[str, Saved] = {"collector": collector, "sampler": sampler, "health": health}
    reporter = None
    if team.leads:
        parts["journal"] = journal = stack.enter_context(
            closing(Journal(config, folder.path, saved and saved["ranks"][0]["journal"]))
        )
        player = Player(agent.networks, envs.codec, platform.device)
        reporter = Reporter(config, folder, journal, display, schedule, player, lambda: signals.received)
        envs.video_folder = folder.path / "train_videos" if config.env.capture_video else None
    saver = Saver(job, folder, team, envs.codec, agent, store, schedule, parts)
    return Loop(config, agent, collector, sampler, schedule, health, saver, reporter, team, signals, display)


def _restore(loop: Loop, resume: Resume, saved: Checkpoint) -> None:
    own, source = saved["ranks"][loop.team.rank], RunFolder.around(resume.checkpoint)
    loop.schedule.load_state_dict(saved["schedule"])
    loop.saver.pin_replay()
    if resume.with_replay and source:
        loop.saver.store.restore(own["replay"], source.replay(loop.team.rank))
    else:
        loop.schedule.refill()
        log.warning("There is no saved replay, so the loaded policy refills it before training goes on.")
    if not loop.sampler.ready:
        loop.schedule.owed = 0
    loop.sampler.load_state_dict(own["sampler"])
    loop.health.load_state_dict(own["health"])
    loop.collector.load_state_dict(own["collector"])
    loop.saver.store.delete_unneeded()
    if not resume.in_place:
        loop.save()  # from its first moment the new folder can be resumed without the old


def _announce(loop: Loop, platform: Platform) -> None:
    config, status, folder = loop.config, loop.display.status, loop.saver.folder.path
    status.total_steps, status.total_updates = (
        config.algo.total_steps,
        loop.schedule.planned_updates(loop.sampler.ready),
    )
    if loop.team.leads:
        resources = machine.resources(config, loop.saver.store, platform.ranks, platform.device, folder)
        loop.display.say(
            summary(
                config, loop.saver.codec, platform, resources, loop.agent.parameter_count, status.total_updates, folder
            )
        )
        for line in advice(config, platform.ranks, resources):
            log.warning("%s", line)
        if not status.total_updates:
            log.warning("The run ends before learning starts. Raise algo.total_steps, or lower algo.learning_starts.")


def _conclude(loop: Loop) -> None:
    schedule, saved = loop.schedule, loop.saver.newest
    progress = f"policy step {schedule.policy_step:,}, after {schedule.updates:,} updates"
    progress += f" ({loop.health.skipped:,} skipped)" if loop.health.skipped else ""
    if loop.stop:
        resume = command("sheeprl", f"checkpoint.resume_from={loop.saver.folder.path}")
        if loop.team.leads:
            log.warning("Stopped at %s.\nCheckpoint: %s\nResume with: %s", progress, saved, resume)
        raise loop.stop
    log.info("Reached %s at %s.", schedule.finished, progress)
    loop.collector.envs.close()  # an env may allow only one instance at a time
    try:
        if loop.reporter and loop.config.algo.run_test:
            loop.reporter.test()
    finally:
        if saved:
            log.info("Checkpoint: %s\nEvaluate with: %s", saved, command("sheeprl-eval", f"checkpoint_path={saved}"))
    if loop.signals.received:
        raise Interrupted(loop.signals.received)
