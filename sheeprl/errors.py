"""The ways a command ends early. `cli` turns each into an exit code."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

from sheeprl.text import printable


class UserError(ValueError):
    """A mistake in what the user gave. The message names the cause and the fix."""

    def __str__(self) -> str:
        return printable(super().__str__())


class RunError(RuntimeError):
    """A run cannot go on, for a reason that the message explains without a traceback."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after its checkpoint was written."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest known name; empty if none is near."""
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that one of the package's extras installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f"The {extra} extra is not installed (no module {error.name}). Install sheeprl again with it. "
            f'In a clone, that is: pip install ".[{extra}]"'
        ) from error
