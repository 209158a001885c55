"""Opening what a run learns from: its envs, and any recorded data."""

import logging
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from sheeprl.config.schema import Config
from sheeprl.data.encoding import Tally, encoded
from sheeprl.data.episode import Source
from sheeprl.data.sources import no_episodes, open_source, reward_function, spaces_of
from sheeprl.envs.base import Envs
from sheeprl.envs.codec import Codec
from sheeprl.envs.placement import codec_of_env
from sheeprl.envs.pool import EnvPool
from sheeprl.envs.vector import VectorEnvs
from sheeprl.envs.workers import Deadline
from sheeprl.errors import Interrupted, UserError
from sheeprl.replay.sampler import RecordedRows
from sheeprl.runs.checkpoint import Checkpoint
from sheeprl.runs.folder import named_run
from sheeprl.training.setup.job import Job
from sheeprl.training.signals import StopSignals

log = logging.getLogger(__name__)


@dataclass
class Inputs:
    envs: Envs
    recorded: RecordedRows | None
    description: list[str]  # of the sources


def open_envs(config: Config, rank: int, deadline: Deadline) -> Envs:
    return (VectorEnvs if config.env.vectorized else EnvPool)(config, rank, deadline)


def open_inputs(job: Job, rank: int, saved: Checkpoint | None, signals: StopSignals, cleanup: ExitStack) -> Inputs:
    config = job.config
    sources = [open_source(name, config.data) for name in config.data.source]
    # Now, and not after hours of training. And first, as an env may allow only one instance at a time.
    evaluated = codec_of_env(job.evaluation, signals.deadline) if config.eval.env and not rank else None
    if not config.data.offline:
        envs = open_envs(config, rank, signals.deadline)
    elif config.env.exists:
        envs = Envs(codec_of_env(config, signals.deadline))
    else:
        envs = Envs(Codec.from_dict(saved["codec"]) if saved else _codec_of_data(sources, config))
    cleanup.push(lambda kind, *_: envs.close(grace_seconds=0 if kind is KeyboardInterrupt else 5))
    if saved:  # with the dtypes of its rows, and its normalizers
        envs.codec.require_same(Codec.from_dict(saved["codec"]))
        envs.codec = Codec.from_dict(saved["codec"])
    if evaluated:
        envs.codec.played_in(evaluated, "eval.env does not fit the agent")
    if not sources:
        return Inputs(envs, None, [])
    folder = next(folder for folder in named_run(config).absolute().parents if folder.is_dir())
    try:
        rows = cleanup.enter_context(closing(RecordedRows(folder, envs.codec.row_layout())))
        description = [line for source in sources for line in _read(source, envs.codec, config, rows, signals)]
        rows.file.flush()
    except OSError as error:
        raise UserError(f"The data's rows cannot be kept in {folder}: {error.strerror}. Move log_root.") from error
    _require_same_data(config, rows, saved)
    return Inputs(envs, rows, description)


def _codec_of_data(sources: list[Source], config: Config) -> Codec:
    spaces, unit_actions = spaces_of(sources)
    return replace(Codec.of(*spaces, config), from_data=True, unit_actions=unit_actions)


def _read(source: Source, codec: Codec, config: Config, rows: RecordedRows, signals: StopSignals) -> list[str]:
    tally = Tally()
    for own in encoded(source, codec, config.env, reward_function(config.data), tally):
        if signals.received:
            raise Interrupted(signals.received)
        rows.extend(own)
    if not tally.lengths:
        raise no_episodes([source])
    in_units = "  the policy acts in [-1, 1] as the data does, which an evaluation scales to its env's bounds"
    return [*tally.lines(source.name), *[in_units] * codec.unit_actions]


def _require_same_data(config: Config, rows: RecordedRows, saved: Checkpoint | None) -> None:
    before = saved and saved["ranks"][0].get("data")
    if before and (before["rows"], before["crc32"]) != (rows.rows, rows.crc32):
        how = (
            f"{before['rows']:,} rows have become {rows.rows:,}" if before["rows"] != rows.rows else "its values differ"
        )
        change = f"The data in {', '.join(config.data.source)} has changed since the checkpoint: {how}."
        if not config.data.accept_changes:
            raise UserError(f"{change} Put it back as it was, or go on with it by adding data.accept_changes=True.")
        log.warning("%s The run goes on with it as it is now.", change)
