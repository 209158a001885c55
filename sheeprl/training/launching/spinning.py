"""How long torch's threads spin before they sleep. They read it when torch is imported, so this must not import it."""

import os
import sys
from pathlib import Path

_CPU_INFO = Path("/proc/cpuinfo")


def shorten() -> None:
    """By default a thread spins for milliseconds, on a core that the thread it waits for may need on a busy machine.

    Too short a spin has it asleep between any two kernels. On AMD's cores that takes a larger count to avoid.
    """
    if sys.platform == "linux" and "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000" if "AuthenticAMD" in _CPU_INFO.read_text() else "300")
