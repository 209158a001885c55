"""Turning what the user typed into a job."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from sheeprl.config import overrides
from sheeprl.config.overrides import Overrides
from sheeprl.config.presets import Presets
from sheeprl.config.schema import FACTORY, NO_ENV
from sheeprl.config.tree import Tree, get, put
from sheeprl.config.unused_keys import refuse_unusable_keys
from sheeprl.data.sources import recorded_repeat
from sheeprl.errors import UserError
from sheeprl.runs.folder import RunLocks, named_run, versions
from sheeprl.training.setup.job import Job

log = logging.getLogger(__name__)

_ATARI_BY_DEFAULT = ("dreamer_v3", "dreamer_v3_5", "p2e_dv3_exploration", "p2e_dv3_finetuning")
_EXPLORERS = ("exploration", "both")


def prepare(
    arguments: Sequence[str] | Overrides,
    presets: Presets,
    locks: RunLocks | None = None,
    factory: Callable[..., Any] | None = None,
) -> Job:
    """A run that is to be resumed is locked before it is read. Without `locks` the job is only to be looked at."""
    typed = arguments if isinstance(arguments, Overrides) else overrides.parse(arguments)
    if factory is None:
        return _checked(_job(typed, _composed(typed, presets), locks), typed)
    typed = replace(typed, values={"env.wrapper._target_": FACTORY} | typed.values)
    if typed.values["env.wrapper._target_"] != FACTORY:
        raise UserError("env= and env.wrapper._target_ both say what makes the env. Leave one out.")
    plain = {"env": "gym"} if typed.presets.get("exp") in _ATARI_BY_DEFAULT else {}
    source = _composed(replace(typed, presets=plain | typed.presets), presets)
    if "env.id" not in typed.values and get(source, "env.id") in ("CartPole-v1", NO_ENV):
        name = getattr(factory, "__name__", "")
        put(source, "env.id", name if name.isidentifier() else "own_env")
    return _checked(_job(typed, source, locks).with_factory(factory), typed)


def _checked(job: Job, typed: Overrides) -> Job:
    refuse_unusable_keys(job.config, job.source, typed.values)
    return replace(job, typed=tuple(typed.values))


def _composed(typed: Overrides, presets: Presets) -> Tree:
    source = presets.compose(typed.presets)
    typed.apply(source)
    return source


def _job(typed: Overrides, source: Tree, locks: RunLocks | None) -> Job:
    resuming = get(source, "checkpoint.resume_from") is not None
    if resuming:
        from sheeprl.training.setup.resume import prepare_resume  # reading a checkpoint takes torch

        if job := prepare_resume(typed, source, locks):
            return job
    if "exp" not in typed.presets:
        raise UserError("Name a preset, such as exp=dreamer_v3_small or exp=dreamer_v3. sheeprl --help lists them.")
    if get(source, "checkpoint.exploration_ckpt_path") is not None:
        from sheeprl.training.setup.fine_tuning import take_explorers_settings  # reading a checkpoint takes torch

        take_explorers_settings(source, typed)
    elif get(source, "buffer.load_from_exploration"):
        raise UserError(
            "buffer.load_from_exploration needs a run to take it from. Set checkpoint.exploration_ckpt_path."
        )
    elif get(source, "algo.player.actor_type") in _EXPLORERS and not get(source, "algo.critics_exploration"):
        log.warning("algo.player.actor_type has no effect in a run that neither explores nor fine-tunes.")
        put(source, "algo.player.actor_type", "task")
    job = Job.of(source)
    if locks and job.config.data.offline and not job.config.env.exists:
        job = _with_the_datas_repeat(job, "env.action_repeat" in typed.values)
    return job.set_aside() if job.config.dry_run and (resuming or versions(named_run(job.config))) else job


def _with_the_datas_repeat(job: Job, is_typed: bool) -> Job:
    """With no env, the data says how long an action lasts wherever the policy is played."""
    if (repeat := recorded_repeat(job.config.data)) in (None, job.config.env.action_repeat):
        return job
    if is_typed:
        raise UserError(f"The data was recorded with another action repeat. Set env.action_repeat={repeat}.")
    put(job.source, "env.action_repeat", repeat)
    return Job.of(job.source)
