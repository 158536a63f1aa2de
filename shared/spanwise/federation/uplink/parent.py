"""What a child asks of its parent, and the meter of what their link carries."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from spanwise.errors import Unavailable
from spanwise.federation.payload import Bytes
from spanwise.federation.sync import Answer, Call, EnclosedUpdate
from spanwise.federation.update import Receipt

_LEAST_MEASURED_BYTES = 32_000
"""A shorter transfer shows the round trip, and not the rate."""
_MEMORY_S = 4.0


class BudgetSpent(Unavailable):
    """A transfer stopped where today's bytes ran out, and will resume from there."""


@dataclass
class Rate:
    """The speed of recent transfers, weighted by duration, so that a slow one outweighs a burst."""

    size_bytes: float = 0.0
    duration_s: float = 0.0

    def note(self, size_bytes: int, duration_s: float) -> None:
        if size_bytes >= _LEAST_MEASURED_BYTES:
            kept = 0.5 * _MEMORY_S / max(self.duration_s, _MEMORY_S)
            self.size_bytes = kept * self.size_bytes + size_bytes
            self.duration_s = kept * self.duration_s + max(duration_s, 1e-4)

    @property
    def bytes_per_s(self) -> float | None:
        return self.size_bytes / self.duration_s if self.duration_s else None


@dataclass
class Meter:
    """Counts the bytes that a link carries, and measures its speed."""

    up: Rate = field(default_factory=Rate)
    down: Rate = field(default_factory=Rate)
    model_bytes: int = 0
    """Of updates and models, both ways, whether or not they arrived."""
    call_bytes: int = 0
    """Of everything else."""
    limit: float = math.inf
    """Transfers stop when `model_bytes` reaches this."""

    def room(self, wanted_bytes: int) -> int:
        """Return how much of a transfer may go now."""
        if self.model_bytes >= self.limit:
            raise BudgetSpent("today's byte budget is spent")
        return math.ceil(min(wanted_bytes, self.limit - self.model_bytes))


class Parent(Protocol):
    """The calls that a child makes. Any may raise `Unavailable`, having taken effect or not."""

    meter: Meter

    def sync(self, call: Call) -> Answer: ...

    def sync_with(self, call: Call, updates: Sequence[EnclosedUpdate]) -> Answer:
        """Send updates within a sync call. The answer's slots show which were taken."""

    def uploaded(self, task: str, update_id: str) -> int:
        """Return how many bytes of this update, or first model, the parent holds."""

    def upload(self, task: str, update_id: str, payload: Bytes, offset: int) -> Receipt:
        """Send `payload` from `offset` on."""

    def download(self, task: str, part: str, offset: int) -> Iterator[bytes]:
        """Yield a part from `offset` on. It ends early if the meter's limit is reached."""

    def seed(self, task: str, model_id: str, model_file: bytes, offset: int) -> None:
        """Send a task's first model from `offset` on."""

    def confer(self, task: str, move: bytes) -> bytes:
        """Make one move in a secure task's cohort, and return the aggregator's answer."""
