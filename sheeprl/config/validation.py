"""Validating a tree of values against the schema, with the original SheepRL's keys that are not settings here."""

import copy
import logging
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from pydantic import ValidationError

from sheeprl.config.section import Section
from sheeprl.config.tree import Tree, flatten, get, remove, within
from sheeprl.errors import UserError, did_you_mean

log = logging.getLogger(__name__)

WITHOUT_EFFECT = (
    "buffer.validate_args",
    "buffer.from_numpy",
    "algo.compile.player",
    "env.frame_stack",
    "env.frame_stack_dilation",
    "metric.aggregator._target_",
    "metric.aggregator.raise_on_missing",
    "metric.sync_on_compute",
    "model_manager",
    "checkpoint.memmap_buffer",
    "cublas_workspace_config",
    "distribution.validate_args",
)
# A key's pattern, and the only value that is implemented (itself a pattern, if text).
ONE_VALUE: dict[str, Any] = {
    "algo.hafner_initialization": True,
    "algo.normalize_actions": True,
    "distribution.type": "auto",
    "env.mask_velocities": False,
    "algo.world_model.discount_model.learnable": True,
    "buffer.memmap_dir": None,
    "fabric._target_": "lightning.*Fabric",
    "algo*layer_norm.kw.eps": 1e-3,
    "algo*.cls": "sheeprl.*",
}
REPLACED = {
    "algo.train_every": "algo.replay_ratio (updates per policy step)",
    "algo.per_rank_gradient_steps": "algo.replay_ratio (updates per policy step)",
    "env.frame_skip": "env.action_repeat",
}
S = TypeVar("S", bound=Section)


def drop_keys_without_effect(tree: Tree) -> None:
    """Before interpolations are resolved, as theirs may name keys that do not exist here."""
    keys = list(flatten(tree))
    player = [key for key in keys if f"{key}.".startswith("algo.player.") and key != "algo.player.actor_type"]
    syncing = [key for key in keys if fnmatchcase(key, "metric.aggregator.metrics.*.sync_on_compute")]
    callbacks = get(tree, "fabric.callbacks")
    for callback in list(callbacks) if isinstance(callbacks, list) else []:
        if isinstance(callback, dict) and callback.get("_target_") == "sheeprl.utils.callback.CheckpointCallback":
            callbacks.remove(callback)
            log.warning("CheckpointCallback is not needed here, and is ignored. See the keys under checkpoint.")
    for section in (*WITHOUT_EFFECT, *player, *syncing):
        if any(within(key, section) for key in keys):
            remove(tree, section)
            log.warning("%s has no effect here and is ignored.", section)


def drop_keys_of_one_value(tree: Tree) -> None:
    """Refuses those that ask for something we do not do."""
    if (stacked := get(tree, "env.actions_as_observation.num_stack") or -1) not in range(-1000, 1):
        raise UserError(
            f"env.actions_as_observation.num_stack={stacked} is not implemented: the agent already remembers its "
            "actions. Leave the key out, or set it to -1."
        )
    for name in ("num_stack", "noop", "dilation"):
        remove(tree, f"env.actions_as_observation.{name}")
    patterns = ONE_VALUE | {f"algo.*.{name}": get(tree, f"algo.{name}") for name in ("dense_act", "cnn_act")}
    for key, value in flatten(tree).items():
        if key in REPLACED:
            raise UserError(f"{key} is not a setting here. Use {REPLACED[key]}.")
        for pattern, implemented in patterns.items():
            if fnmatchcase(key, pattern) and not within(key, "algo.plugins"):
                if not _agrees(value, implemented):
                    raise UserError(f"{key}={value} is not implemented. Leave the key out, or set it to {implemented}.")
                remove(tree, key)


def _agrees(value: Any, implemented: Any) -> bool:
    return fnmatchcase(str(value), implemented) if isinstance(implemented, str) else bool(value == implemented)


def validate(schema: type[S], tree: Tree, helpers: Collection[str] = ()) -> S:
    """Keys among `helpers` that the schema does not know are left out."""
    tree = copy.deepcopy(tree)
    drop_keys_of_one_value(tree)
    try:
        return schema.model_validate(tree)
    except ValidationError as error:
        unknown = _unknown_keys(error, tree)
        if not (used := [key for key in helpers if within(key, *unknown)]):
            raise UserError(_explain(error, tree)) from error
    for key in used:
        remove(tree, key)
    return validate(schema, tree, set(helpers) - set(used))


def _unknown_keys(error: ValidationError, tree: Tree) -> list[str]:
    return [_key(problem["loc"], tree) for problem in error.errors() if problem["type"] == "extra_forbidden"]


def _explain(error: ValidationError, tree: Tree) -> str:
    problems = error.errors()
    if unknown := _unknown_keys(error, tree):
        real = [key for key in flatten(tree) if not within(key, *unknown)]
        key = next(iter(flatten({unknown[0]: get(tree, unknown[0])})))
        same_leaf = [other for other in real if other.rpartition(".")[2] == key.rpartition(".")[2]]
        return f"{key} is not a config key.{did_you_mean(key, same_leaf) or did_you_mean(key, real)}"
    # A bad value also spoils the keys that interpolate it, which lie deeper in the tree.
    problem = min(problems, key=lambda problem: len(problem["loc"]))
    key = _key(problem["loc"], tree)
    if problem["type"] == "missing":
        key = ".".join(filter(None, (key, str(problem["loc"][-1]))))
        return f"{key} has no value. Set it: {key}=..."
    if problem["type"] == "union_tag_invalid":
        return (
            f"{key}.name={problem['ctx']['tag']} is not valid: it should be one of {problem['ctx']['expected_tags']}."
        )
    if problem["type"] == "tuple_type":
        return f"{key}={problem['input']} must be a list, as in {key}=[{problem['input']}]."
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    value = "" if isinstance(problem["input"], dict) else f"={problem['input']}"
    return f"{key}{value} is not valid: {reason}."


def _key(location: tuple[int | str, ...], tree: Tree) -> str:
    """The config key in pydantic's location, which also names union members and list positions."""
    names = []
    node: Any = tree
    for name in location:
        if isinstance(node, dict) and name in node:
            names.append(str(name))
            node = node[name]
    return ".".join(names)
