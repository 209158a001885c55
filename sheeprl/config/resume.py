"""The config of a resumed run: the saved one, with what was typed now on top."""

import copy
import json
import logging
from collections.abc import Iterator

from sheeprl.config.overrides import Overrides
from sheeprl.config.schema import Config
from sheeprl.config.section import FixedEntries, OnResume, Section
from sheeprl.config.tree import Tree, flatten, get, put, within
from sheeprl.config.validation import drop_keys_without_effect
from sheeprl.errors import UserError

log = logging.getLogger(__name__)


def rules(section: Section, prefix: str = "") -> Iterator[tuple[str, OnResume]]:
    """What a resume may do with each key. An entry of a target that is not among them is free."""
    for name, field in type(section).model_fields.items():
        key, value = prefix + (field.alias or name), getattr(section, name)
        if isinstance(value, Section):
            yield from rules(value, f"{key}.")
            continue
        declared = [rule for rule in field.metadata if isinstance(rule, OnResume | FixedEntries)]
        if not declared:
            raise TypeError(f"The field of {key} must be Fixed, Free or PerLaunch")
        if isinstance(declared[0], FixedEntries):
            yield from ((f"{key}.{entry}", OnResume.FIXED) for entry in declared[0].of(value))
        else:
            yield key, declared[0]


def keys_that_are(rule: OnResume, config: Config) -> list[str]:
    return [key for key, own in rules(config) if own is rule]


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
    before, after = flatten(old.to_stored()), flatten(new.to_stored())
    per_launch = keys_that_are(OnResume.PER_LAUNCH, old)
    keys = [key for key in after | before if key not in per_launch]
    return {key: (before.get(key), after.get(key)) for key in keys if before.get(key) != after.get(key)}


def refuse_fixed_changes(old: Config, new: Config) -> None:
    fixed = keys_that_are(OnResume.FIXED, old)
    for key, (before, after) in changes(old, new).items():
        if within(key, *fixed):
            raise UserError(
                f"{key} cannot change on resume ({before} -> {after}): the saved state depends on it. "
                "Leave it out, or start a new run."
            )


def report_unapplied_presets(overrides: Overrides, from_presets: Tree, merged: Tree, config: Config) -> None:
    """Say where the presets named now differ from the values that the run goes on with."""
    groups = [key for key in overrides.presets if "@" not in key]
    current = flatten(config.to_tree()) | flatten(merged)  # the first has the keys that are newer than the run
    per_launch = keys_that_are(OnResume.PER_LAUNCH, config)
    drop_keys_without_effect(from_presets)
    differing = [
        f"{key}={value if isinstance(value, str) else json.dumps(value, separators=(',', ':'))}"
        for key, value in flatten(from_presets).items()
        if ("exp" in groups or key.partition(".")[0] in groups) and key not in per_launch and current.get(key) != value
    ]
    if differing:
        named = " ".join(f"{group}={overrides.presets[group]}" for group in groups)
        log.warning(
            "A resume keeps the saved config, so %s is not applied. To apply it: %s", named, " ".join(differing)
        )
