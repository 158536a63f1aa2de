"""Keeps a gateway's resident memory low, since it may run on a small computer."""

import ctypes
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from spanwise.node.loops import Loop

_EVERY_S = 10.0
_M_ARENA_MAX = -8
_OPTIONAL = ("pygments", "charset_normalizer", "watchfiles")
"""httpx, Mako, NumPy and uvicorn load these, if they can, for their command lines: 12 MB."""


@contextmanager
def without_optional_libraries() -> Iterator[None]:
    """Make the imports inside this go without the optional libraries. Later ones find them."""
    hidden = [name for name in _OPTIONAL if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


def settle() -> None:
    """Free the imports' garbage, and have later collections skip all that they left."""
    gc.collect()
    gc.freeze()


def trimming() -> Loop:
    """Return a loop that gives freed memory back to the system, which glibc would keep."""
    library = ctypes.CDLL(None) if sys.platform == "linux" else None
    trim = getattr(library, "malloc_trim", None)
    if library and trim:
        library.mallopt(_M_ARENA_MAX, 1)  # each thread would have a heap, whose top is not trimmed

    def step() -> float:
        if trim:
            trim(0)
        return _EVERY_S

    return Loop("memory", step)
