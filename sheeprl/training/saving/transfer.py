"""Starting a new run from another's weights, or from some parts of them."""

import logging
from collections.abc import Sequence
from pathlib import Path

from sheeprl.algos import Networks
from sheeprl.config.tree import within
from sheeprl.envs.codec import Codec
from sheeprl.errors import UserError, did_you_mean
from sheeprl.nn.device import Tensors
from sheeprl.original import importing
from sheeprl.runs.checkpoint import Foreign
from sheeprl.runs.lookup import find

log = logging.getLogger(__name__)

_FIX = "Use the same algo, sizes and spaces as that run, or choose other parts in checkpoint.init_parts."


def start_from(path: str, parts: Sequence[str] | None, networks: Networks, codec: Codec) -> None:
    """A part is the start of some weights' names, such as `world_model` or `world_model.encoder`."""
    file, theirs, is_originals = _weights(path, codec)
    ours = networks.weights()
    for part in parts or []:
        if not any(_within(name, part) for name in ours):
            known = dict.fromkeys(piece for name in ours for piece in _parts_of(name))
            hint = did_you_mean(part, known) or f" It has: {', '.join(known)}."
            raise UserError(f"checkpoint.init_parts lists {part}, which this agent does not have.{hint}")
    chosen = [name for name in ours | theirs if parts is None or any(_within(name, part) for part in parts)]
    for name in chosen:
        there, here = (str(tuple(own[name].shape)) if name in own else "missing" for own in (theirs, ours))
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


def _within(name: str, part: str) -> bool:
    return within(name.removeprefix("slow_"), part)  # a critic's slow copy goes with it


def _parts_of(name: str) -> list[str]:
    """Its network, and within the world model its piece."""
    network, piece, *_ = name.removeprefix("slow_").split(".")
    return [network, f"{network}.{piece}"] if network == "world_model" else [network]
