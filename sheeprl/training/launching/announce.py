"""What a run prints when it starts and when it ends."""

import logging
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sheeprl.nn.device import Device
from sheeprl.reporting.advice import advice
from sheeprl.reporting.summary import summary
from sheeprl.training.launching import machine
from sheeprl.training.loop.loop import Loop

log = logging.getLogger(__name__)


def start(loop: Loop, device: Device, data: list[str], helped: bool) -> None:
    config, state, updates = loop.config, loop.saver.state, loop.schedule.planned_updates(loop.batches.ready)
    loop.display.status.total_steps, loop.display.status.total_updates = config.algo.total_steps, updates
    if loop.ranks.is_first:
        folder = loop.saver.folder.path
        agent = [f"{config.algo.name}, {loop.agent.parameter_count:,} parameters", *loop.agent.derived_from_spaces()]
        resources = machine.resources(config, state.store, loop.ranks.count, device.torch_device, folder, helped)
        loop.display.say(summary(config, state.envs.codec, device, resources, agent, data, updates, folder))
        for line in advice(config, loop.ranks.count, resources):
            log.warning("%s", line)
        if not updates:
            log.warning("The run ends before learning starts. Raise algo.total_steps, or lower algo.learning_starts.")


def early_stop(loop: Loop) -> None:
    if loop.ranks.is_first:
        resume = _command("sheeprl", f"checkpoint.resume_from={loop.saver.folder.path}")
        if loop.config.factory:
            resume = f"sheeprl.train({[f'checkpoint.resume_from={loop.saver.folder.path}']}, env=...)"
        log.warning("Stopped at %s.\nCheckpoint: %s\nResume with: %s", _progress(loop), loop.saver.newest, resume)


@contextmanager
def finish(loop: Loop) -> Iterator[None]:
    """Around the final test. The checkpoint is named however that ends."""
    log.info("Reached %s at %s.", loop.finished, _progress(loop))
    try:
        yield
    finally:
        if saved := loop.saver.newest:
            call = f"sheeprl.evaluate({str(saved)!r}, env=...)"
            command = _command("sheeprl-eval", f"checkpoint_path={saved}")
            command += "" if loop.saver.job.evaluation.env.exists else " env.id=..."
            log.info("Checkpoint: %s\nEvaluate with: %s", saved, call if loop.config.factory else command)


def _progress(loop: Loop) -> str:
    skipped = f" ({loop.skipped.total:,} skipped)" if loop.skipped.total else ""
    return f"policy step {loop.schedule.policy_step:,}, after {loop.schedule.updates:,} updates{skipped}"


def _command(program: str, argument: str) -> str:
    """A line to paste into this shell, where the venv may not be active."""
    script = Path(sys.executable).with_name(program + ".exe" * (os.name == "nt"))
    on_path = str(script.parent) in os.get_exec_path()
    if script.exists() and not on_path:
        program = str(script.relative_to(Path.cwd()) if script.is_relative_to(Path.cwd()) else script)
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([program, argument])
