"""Starting a new run from another's weights: `checkpoint.init_from`, and fine-tuning after exploration."""

import logging
from collections.abc import Sequence
from pathlib import Path

from sheeprl.algos.dreamer_v3.networks import DreamerNetworks
from sheeprl.config.schema import Config
from sheeprl.config.tree import within
from sheeprl.envs.codec import Codec
from sheeprl.errors import UserError, did_you_mean
from sheeprl.nn.device import Tensors
from sheeprl.original import importing
from sheeprl.replay.buffer import ReplayBuffer
from sheeprl.replay.segments import entries_of
from sheeprl.runs.checkpoint import Foreign, Found, find
from sheeprl.runs.folder import RunFolder

log = logging.getLogger(__name__)

_FIX = "Use the same algo, sizes and spaces as that run, or choose other parts in checkpoint.init_parts."
_WITHOUT = "Or go on without it: buffer.load_from_exploration=False."


def start_from(path: str, parts: Sequence[str] | None, networks: DreamerNetworks, codec: Codec) -> None:
    """Load another run's weights. Each of `parts` is a prefix of names, such as `world_model.encoder`."""
    file, theirs, is_originals = _weights(path, codec)
    ours = networks.weights()
    for part in parts or []:
        if not any(_within(name, part) for name in ours):
            known = dict.fromkeys(piece for name in ours for piece in _parts_of(name))
            hint = did_you_mean(part, known) or f" It has: {', '.join(known)}."
            raise UserError(f"checkpoint.init_parts lists {part}, which this agent does not have.{hint}")
    chosen = [name for name in ours | theirs if parts is None or any(_within(name, part) for part in parts)]
    for name in chosen:
        there, here = (_shape(own, name) for own in (theirs, ours))
        if there != here:
            raise UserError(
                f"checkpoint.init_from={path} does not fit this agent's {_parts_of(name)[-1]}: {name} is {there} there "
                f"and {here} here. {importing.how_to_start_from(file) if is_originals else _FIX}"
            )
    networks.load_weights(ours | {name: theirs[name] for name in chosen})
    touched = {_parts_of(name)[0] for name in chosen}
    fresh = {_parts_of(name)[-1 if _parts_of(name)[0] in touched else 0] for name in ours.keys() - {*chosen}}
    log.info("Starting from the weights of %s: %s.", file, ", ".join(parts or sorted(touched)))
    log.info("Starting afresh: %s.", ", ".join([*sorted(fresh), "the optimizers", "the replay"]))


def _weights(path: str, codec: Codec) -> tuple[Path, Tensors, bool]:
    try:
        found = find(path)
    except Foreign as foreign:
        return foreign.path, importing.weights_of(foreign.path, codec), True
    return found.path, found.checkpoint["agent"], False


def _shape(weights: Tensors, name: str) -> str:
    if name not in weights:
        return "missing"
    return "present" if name.endswith("_extra_state") else str(tuple(weights[name].shape))


def _within(name: str, part: str) -> bool:
    return within(name.removeprefix("slow_"), part)  # a critic's slow copy goes with it


def _parts_of(name: str) -> list[str]:
    """The network that a weight belongs to, and within the world model also its module."""
    network, piece, *_ = name.removeprefix("slow_").split(".")
    return [network, f"{network}.{piece}"] if network == "world_model" else [network]


def explored_run(config: Config, codec: Codec, ranks: int) -> Found | None:
    """Find the checkpoint to fine-tune, and check that it fits this run."""
    if not config.checkpoint.exploration_ckpt_path:
        return None
    found = find(config.checkpoint.exploration_ckpt_path)
    codec.require_same(Codec.from_dict(found.checkpoint["codec"]))
    if config.buffer.load_from_exploration:
        manifests = [rank["replay"] for rank in found.checkpoint.get("ranks", [])]
        if len(manifests) != ranks or None in manifests:
            there = (
                f"the replay of {len(manifests)} ranks. Set fabric.devices to that"
                if any(manifests)
                else "no replay. Give one that does"
            )
            raise UserError(f"{found.path} holds {there}. {_WITHOUT}")
        for rank, manifest in enumerate(manifests):
            for entry in entries_of(manifest, found.path):
                if damage := entry.damage(_folder(found).replay(rank)):
                    raise UserError(f"The explored replay cannot be loaded: {damage}. Put that file back. {_WITHOUT}")
    log.info("Fine-tuning the world model, and the task's actor and critic, of %s", found.path)
    return found


def take_replay(explored: Found, buffer: ReplayBuffer, rank: int) -> None:
    buffer.restore(explored.checkpoint["ranks"][rank]["replay"], _folder(explored).replay(rank))


def _folder(found: Found) -> RunFolder:
    return RunFolder.around(found.path) or RunFolder(found.path.parent)
