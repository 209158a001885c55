"""From a tree of values to typed settings, or to one short message."""

import copy
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from omegaconf import OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from pydantic import ValidationError

from sheeprl.config.original_keys import drop_keys_of_one_value, drop_keys_without_effect
from sheeprl.config.section import Section
from sheeprl.config.tree import Tree, flatten, get
from sheeprl.errors import UserError, did_you_mean

S = TypeVar("S", bound=Section)


def _split_dmc_id(id: str) -> list[str]:
    """Two domains have underscores of their own."""
    match = re.fullmatch(r"(ball_in_cup|point_mass|humanoid_CMU|[^_]*)_?(.*)", id)
    assert match is not None
    return list(match.groups())


OmegaConf.register_new_resolver("file_name", lambda text: re.sub(r'[/\\:*?"<>|]', "_", str(text)), replace=True)
OmegaConf.register_new_resolver("dmc_domain", lambda id: _split_dmc_id(id)[0], replace=True)
OmegaConf.register_new_resolver("dmc_task", lambda id: _split_dmc_id(id)[1], replace=True)


def resolve(source: Tree) -> Tree:
    """A new tree with values in place of interpolations. The original's keys without effect leave `source` too."""
    drop_keys_without_effect(source)
    with _plain_errors():
        resolved: Any = OmegaConf.to_container(OmegaConf.create(source), resolve=True, throw_on_missing=True)
    return resolved


def resolve_key(source: Tree, key: str) -> Any:
    with _plain_errors():
        return OmegaConf.select(OmegaConf.create(source), key, throw_on_missing=True)


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except MissingMandatoryValue as error:
        raise UserError(f"{error.full_key} has no value. Set it: {error.full_key}=...") from error
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key} cannot be resolved: {str(error).splitlines()[0]}") from error


def validate(schema: type[S], tree: Tree) -> S:
    tree = copy.deepcopy(tree)
    drop_keys_of_one_value(tree)
    try:
        return schema.model_validate(tree)
    except ValidationError as error:
        raise UserError(_explain(error, tree)) from error


def _explain(error: ValidationError, tree: Tree) -> str:
    problems = error.errors()
    unknown = [_key(problem["loc"], tree) for problem in problems if problem["type"] == "extra_forbidden"]
    if unknown:
        real = [key for key in flatten(tree) if not any(f"{key}.".startswith(f"{u}.") for u in unknown)]
        key = next(iter(flatten({unknown[0]: get(tree, unknown[0])})))
        same_leaf = [other for other in real if other.rpartition(".")[2] == key.rpartition(".")[2]]
        return f"{key} is not a config key.{did_you_mean(key, same_leaf) or did_you_mean(key, real)}"
    # A bad value also spoils the keys that interpolate it, which lie deeper in the tree.
    problem = min(problems, key=lambda problem: len(problem["loc"]))
    key = _key(problem["loc"], tree)
    if problem["type"] == "missing":
        key = ".".join(filter(None, (key, str(problem["loc"][-1]))))
        return f"{key} has no value. Set it: {key}=..."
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
