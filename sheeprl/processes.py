"""Child processes that never outlive their parent."""

import functools
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import cloudpickle

from sheeprl import scoped
from sheeprl.errors import UserError

_CPU_INFO = Path("/proc/cpuinfo")
STOP_SIGNALS = [number for number in signal.Signals if number.name[3:] in ("INT", "TERM", "HUP", "USR1", "USR2")]


def spawn(function: Callable[..., object], *args: Any) -> BaseProcess:
    """Call `function` in a fresh interpreter, which leads a process group and takes no notice of the stop signals.

    A scheduler may signal every process of a job, and the parent needs its children in order to save.
    `function` travels by cloudpickle, so it may hold classes from a script or notebook.
    """
    try:
        pickled = cloudpickle.dumps(function)
    except (TypeError, pickle.PicklingError) as error:
        raise UserError(
            f"The env's factory or class cannot be sent to another process ({error}). Make that object inside it, or "
            "set env.sync_env=True and use one device."
        ) from error
    process = multiprocessing.get_context("spawn").Process(target=_child, args=(pickled, *args))
    with _main_module_hidden(), _signals_blocked():
        process.start()
    return process


def end(process: BaseProcess, grace_seconds: float) -> None:
    """Wait for a child to finish by itself, then kill it and whatever it has started."""
    try:
        process.join(grace_seconds)
    finally:
        process.kill()
        _kill_group(process.pid)
        process.join()


def _kill_group(leader: int | None) -> None:
    if leader and os.name == "posix":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)


class OwnHandler(functools.partial):
    """A signal handler that a forked child does not inherit, so that an env can terminate one."""


def _before_fork() -> None:
    own = [number for number in STOP_SIGNALS if isinstance(signal.getsignal(number), OwnHandler)]
    _forking.blocked = set(own) - signal.pthread_sigmask(signal.SIG_BLOCK, own)  # until the child has let go of them


def _after_fork(in_child: bool) -> None:
    for number in _forking.blocked if in_child else []:
        signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _forking.blocked)


_forking = threading.local()
if os.name == "posix":
    os.register_at_fork(
        before=_before_fork, after_in_parent=lambda: _after_fork(False), after_in_child=lambda: _after_fork(True)
    )


def _child(function: bytes, *args: Any) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, OwnHandler(lambda *_: None))  # what is ignored outright stays so in an env's programs
    multiprocessing.set_start_method(None, force=True)  # an env's own processes start as they would anywhere
    if os.name == "posix":
        os.setpgrp()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with scoped.output_may_close():
        cloudpickle.loads(function)(*args)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    _kill_group(os.getpid())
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
    """The child inherits the block, which covers the time before it has its handlers."""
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


def shorten_thread_spinning() -> None:
    """Call it before torch is imported.

    By default a thread spins for milliseconds, on a core that the thread it waits for may need on a busy machine.
    Too short a spin has it asleep between any two kernels. On AMD's cores that takes a larger count to avoid.
    """
    if sys.platform == "linux" and "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000" if "AuthenticAMD" in _CPU_INFO.read_text() else "300")
