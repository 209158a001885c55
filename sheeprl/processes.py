"""Child processes that never outlive their parent."""

import multiprocessing
import os
import signal
import sys
import threading
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.process import BaseProcess
from typing import Any

import cloudpickle

from sheeprl import scoped

STOP_SIGNALS = [number for number in signal.Signals if number.name[3:] in ("INT", "TERM", "HUP", "USR1", "USR2")]


def spawn(function: Callable[..., object], *args: Any) -> BaseProcess:
    """Call `function` in a fresh interpreter that starts with the stop signals ignored.

    A terminal or scheduler signals the whole process group, and the parent needs its children in order to save.
    `function` travels by cloudpickle, so it may hold classes from a script or notebook.
    """
    process = multiprocessing.get_context("spawn").Process(target=_child, args=(cloudpickle.dumps(function), *args))
    with _main_module_hidden(), _signals_blocked():
        process.start()
    return process


def end(process: BaseProcess, grace_seconds: float) -> None:
    """Wait for a child to finish by itself, then kill it."""
    try:
        process.join(grace_seconds)
    finally:
        process.kill()
        process.join()


def _child(function: bytes, *args: Any) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with scoped.output_may_close():
        cloudpickle.loads(function)(*args)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


@contextmanager
def _main_module_hidden() -> Iterator[None]:
    """Keep the child from running the user's script again, which would import torch or even start a run."""
    main = sys.modules["__main__"]
    sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


@contextmanager
def _signals_blocked() -> Iterator[None]:
    """The child inherits the block, which covers the time before it can ignore the signals."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # starting it unblocks signals, so it must not start inside the block
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)
