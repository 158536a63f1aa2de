"""All that a child asks of its parent. Services use HTTP; tests put a faulty link here."""

from collections.abc import Iterator
from typing import Protocol

from spanwise.federation.sync import Answer, Call
from spanwise.federation.update import Receipt
from spanwise.uplink.meter import Meter


class Parent(Protocol):
    """Any call may raise `Unavailable`, having taken effect or not."""

    meter: Meter

    def sync(self, call: Call) -> Answer: ...

    def uploaded(self, task: str, update_id: str) -> int:
        """How many bytes of this update, or first model, the parent holds."""

    def upload(self, task: str, update_id: str, payload: bytes, offset: int) -> Receipt:
        """Send `payload` from `offset` on."""

    def download(self, task: str, part: str, offset: int) -> Iterator[bytes]:
        """From `offset` on. It ends early if the meter's limit is reached."""

    def seed(self, task: str, model_id: str, model_file: bytes, offset: int) -> None:
        """Likewise a task's first model."""

    def confer(self, task: str, move: bytes) -> bytes:
        """One move in a secure task's cohort, and the aggregator's answer."""
