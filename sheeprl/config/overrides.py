"""What the user typed: the command's flags, the choices of presets, and the values that go on top of them."""

import argparse
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from sheeprl.config.interpolation import as_literal
from sheeprl.config.tree import Tree, flatten, get, put, remove
from sheeprl.errors import UserError

GROUPS = ("algo", "buffer", "checkpoint", "data", "env", "exp", "exploration", "fabric", "logger", "metric", "optim")
# These hold the user's own text, which Hydra's grammar would reject for a bracket or an accent.
TEXT_KEYS = (
    "log_root",
    "root_dir",
    "exp_name",
    "run_name",
    "env.id",
    "env.action_mask_key",
    "eval.env.id",
    "eval.metric",
    "checkpoint.resume_from",
    "checkpoint.init_from",
    "checkpoint.exploration_ckpt_path",
    "data.source",
    "checkpoint_path",
    "record",
    "scenarios",
    "baselines",
    "minari",
    "output_dir",
    "out",
)
_LISTS_OF_TEXT = ("data.source", "baselines")
_REMOVE = object()


@dataclass
class Overrides:
    presets: dict[str, str] = field(default_factory=dict)  # group, or group@place -> name
    values: Tree = field(default_factory=dict)  # dotted key -> value

    def apply(self, tree: Tree) -> None:
        target = self.values.get("env.wrapper._target_")
        if target is not None and target != get(tree, "env.wrapper._target_"):
            remove(tree, "env.wrapper")  # its arguments belong to the old target
        for key, value in self.values.items():
            if value is _REMOVE:
                remove(tree, key)
            else:
                put(tree, key, value)


def parse(arguments: Sequence[str]) -> Overrides:
    overrides = Overrides()
    for argument in arguments:
        key, equals, text = argument.lstrip("+~").partition("=")
        if argument.startswith("~"):
            overrides.values[key] = _REMOVE
        elif not equals and "/" in key:
            raise UserError(
                f"{argument} needs a key: checkpoint_path= to evaluate it, or checkpoint.resume_from= to train on."
            )
        elif not equals or not key:
            raise UserError(f"Cannot read {argument!r}. Settings are typed as key=value, with no spaces around the =.")
        elif key.startswith(("hydra.", "hydra/")):
            raise UserError(f"{key} applies to sweeps only. Add -m, or place a single run with log_root and run_name.")
        elif is_group(key):
            overrides.presets[key.removesuffix("@_global_")] = text.removesuffix(".yaml")
        else:
            overrides.values |= flatten({key: _value(key, text)})
    return overrides


def of_values(given: Mapping[str, Any]) -> Overrides:
    """From Python: keys are dotted or nested, and a class or function stands for its import path."""
    overrides = Overrides()
    for key, value in given.items():
        if is_group(key := str(key).lstrip("+")) and isinstance(value, str):
            overrides.presets[key] = value
        else:
            overrides.values |= flatten({key: _plain(key, value)})
    return overrides


def _plain(key: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(name): _plain(f"{key}.{name}", item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(key, item) for item in value]
    if isinstance(value, os.PathLike):
        return as_literal(os.fspath(value))
    if "<" not in getattr(value, "__qualname__", "<"):
        return f"{value.__module__}.{value.__qualname__}"
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, str | int | float | list | None):
        raise UserError(f"{key} is a {type(value).__name__}, which a config cannot hold. Use it in a factory, as env=.")
    return value


def is_group(key: str) -> bool:
    return key.partition("@")[0] in GROUPS


def _value(key: str, text: str) -> Any:
    quoted = re.fullmatch(r"(['\"]).*\1", text)
    if key in _LISTS_OF_TEXT and re.fullmatch(r"\[[^'\"]*\]", text):
        return [name.strip() for name in text[1:-1].split(",") if name.strip()]
    structured = (key in _LISTS_OF_TEXT and re.match(r"\[['\"]", text)) or (key == "scenarios" and text[:1] == "{")
    if key in TEXT_KEYS and not quoted and text != "null" and not structured:
        return text
    try:
        (override,) = OverridesParser.create().parse_overrides([f"key={text}"])
    except HydraException as error:
        raise UserError(
            f"Cannot read the value in {key}={text}. Put text with special characters in quotes that the shell "
            f"passes on, as in \"{key}='some text'\" or \"{key}=['one','two']\"."
        ) from error
    if override.is_sweep_override():
        raise UserError(f"{key}={text} lists several values. Add -m to sweep them, or write a list as [{text}].")
    return override.value()


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def split_arguments(arguments: Sequence[str], flags: bool = True) -> argparse.Namespace:
    """Overrides and flags may come in any order. Without `flags`, only --config-dir is taken."""
    if isinstance(arguments, str):
        raise UserError(f"Give the arguments as a list, such as {arguments.split()}.")
    parser = Parser(prog="sheeprl", add_help=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--config-dir", "-cd", action="append", default=[])
    if flags:
        parser.add_argument("--help", "-h", action="store_true")
        parser.add_argument("--multirun", "-m", action="store_true")
        parser.add_argument("--cfg", "-c", choices=["job"])
    return parser.parse_intermixed_args(arguments)


def from_python(given: Sequence[str] | Mapping[str, Any]) -> tuple[Overrides, list[str]]:
    """What `sheeprl.train` was given, and the config folders among that."""
    if isinstance(given, Mapping):
        values = dict(given)
        folders = [str(values.pop("--config-dir"))] if "--config-dir" in values else []
        return of_values(values), folders
    arguments = split_arguments(given, flags=False)
    return parse(arguments.overrides), arguments.config_dir
