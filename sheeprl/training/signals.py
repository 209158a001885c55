"""Turning Ctrl-C, a closed terminal and a scheduler's signals into a request to save and stop."""

import signal
import threading
from typing import Any, Self

from sheeprl.envs.workers import Deadline
from sheeprl.processes import STOP_SIGNALS, OwnHandler

SECONDS_TO_WAIT_FOR_AN_ENV = 10  # of the 30 that schedulers give before they kill


class StopSignals:
    """Handles the stop signals inside its block, in the main thread. A second Ctrl-C raises at once."""

    def __init__(self) -> None:
        self.received: int | None = None
        self.deadline = Deadline()
        self._seen: list[int] = []
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            numbers = [number for number in STOP_SIGNALS if not _under_nohup(number)]
            self._previous = {number: signal.signal(number, OwnHandler(self._handle)) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        for number in set(self._seen):
            if signal.Signals(number).name == "SIGUSR2" and callable(self._previous[number]):
                self._previous[number](number, None)  # submitit's requeues the job, now that it is saved

    @property
    def must_leave(self) -> bool:
        return self._seen.count(signal.SIGINT) > 1

    def _handle(self, number: int, _: object) -> None:
        self._seen.append(number)
        if number == signal.SIGINT and self.must_leave:
            raise KeyboardInterrupt
        self.received = self.received or number
        self.deadline.set_in(SECONDS_TO_WAIT_FOR_AN_ENV)


def _under_nohup(number: signal.Signals) -> bool:
    return number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
