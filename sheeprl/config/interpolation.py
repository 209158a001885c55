"""Putting values in place of `${...}`, with the resolvers that the presets use."""

import copy
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from sheeprl.config.schema import PRIVATE
from sheeprl.config.tree import Tree, flatten, get, put, remove, within
from sheeprl.config.validation import drop_keys_without_effect
from sheeprl.errors import UserError
from sheeprl.text import file_name


def _split_dmc_id(id: str) -> list[str]:
    """Two domains have underscores of their own."""
    match = re.fullmatch(r"(ball_in_cup|point_mass|humanoid_CMU|[^_]*)_?(.*)", id)
    assert match is not None
    return list(match.groups())


OmegaConf.register_new_resolver("file_name", lambda text: file_name(text), replace=True)
OmegaConf.register_new_resolver("dmc_domain", lambda id: _split_dmc_id(id)[0], replace=True)
OmegaConf.register_new_resolver("dmc_task", lambda id: _split_dmc_id(id)[1], replace=True)


_OWN_INTERPOLATION = re.compile(r"\$\{((file_name|dmc_domain|dmc_task):)?[\w.-]*\}")
_UNESCAPED = re.compile(r"(?<!\\)(\\\\)*\$\{")


def reading_outside(source: Tree, by: str = "") -> dict[str, str]:
    """The keys whose values come from outside the config, or from a key that does, and their text.

    With `by`, only that resolver counts.
    """
    texts, found = {key: str(x) for key, x in flatten(source, into_lists=True).items()}, dict[str, str]()

    def reads_outside(key: str, text: str) -> bool:
        others = _references(key, text)
        return (by in text and _looks_outside(text)) or any(within(a, b) or within(b, a) for a in others for b in found)

    while more := {key: text for key, text in texts.items() if key not in found and reads_outside(key, text)}:
        found |= more
    return found


def with_stored_values(source: Tree, stored: Tree, wanted: Sequence[str] = ("",)) -> Tree:
    """A checkpoint's source, with the value that it once gave in place of whatever would look outside the config.

    A value that is `PRIVATE` was not stored. Within the `wanted` sections it is looked up again.
    """
    source, outside, values = copy.deepcopy(source), reading_outside(source), flatten(stored, into_lists=True)
    kept = {key for key in outside if values.get(key) == PRIVATE and key.startswith(tuple(wanted))}
    for _ in outside:  # and the user's own keys that those read
        read = [other for key in kept for other in _references(key, outside[key])]
        kept |= {key for key in outside if key not in values and within(key, *read)}
    for key in outside.keys() - kept:
        put(source, key, as_literal(get(stored, key)))
        if not any(within(name, key) for name in values):
            remove(source, key)
    return source


def _looks_outside(text: str) -> bool:
    simpler, count = _OWN_INTERPOLATION.subn("x", text)
    return _looks_outside(simpler) if count else bool(_UNESCAPED.search(text))


def references(source: Tree) -> set[str]:
    """The keys that interpolations read."""
    return {other for key, x in flatten(source, into_lists=True).items() for other in _references(key, str(x))}


def _references(key: str, text: str) -> list[str]:
    found = re.findall(r"\$\{\s*(?:oc\.select:)?(\.*)([\w.-]+)[\s\[,}]", text)
    return [".".join([*key.split(".")[: -len(dots)], name]) for dots, name in found]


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
        raise UserError(f"{error.full_key} cannot be resolved: {str(error).splitlines()[0]}") from error
