"""The work of keeping one configured result up to date, and the state that it saves."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar

from pydantic import BaseModel

from spanwise.node.store import state
from spanwise.node.store.database import Connection
from spanwise.settings import Settings
from spanwise.signals.types import Measurement
from spanwise_edge.analysis import stored
from spanwise_edge.analysis.stored import ChannelReader, StoredChannel
from spanwise_edge.archive.chunks import Chunk

SLOT_S = 600
"""Fatigue and cables give one value for each of these."""


class Progress(BaseModel):
    """How far a result has been computed."""

    recipe: str = ""
    """A hash of its settings, and of those of the results that it is made from."""
    until: float | None = None
    history_until: float | None = None
    """Values before this time were computed from history, and are no news."""
    imports: int = 0
    """How many of the structure's imports it has allowed for."""


@dataclass
class Turn:
    """What one turn of a job has to store, and then to tell."""

    chunks: list[Chunk] = field(default_factory=list)
    news: list[Measurement] = field(default_factory=list)
    erase: bool = False
    """The stored history is wrong, and goes first."""
    behind: bool = False


P = TypeVar("P", bound=Progress)


class Job(ABC, Generic[P]):
    """One result. `advance` only reads, and the caller stores its turn together with `saved`."""

    kind: ClassVar[str]
    is_judged: ClassVar[bool] = True
    """Whether it is monitored like a sensor. If not, only fixed limits apply to it."""

    def __init__(self, name: str, sources: Sequence[str], recipe: str, saved: P) -> None:
        self.name = name
        self.sources = sources
        self.recipe = recipe
        self.saved = saved
        self.problem: str | None = None
        self.is_waiting = False
        """Whether the problem is only that a source has no data yet."""

    @abstractmethod
    def advance(self, reader: ChannelReader, sources: Sequence[StoredChannel]) -> Turn | None:
        """Compute a bounded piece of what is new, or return None if nothing is."""

    def rewind(self, t: float) -> None:
        """Note that a source has new data from `t` on, which may lie behind `until`."""

    def load(self, db: Connection, structure: str) -> None:
        self.saved = self.saved.model_validate(state.get(db, self._key(structure), {}))

    def save(self, db: Connection, structure: str) -> None:
        state.put(db, self._key(structure), self.saved.model_dump(mode="json"))

    def _key(self, structure: str) -> str:
        return f"results/{structure}/{self.kind}/{self.name}"


def recipe_of(settings: Settings, *inner: str) -> str:
    text = settings.model_dump_json(exclude_defaults=True) + "".join(inner)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def next_slot(
    reader: ChannelReader, source: StoredChannel, until: float | None
) -> tuple[float, float] | None:
    """Return the next slot that holds data and is whole, or is the last of a stopped sensor."""
    start = source.first if until is None else until
    if start >= source.end - stored.TICK_S / 2:
        return None
    if source.end < _slot_end(start) and not reader.has_stopped(source):
        return None
    end = _slot_end(start := reader.next_time(source, start))
    if source.end < end and not reader.has_stopped(source):
        return None
    return start, min(end, source.end)


def _slot_end(t: float) -> float:
    return (math.floor((t + stored.TICK_S) / SLOT_S) + 1.0) * SLOT_S
