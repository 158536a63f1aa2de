"""Spanwise: what two or more services share, and the Python client."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spanwise.client import Client

__all__ = ["Client"]


def __getattr__(name: str) -> Any:
    """Import the client on first use, so that commands which call no service start quickly."""
    if name != "Client":
        raise AttributeError(name)
    from spanwise.client import Client

    return Client
