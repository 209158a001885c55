"""Starting, watching and ending the processes of a machine's other ranks."""

import multiprocessing.connection
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess

from sheeprl import processes
from sheeprl.errors import Interrupted, RunError

_SECONDS_TO_NOTICE_A_DEAD_RANK = 20


@contextmanager
def other_local_ranks(run_rank: Callable[[int], None], count: int) -> Iterator[None]:
    """Ranks 1 to count - 1 run beside the block."""
    if count == 1:
        yield
        return
    children, over, grace = [processes.spawn(run_rank, rank) for rank in range(1, count)], threading.Event(), 0
    threading.Thread(target=_exit_if_one_dies, args=(children, over), daemon=True).start()
    try:
        with _stop_signals_passed_to(children):
            yield
        grace = 10
    except (Interrupted, RunError):
        grace = 10
        raise
    finally:
        over.set()
        for child in children:
            processes.end(child, grace)


def _exit_if_one_dies(children: list[BaseProcess], over: threading.Event) -> None:
    """Gloo notices a dead peer by itself, but NCCL and the first rendezvous would wait for half an hour."""
    multiprocessing.connection.wait([child.sentinel for child in children])
    if not over.wait(_SECONDS_TO_NOTICE_A_DEAD_RANK) and any(child.exitcode for child in children):
        print("Another rank has died, so the run stops. Resume it if it has a checkpoint.", file=sys.stderr, flush=True)
        os._exit(1)


@contextmanager
def _stop_signals_passed_to(children: list[BaseProcess]) -> Iterator[None]:
    """While this rank waits for one whose env hangs, it runs no Python handler. A thread can still tell that rank."""
    if os.name != "posix" or threading.current_thread() is not threading.main_thread():
        yield
        return

    def pass_on() -> None:
        while numbers := reader.recv(64):
            for child in children if set(numbers) & set(processes.STOP_SIGNALS) else []:
                with suppress(OSError):
                    child.terminate()

    reader, writer = socket.socketpair()
    writer.setblocking(False)
    thread, previous = threading.Thread(target=pass_on, daemon=True), signal.set_wakeup_fd(writer.fileno())
    thread.start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        writer.close()
        thread.join()
        reader.close()
