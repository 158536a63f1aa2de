"""Learns a structure's normal behaviour and finds changes in it, with no damage labels."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spanwise.monitoring.arrays import Monitor

__all__ = ["Monitor"]


def __getattr__(name: str) -> object:
    # Imported on first use, so that reading settings or findings does not load SciPy.
    if name != "Monitor":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from spanwise.monitoring.arrays import Monitor

    return Monitor
