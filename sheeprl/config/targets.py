"""Calling what a `_target_` names."""

import importlib
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from sheeprl import scoped
from sheeprl.config.tree import Tree
from sheeprl.errors import UserError, did_you_mean


def locate(path: str, key: str) -> Callable[..., Any]:
    """The class or function at an import path, which the config holds under `key`."""
    module, _, name = path.rpartition(".")
    found = import_users_module(module, f"{key}={path}")
    if not hasattr(found, name):
        raise UserError(f"{key}={path} cannot be imported: {module} has no {name}.{did_you_mean(name, dir(found))}")
    return getattr(found, name)


def import_users_module(module: str, setting: str) -> ModuleType:
    """An error inside the module keeps its traceback."""
    if not all(part.isidentifier() for part in module.split(".")):
        raise UserError(f"{setting} cannot be imported. Start it with the name of a module, without .py or folders.")
    try:
        with scoped.working_folder_importable():
            return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise UserError(
            f"{setting} names the module {module}, which is not installed or in this folder. "
            "Run from the folder that holds it, or add that folder to PYTHONPATH."
        ) from error


def accepts(function: Callable[..., Any], argument: str) -> bool:
    return argument in inspect.signature(function).parameters


def instantiate(tree: Tree, key: str, *args: Any, **defaults: Any) -> Any:
    """Call the tree's target with the tree's other entries, after building the targets nested among them."""
    function = locate(tree["_target_"], f"{key}._target_")
    arguments = defaults | {
        name: instantiate(value, f"{key}.{name}") if isinstance(value, dict) and "_target_" in value else value
        for name, value in tree.items()
        if name not in ("_target_", "_convert_")
    }
    signature = inspect.signature(function)
    try:
        signature.bind(*args, **arguments)
    except TypeError as error:
        real = [f"{key}.{name}" for name in signature.parameters]
        unknown = [name for name in arguments if name not in signature.parameters]
        hint = did_you_mean(f"{key}.{unknown[0]}", real) if unknown else ""
        raise UserError(f"{key} does not fit {tree['_target_']}: {error}.{hint}") from error
    return function(*args, **arguments)
