"""Putting what a checkpoint holds back into a run's parts."""

import logging

from sheeprl.algos import Agent
from sheeprl.errors import UserError
from sheeprl.runs.checkpoint import Checkpoint
from sheeprl.runs.folder import RunFolder
from sheeprl.runs.lookup import find
from sheeprl.training.job import Resume
from sheeprl.training.loop import Loop

log = logging.getLogger(__name__)


def restore_loop(loop: Loop, resume: Resume, saved: Checkpoint) -> None:
    own, source, store = saved["ranks"][loop.team.rank], RunFolder.around(resume.checkpoint), loop.saver.store
    loop.schedule.load_state_dict(saved["schedule"])
    loop.saver.pin_replay()
    if resume.with_replay and source:
        store.restore(own["replay"], source.replay(loop.team.rank))
    else:
        loop.schedule.refill()
        if loop.team.leads:
            log.warning("There is no saved replay, so the loaded policy refills it before training goes on.")
    if not loop.sampler.ready:
        loop.schedule.owed = 0
    loop.sampler.load_state_dict(own["sampler"])
    loop.health.load_state_dict(own["health"])
    loop.collector.load_state_dict(own["collector"])
    store.delete_unneeded()
    if not resume.in_place:
        loop.save()  # from its first moment the new folder can be resumed without the old


def load_weights(agent: Agent, path: str) -> None:
    found = find(path)
    ours = {name: tuple(weight.shape) for name, weight in agent.networks.state_dict().items()}
    theirs = {name: tuple(weight.shape) for name, weight in found.checkpoint["agent"].items()}
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            raise UserError(
                f"checkpoint.init_from={path} does not fit this agent: {name} is {theirs.get(name)} there and "
                f"{ours.get(name)} here. Use the same algo, sizes and spaces as that run."
            )
    agent.networks.load_state_dict(found.checkpoint["agent"])
    log.info("Starting from the weights of %s", found.path)
