"""The flags of the `sheeprl` command."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from sheeprl.config import overrides
from sheeprl.errors import UserError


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


def from_python(given: Sequence[str] | Mapping[str, Any]) -> tuple[overrides.Overrides, list[str]]:
    """What `sheeprl.train` was given, and the config folders among that."""
    if isinstance(given, Mapping):
        values = dict(given)
        folders = [str(values.pop("--config-dir"))] if "--config-dir" in values else []
        return overrides.of_values(values), folders
    arguments = split_arguments(given, flags=False)
    return overrides.parse(arguments.overrides), arguments.config_dir
