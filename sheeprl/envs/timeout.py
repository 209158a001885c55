"""How long a run waits for an env: `env.step_timeout`, or less once the run has been told to stop."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection

_POLL_SECONDS = 0.5
_LEAST_SECONDS = 0.5  # so that a healthy env still answers after another has used up the time


class EnvTimeout(BaseException):
    """Not an Exception, which an env's own retry loop would catch."""


class Deadline:
    def __init__(self) -> None:
        self.until = math.inf
        self._alarm_at: float | None = None

    @property
    def is_set(self) -> bool:
        return self.until < math.inf

    @property
    def has_passed(self) -> bool:
        return time.monotonic() >= self.until

    def set_in(self, seconds: float) -> None:
        """For a signal handler: it shortens a wait that is under way."""
        self.until = min(self.until, time.monotonic() + seconds)
        if self._alarm_at is not None:
            self._set_alarm(self._alarm_at)

    def wait_for(self, connection: Connection, timeout: float | None, is_alive: Callable[[], bool]) -> None:
        """A process that has died leaves its end open if a child of its own holds that too."""
        end = time.monotonic() + (timeout or math.inf)
        while not connection.poll(min(_POLL_SECONDS, timeout or math.inf)):
            if not is_alive() and not connection.poll():
                raise EOFError
            if time.monotonic() >= min(end, self.until):
                raise EnvTimeout

    @contextmanager
    def alarm(self, timeout: float | None) -> Iterator[None]:
        """Only a signal can interrupt an env in this process, so this needs POSIX and the main thread."""
        if not hasattr(signal, "SIGALRM") or threading.current_thread() is not threading.main_thread():
            yield
            return
        handler, timer = signal.signal(signal.SIGALRM, _ring), signal.getitimer(signal.ITIMER_REAL)
        try:
            self._set_alarm(time.monotonic() + (timeout or math.inf))
            yield
        finally:
            self._alarm_at = None
            signal.setitimer(signal.ITIMER_REAL, *timer)
            signal.signal(signal.SIGALRM, handler)

    def _set_alarm(self, at: float) -> None:
        self._alarm_at, now = at, time.monotonic()
        seconds = min(at - now, max(self.until - now, _LEAST_SECONDS))
        if seconds < math.inf:
            signal.setitimer(signal.ITIMER_REAL, max(seconds, 1e-3))


def _ring(*_: object) -> None:
    raise EnvTimeout
