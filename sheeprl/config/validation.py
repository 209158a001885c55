"""From a tree of values to typed settings, or to one short message."""

import copy
from collections.abc import Collection
from typing import Any, TypeVar

from pydantic import ValidationError

from sheeprl.config.original_keys import drop_keys_of_one_value
from sheeprl.config.section import Section
from sheeprl.config.tree import Tree, flatten, get, remove, within
from sheeprl.errors import UserError, did_you_mean

S = TypeVar("S", bound=Section)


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
