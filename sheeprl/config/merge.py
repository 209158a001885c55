"""The config of a resumed run: the saved one, with what was typed now on top."""

import copy
import json
import logging
from fnmatch import fnmatchcase

from sheeprl.config.original_keys import drop_keys_without_effect
from sheeprl.config.overrides import Overrides
from sheeprl.config.schema import Config
from sheeprl.config.tree import Tree, flatten, get, put
from sheeprl.errors import UserError

log = logging.getLogger(__name__)

# What the saved weights, optimizer state or replay depend on.
FIXED = (
    "algo.name",
    "algo.*_keys.*",
    "algo.*_act",
    "algo.*dense_units",
    "algo.*mlp_layers",
    "algo.*_size",
    "algo.*.bins",
    "algo.*.blocks",
    "algo.*cnn_channels_multiplier",
    "algo.*.decoupled_rssm",
    "algo.*.learnable_initial_recurrent_state",
    "algo.*optimizer._target_",
    "env.id",
    "env.wrapper._target_",
    "env.wrapper.domain_name",
    "env.wrapper.task_name",
    "env.screen_size",
    "env.grayscale",
    "env.action_repeat",
    "env.clip_rewards",
    "env.reward_as_observation",
    "env.action_mask_key",
)
FREE = ("algo.per_rank_batch_size",)
_PER_LAUNCH = ("run_name", "checkpoint.resume_from", "checkpoint.init_from")


def merge(saved: Tree, overrides: Overrides, composed: Tree) -> Tree:
    """`composed` is what the presets named now would give. Only a logger or optimizer choice is taken from it."""
    merged = copy.deepcopy(saved)
    for key in overrides.presets:
        if place := key.partition("@")[2]:
            put(merged, place, get(composed, place))
    overrides.apply(merged)
    return merged


def changes(old: Config, new: Config) -> dict[str, tuple[object, object]]:
    """Key -> (old, new), for each value that differs."""
    before, after = flatten(old.to_tree()), flatten(new.to_tree())
    keys = [key for key in after | before if key not in _PER_LAUNCH]
    return {key: (before.get(key), after.get(key)) for key in keys if before.get(key) != after.get(key)}


def refuse_fixed_changes(old: Config, new: Config) -> None:
    for key, (before, after) in changes(old, new).items():
        if key not in FREE and any(fnmatchcase(key, pattern) for pattern in FIXED):
            raise UserError(
                f"{key} cannot change on resume ({before} -> {after}): the saved state depends on it. "
                "Leave it out, or start a new run."
            )


def report_unapplied_presets(overrides: Overrides, from_presets: Tree, merged: Tree) -> None:
    """Say where the presets named now differ from the values that the run goes on with."""
    groups = [key for key in overrides.presets if "@" not in key]
    current = flatten(merged)
    drop_keys_without_effect(from_presets)
    differing = [
        f"{key}={value if isinstance(value, str) else json.dumps(value, separators=(',', ':'))}"
        for key, value in flatten(from_presets).items()
        if ("exp" in groups or key.partition(".")[0] in groups) and key not in _PER_LAUNCH and current.get(key) != value
    ]
    if differing:
        named = " ".join(f"{group}={overrides.presets[group]}" for group in groups)
        log.warning(
            "A resume keeps the saved config, so %s is not applied. To apply it: %s", named, " ".join(differing)
        )
