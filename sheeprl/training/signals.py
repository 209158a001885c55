"""Turning Ctrl-C, SIGTERM and SIGUSR1 into a request to save and stop."""

import signal
import threading
from typing import Any, Self

from sheeprl.processes import STOP_SIGNALS


class StopSignals:
    """A second Ctrl-C raises KeyboardInterrupt at once. Outside the main thread Python allows no handlers."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._interrupts = 0
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._handle) for number in STOP_SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, _: object) -> None:
        self._interrupts += number == signal.SIGINT
        if self._interrupts > 1:
            raise KeyboardInterrupt
        self.received = self.received or number
