"""Putting values in place of `${...}`, with the resolvers that the presets use."""

import copy
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from sheeprl.config.original_keys import drop_keys_without_effect
from sheeprl.config.tree import Tree, flatten, put, remove, within
from sheeprl.errors import UserError


def _split_dmc_id(id: str) -> list[str]:
    """Two domains have underscores of their own."""
    match = re.fullmatch(r"(ball_in_cup|point_mass|humanoid_CMU|[^_]*)_?(.*)", id)
    assert match is not None
    return list(match.groups())


OmegaConf.register_new_resolver("file_name", lambda text: re.sub(r'[/\\:*?"<>|]', "_", str(text)), replace=True)
OmegaConf.register_new_resolver("dmc_domain", lambda id: _split_dmc_id(id)[0], replace=True)
OmegaConf.register_new_resolver("dmc_task", lambda id: _split_dmc_id(id)[1], replace=True)


_OWN_INTERPOLATION = re.compile(r"\$\{((file_name|dmc_domain|dmc_task):)?[\w.-]*\}")


def without_environment(source: Tree, resolved: Tree) -> Tree:
    """A stored source, with the value that it once gave in place of whatever would look outside the config."""
    source, values = copy.deepcopy(source), flatten(resolved)
    for key, value in flatten(source).items():
        if _looks_outside(str(value)):
            remove(source, key)
            for inner in (inner for inner in values if within(inner, key)):
                put(source, inner, as_literal(values[inner]))
    return source


def _looks_outside(text: str) -> bool:
    simpler, count = _OWN_INTERPOLATION.subn("x", text)
    return _looks_outside(simpler) if count else "${" in text


def references(source: Tree) -> set[str]:
    """The keys that interpolations read."""
    found = set()
    for key, value in flatten(source, into_lists=True).items():
        for dots, name in re.findall(r"\$\{\s*(?:oc\.select:)?(\.*)([\w.-]+)[\s\[,}]", str(value)):
            found.add(".".join([*key.split(".")[: -len(dots)], name]))
    return found


def as_literal(value: Any) -> Any:
    """A value that resolves to itself."""
    if isinstance(value, dict):
        return {key: as_literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_literal(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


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
        if section := re.search(r"node `(.*)` is not a container", str(error)):
            raise UserError(
                f"{section[1]} must hold keys, and has one value or none. In a preset, put a plain space after each "
                "colon, and leave out a section that has nothing under it."
            ) from error
        raise UserError(f"{error.full_key} cannot be resolved: {str(error).splitlines()[0]}") from error
