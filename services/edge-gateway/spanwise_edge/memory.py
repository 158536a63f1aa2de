"""Gives freed memory back to the system. glibc would keep what each large analysis once needed."""

import ctypes
import sys

from spanwise.node.loops import Loop

_EVERY_S = 30.0


def trimming() -> Loop:
    """Return a loop that trims the heap. With another C library it does nothing."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None

    def step() -> float:
        if trim:
            trim(0)
        return _EVERY_S

    return Loop("memory", step)
