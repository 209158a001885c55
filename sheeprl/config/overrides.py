"""What was typed: choices of presets, which Hydra composes, and values, which go on top of any base."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from sheeprl.config.tree import Tree, flatten, get, put, remove
from sheeprl.errors import UserError

GROUPS = ("algo", "buffer", "checkpoint", "env", "exp", "fabric", "logger", "metric", "optim")
# These hold the user's own text, which Hydra's grammar would reject for a bracket or an accent.
TEXT_KEYS = (
    "log_root",
    "root_dir",
    "exp_name",
    "run_name",
    "env.id",
    "env.action_mask_key",
    "checkpoint.resume_from",
    "checkpoint.init_from",
    "checkpoint_path",
    "output_dir",
)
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


def is_group(key: str) -> bool:
    return key.partition("@")[0] in GROUPS


def _value(key: str, text: str) -> Any:
    quoted = re.fullmatch(r"(['\"]).*\1", text)
    if key in TEXT_KEYS and not quoted and text != "null":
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
