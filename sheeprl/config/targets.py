"""Calling what a `_target_` names."""

import importlib
import inspect
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from sheeprl import scoped
from sheeprl.config.tree import Tree, within
from sheeprl.errors import UserError, did_you_mean

_HYDRAS = ("_target_", "_args_", "_partial_", "_convert_", "_recursive_")


def locate(path: str, key: str) -> Callable[..., Any]:
    """The class, function or method at an import path, which the config holds under `key`."""
    owner, _, name = path.rpartition(".")
    try:
        found: Any = import_users_module(owner, f"{key}={path}")
    except UserError:
        if "." not in owner:
            raise
        found = locate(owner, key)
    if not hasattr(found, name):
        raise UserError(f"{key}={path} cannot be imported: {owner} has no {name}.{did_you_mean(name, dir(found))}")
    return getattr(found, name)


def import_users_module(module: str, setting: str) -> ModuleType:
    """One in the working folder wins over an installed one of its name. An error inside it keeps its traceback."""
    if not all(part.isidentifier() for part in module.split(".")):
        raise UserError(f"{setting} cannot be imported. Start it with the name of a module, without .py or folders.")
    top = module.partition(".")[0]
    local = top not in sys.modules and (Path(f"{top}.py").is_file() or Path(top, "__init__.py").is_file())
    try:
        with scoped.working_folder_importable(first=local):
            return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not within(module, str(error.name)):
            raise
        raise UserError(
            f"{setting} names the module {module}, which is not installed or in this folder. "
            "Run from the folder that holds it, or add that folder to PYTHONPATH."
        ) from error


def accepts(function: Callable[..., Any], argument: str, or_any: bool = False) -> bool:
    """By name. With `or_any`, `**kwargs` will do too."""
    parameters = inspect.signature(function).parameters
    return argument in parameters or (or_any and any(p.kind is p.VAR_KEYWORD for p in parameters.values()))


def instantiate(tree: Tree, key: str, *args: Any, **defaults: Any) -> Any:
    return call(locate(tree["_target_"], f"{key}._target_"), tree, key, *args, **defaults)


def call(function: Callable[..., Any], tree: Tree, key: str, *args: Any, **defaults: Any) -> Any:
    """Call it with the tree's entries, after building the targets nested among them."""
    args, arguments = _arguments(tree, key, args, defaults)
    signature = inspect.signature(function)
    try:
        signature.bind(*args, **arguments)
    except TypeError as error:
        real = [f"{key}.{name}" for name in signature.parameters]
        unknown = [name for name in arguments if name not in signature.parameters]
        hint = did_you_mean(f"{key}.{unknown[0]}", real) if unknown else ""
        raise UserError(f"{key} does not fit {tree['_target_']}: {error}.{hint}") from error
    return function(*args, **arguments)


def _arguments(tree: Tree, key: str, args: tuple[Any, ...], defaults: Tree) -> tuple[tuple[Any, ...], Tree]:
    build = _built if tree.get("_recursive_", True) else lambda value, _: value
    named = {name: build(value, f"{key}.{name}") for name, value in tree.items() if name not in _HYDRAS}
    return (*args, *build(tree.get("_args_", []), f"{key}._args_")), defaults | named


def _built(value: Any, key: str) -> Any:
    if isinstance(value, list):
        return [_built(item, f"{key}.{index}") for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    if "_target_" not in value:
        return {name: _built(item, f"{key}.{name}") for name, item in value.items()}
    if value.get("_partial_"):
        args, arguments = _arguments(value, key, (), {})
        return partial(locate(value["_target_"], f"{key}._target_"), *args, **arguments)
    return instantiate(value, key)
