"""Calling what a `_target_` names."""

import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sheeprl.config.tree import Tree
from sheeprl.errors import UserError, did_you_mean


def find_modules_in_current_folder() -> None:
    """A console script, unlike `python script.py`, cannot import from the folder it is run in."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def locate(path: str, key: str) -> Callable[..., Any]:
    """The class or function at an import path, which the config holds under `key`."""
    from hydra.utils import get_object

    find_modules_in_current_folder()
    try:
        return get_object(path)
    except (ImportError, ValueError) as error:
        cause = error.__cause__ or error
        if not isinstance(cause, ImportError | AttributeError) and "." in path:
            raise cause from None  # the user's own module failed, and its traceback says why
        raise UserError(f"{key}={path} cannot be imported ({cause}). Give it as module.name.") from error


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
