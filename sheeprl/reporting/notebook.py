"""The display in a notebook, which shows escape codes as they are, but can rewrite one output in place."""

import importlib
from typing import Any

from rich.console import Console

from sheeprl.reporting.display import Display

_BAR_WIDTH = 30


def open_display() -> Display:
    return NotebookDisplay() if Console().is_jupyter else Display()


class NotebookDisplay(Display):
    def __init__(self) -> None:
        super().__init__(console=Console(highlight=False, force_jupyter=False, force_terminal=False, color_system=None))

    def _keep_moving(self) -> None:
        output: Any = None
        closing = False
        while not closing:
            closing = self._closing.wait(0.5)
            if self.status.total_steps and not self.quiet:
                show = output.update if output else importlib.import_module("IPython.display").DisplayHandle().display
                show({"text/plain": self._text("ended" if closing else self.status.phase)}, raw=True)
                output = show.__self__

    def _text(self, phase: str) -> str:
        done = round(_BAR_WIDTH * min(self.status.step / self.status.total_steps, 1))
        return f"{phase:<10} {'█' * done:░<{_BAR_WIDTH}} {self._elapsed()}\n{' · '.join(self.status.figures())}"
