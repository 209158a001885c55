"""Lifting a checkpoint of an earlier format to the current one, in memory. The file is never rewritten.

A new config key, metric, part or replay field needs no migration: all is saved by name, and what a checkpoint lacks
starts afresh. A change to what a name means does need one, at the end of `MIGRATIONS`.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

from sheeprl.envs.codec import Codec

Checkpoint = dict[str, Any]


def _name_what_was_kept_by_position(checkpoint: Checkpoint) -> None:
    if "learner" not in checkpoint:  # best.ckpt holds only weights
        return
    learner, logs = checkpoint["learner"], checkpoint["ranks"][0]["journal"]
    learner["statistics"] = {"return_range.bounds": learner.pop("return_range")["bounds"]}
    for name, optimizer in learner["optimizers"].items():
        optimizer["moments"] = _named_moments(optimizer["moments"], _trained_shapes(checkpoint, name))
    for name in ("episode_means", "update_means"):
        sums = logs[name]
        logs[name] = {tag: (sums["totals"][i].item(), sums["counts"][i].item()) for i, tag in enumerate(sums["tags"])}
    logs["episodes_crc32"] = None
    layout = Codec.from_dict(checkpoint["codec"]).row_layout()
    keys = [*(key for key in layout if key.startswith("obs/")), "action", "reward", "is_first", "is_terminal", "legal"]
    for manifest in filter(None, (rank["replay"] for rank in checkpoint["ranks"])):
        for entry in manifest["segments"]:
            entry |= {"layout": {key: layout[key] for key in keys if key in layout}, "crc32": None}


def _trained_shapes(checkpoint: Checkpoint, optimizer: str) -> dict[str, tuple[int, ...]]:
    """Format 1 numbered an optimizer's parameters in the order of the saved weights."""
    networks = ("world_model.", "actor.", "critic.") if optimizer == "all" else f"{optimizer}."
    shapes = {name: weight.shape for name, weight in checkpoint["agent"].items() if name.startswith(networks)}
    if not checkpoint["config"]["algo"]["world_model"].get("learnable_initial_recurrent_state"):
        shapes.pop("world_model.rssm.start.h", None)
    return shapes


def _named_moments(moments: dict[int, Any], shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
    names = list(shapes)
    if moments.keys() != {0} or moments[0].keys() != {"count", "momentum", "square"}:
        return {names[index]: state for index, state in moments.items()}
    flat, sizes = moments[0], [math.prod(shape) for shape in shapes.values()]  # LaProp had one state for all
    return {
        name: {"count": flat["count"], "momentum": momentum.view(shapes[name]), "square": square.view(shapes[name])}
        for name, momentum, square in zip(
            names, flat["momentum"].split(sizes), flat["square"].split(sizes), strict=True
        )
    }


def _make_scales_robust(checkpoint: Checkpoint) -> None:
    """Format 2 kept mean squares, and no histogram of magnitudes."""
    for tensors in (checkpoint["agent"], checkpoint.get("learner", {}).get("statistics", {})):
        if (moments := tensors.get("world_model.vectors.moments.mean")) is not None:
            mean, variance = moments[0], moments[1] - moments[0].square()
            variance = torch.where(variance > (1e-6 * mean).square(), variance, 0)  # it read less as a constant
            tensors["world_model.vectors.moments.mean"] = torch.stack([mean, variance])
            tensors |= _empty_range("world_model.vectors", len(mean))
        if (square := tensors.get("world_model.rewards.square.mean")) is not None:
            by_octave = square * (torch.arange(256) == (square.sqrt().log2().ceil() + 127).clamp(0, 255))
            tensors |= {f"world_model.rewards.{name}.mean": by_octave for name in ("square", "recent")}
            tensors["world_model.rewards.recent.count"] = tensors["world_model.rewards.square.count"]
            tensors |= _empty_range("world_model.rewards", 1)


def _empty_range(owner: str, size: int) -> dict[str, torch.Tensor]:
    tensors = {"bound": torch.full((size,), math.inf), "shares.mean": torch.zeros(256, size)}
    return {f"{owner}.range.{name}": x.double() for name, x in (tensors | {"shares.count": torch.zeros(())}).items()}


# From format 1, 2, ...
MIGRATIONS: tuple[Callable[[Checkpoint], None], ...] = (_name_what_was_kept_by_position, _make_scales_robust)
FORMAT_VERSION = 1 + len(MIGRATIONS)


def migrate(checkpoint: Checkpoint) -> Checkpoint:
    for migration in MIGRATIONS[checkpoint["format_version"] - 1 :]:
        migration(checkpoint)
    return checkpoint | {"format_version": FORMAT_VERSION}
