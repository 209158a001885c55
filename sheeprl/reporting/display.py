"""The progress display and the package's messages, in a terminal or a notebook."""

import importlib
import logging
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from statistics import fmean
from typing import Any, Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from sheeprl.envs.info import ACHIEVEMENTS
from sheeprl.text import figure, printable

PLAIN_LINE_SECONDS = 15.0
_RATE_SECONDS = 60  # rates and the ETA look this far back
_BAR_WIDTH = 30


class Status:
    """Where the run stands. The loop writes it, and the display's thread reads it."""

    def __init__(self) -> None:
        self.phase = "starting"
        self.step = self.total_steps = self.updates = self.total_updates = 0
        self.returns: deque[float] = deque(maxlen=10)
        self.infos: dict[str, deque[float]] = {}
        self.seconds: dict[str, float] = {}  # spent on each task since the first update
        self._history: deque[tuple[float, int, int]] = deque()

    def add_episode(self, total_reward: float, info: Mapping[str, float]) -> None:
        self.returns.append(total_reward)
        for key, value in info.items():
            if not key.startswith(ACHIEVEMENTS):  # too many for a line
                self.infos.setdefault(key, deque(maxlen=self.returns.maxlen)).append(value)

    def advance(self, step: int, updates: int) -> None:
        now = time.monotonic()
        self.step, self.updates = step, updates
        if not self._history or now - self._history[-1][0] > 0.2:
            self._history.append((now, step, updates))
        while len(self._history) > 2 and now - self._history[1][0] > _RATE_SECONDS:
            self._history.popleft()

    def restart_clock(self) -> None:
        """What came before, such as prefill and compiling, says nothing of the pace to come."""
        self._history = deque()

    def figures(self) -> list[str]:
        if not self.total_steps:
            return []
        history, returns = list(self._history), list(self.returns)
        seconds, steps, updates = (
            (b - a for a, b in zip(history[0], history[-1], strict=True)) if history else (0, 0, 0)
        )
        left, spent = None, sum(self.seconds.values())
        if updates:
            left = max(self.total_updates - self.updates, 0) * seconds / updates
        elif steps and self.updates >= self.total_updates:
            left = max(self.total_steps - self.step, 0) * seconds / steps
        return [
            f"step {self.step:,}/{self.total_steps:,}",
            f"{self.updates:,} updates",
            f"{updates / seconds:.3g} updates/s" if updates else "- updates/s",
            f"return {figure(fmean(returns))}" if returns else "return -",
            *(
                f"{printable(key)} {figure(fmean(values))}"
                for key, kept in list(self.infos.items())
                if (values := list(kept))
            ),
            *[", ".join(f"{task} {own / spent:.0%}" for task, own in self.seconds.items() if spent)] * bool(spent),
            "ETA -" if left is None else f"ETA {timedelta(seconds=round(left))}",
        ]


class Display(logging.Handler):
    """While it is open it prints the package's log, each warning once. Text is never read as markup."""

    def __init__(self, quiet: bool = False, console: Console | None = None) -> None:
        super().__init__()
        self.quiet = quiet
        self.status = Status()
        self.console = console or Console(highlight=False, force_jupyter=False)
        self.live = self.console.is_terminal and not self.console.is_dumb_terminal
        self.started = time.monotonic()
        self._warned: set[str] = set()
        self._spinner = Spinner("dots", style="cyan")
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_moving, daemon=True)

    def __enter__(self) -> Self:
        logger = logging.getLogger("sheeprl")
        self._logger_was = logger.level, logger.propagate
        logger.addHandler(self)
        logger.setLevel(logging.INFO)
        logger.propagate = False
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join()
        logger = logging.getLogger("sheeprl")
        logger.removeHandler(self)
        logger.setLevel(self._logger_was[0])
        logger.propagate = self._logger_was[1]

    def emit(self, record: logging.LogRecord) -> None:
        message = printable(record.getMessage())
        if record.levelno < logging.WARNING:
            self.say(message)
        elif message not in self._warned:
            self._warned.add(message)
            if self.live:
                self.console.print(Text(message, style="yellow"), soft_wrap=True)
            else:
                print(message, file=sys.stderr, flush=True)

    def say(self, message: str | Text) -> None:
        """Lines are left unwrapped, so that a path or a command can be copied."""
        if not self.quiet:
            self.console.print(Text(printable(message)) if isinstance(message, str) else message, soft_wrap=True)

    @contextmanager
    def during(self, phase: str) -> Iterator[None]:
        before, self.status.phase = self.status.phase, phase
        try:
            yield
        finally:
            self.status.phase = before

    def _keep_moving(self) -> None:
        if self.live and not self.quiet:
            with Live(console=self.console, auto_refresh=False, transient=True) as live:
                while not self._closing.wait(0.25):
                    live.update(self._render(), refresh=True)
        while not self._closing.wait(PLAIN_LINE_SECONDS):
            self.say(" | ".join([f"[{self._elapsed()}] {self.status.phase}", *self.status.figures()]))

    def _elapsed(self) -> timedelta:
        return timedelta(seconds=round(time.monotonic() - self.started))

    def _render(self) -> RenderableType:
        status = self.status
        line = Table.grid(padding=(0, 1))
        bar = ProgressBar(status.total_steps or None, status.step, width=max(10, min(self.console.width - 30, 70)))
        share = f"{min(status.step / status.total_steps, 1):4.0%}" if status.total_steps else ""
        line.add_row(self._spinner, Text(f"{status.phase:<10}", style="bold"), bar, share, str(self._elapsed()))
        return Group(line, Text("  " + " · ".join(status.figures())))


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
