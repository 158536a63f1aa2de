"""Events in the database, and the pins that keep their waveforms."""

import hashlib
import math
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from spanwise.analysis.changes import FrequencyChange, largest_fall
from spanwise.analysis.trigger import LONGEST_S, USUAL_DAYS
from spanwise.durations import DAY_S
from spanwise.errors import NotFound
from spanwise.monitoring.findings import Cause
from spanwise.node.store.database import Connection, upsert
from spanwise_edge.archive import Archive
from spanwise_edge.schema import metadata

MARGIN_S = 30
"""An event's waveform reaches this far to each side."""
KEPT_ORDINARY = 20
"""So many of a month's strongest ordinary events keep their waveforms. All would fill the disk."""
LISTED_ORDINARY = 1000
CLEAR_OFFSET = 4.0
"""A gauge is said to have moved from this many times its scatter."""

events = sa.Table(
    "events",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("structure", sa.Text, nullable=False),
    sa.Column("start", sa.Float, nullable=False),
    sa.Column("strength", sa.Float, nullable=False),
    sa.Column("extreme", sa.Boolean, nullable=False),
    sa.Column("kept", sa.Boolean, nullable=False),
    sa.Column("complete", sa.Boolean, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Index("events_by_time", "structure", "start"),
)


class ChannelPeaks(BaseModel):
    """One channel's peaks in an event. `peak` is in `unit`, the one that its sensor sent."""

    name: str
    unit: str
    peak: float
    acceleration_ms2: float | None = None
    velocity_mm_s: float | None = None
    dominant_hz: float | None = None


class Offset(BaseModel):
    """How far a gauge's level after an event is from its level before, in the unit that it sent."""

    name: str
    unit: str
    offset: float
    scatter: float | None = None
    """That of the same comparison before an extreme event, where the history allows it."""

    @property
    def clearness(self) -> float:
        """The offset in scatters. One whose scatter is unknown counts as just clear."""
        if self.scatter is None:
            return CLEAR_OFFSET
        return abs(self.offset) / self.scatter if self.scatter else math.inf if self.offset else 0


class Event(BaseModel):
    """An event on a structure: the overlapping events of its sensors' triggers."""

    id: str
    structure: str
    start: float
    end: float
    extreme_at: float | None = None
    strength: float = 0
    levels: dict[str, dict[str, float]] = {}
    """The triggers' highest levels, by sensor and channel. An ordinary event keeps none."""
    found_at: float
    """When it last grew, by the gateway's clock."""
    measured: bool = False
    counted: bool = False
    kept: bool = False
    complete: bool = False
    """No more measures will follow."""
    incident: str | None = None
    reports: int = 0
    """How many findings its incident has had."""
    channels: list[ChannelPeaks] = []
    """The strongest first."""
    offsets: list[Offset] = []
    frequencies: list[FrequencyChange] = []

    @property
    def extreme(self) -> bool:
        return self.extreme_at is not None

    @property
    def cause(self) -> Cause:
        return Cause("event", self.id)

    @property
    def peaks(self) -> dict[str, float | None]:
        """The peak acceleration and velocity of all channels, and the velocity's frequency."""
        whole = self.channels if self.measured else []  # the first seconds cannot show slow motion
        fastest = max(whole, key=lambda each: each.velocity_mm_s or 0, default=None)
        hardest = max((each.acceleration_ms2 or 0 for each in self.channels), default=0)
        return {
            "acceleration_ms2": hardest or None,
            "velocity_mm_s": fastest.velocity_mm_s if fastest else None,
            "dominant_hz": fastest.dominant_hz if fastest else None,
        }

    def to_json(self) -> dict[str, Any]:
        fall = largest_fall(self.frequencies)
        inner = {"strength", "levels", "found_at", "measured", "counted", "reports"}
        return self.model_dump(mode="json", exclude=inner) | (
            {"extreme": self.extreme, "frequency_fall": -fall.change if fall else None} | self.peaks
        )


def new_event(structure: str, start: float, end: float, found_at: float) -> Event:
    """Return an event whose id follows from its start, so it is the same when found again."""
    digest = hashlib.sha256(f"{structure} {start:.3f}".encode()).hexdigest()
    return Event(id=digest[:10], structure=structure, start=start, end=end, found_at=found_at)


def listed(db: Connection, *conditions: Any, limit: int | None = None, **where: Any) -> list[Event]:
    """Return events, the newest first."""
    query = sa.select(events.c.body).where(*conditions).order_by(events.c.start.desc())
    query = query.filter_by(**{key: value for key, value in where.items() if value is not None})
    return list(map(Event.model_validate_json, db.scalars(query.limit(limit))))


def get(db: Connection, event_id: str) -> Event:
    for event in listed(db, id=event_id):
        return event
    raise NotFound(f"there is no event {event_id[:40]!r}")


def near(db: Connection, structure: str, t: float) -> list[Event]:
    return listed(db, events.c.start.between(t - LONGEST_S, t + LONGEST_S), structure=structure)


def put(db: Connection, archive: Archive, event: Event) -> None:
    """Store an event, and pin its waveform if it is `kept`."""
    row = {name: getattr(event, name) for name in events.c.keys() if name != "body"}  # noqa: SIM118
    upsert(db, events, row | {"body": event.model_dump_json()})
    holder = f"event/{event.id}"
    archive.unpin_range(db, holder)
    if event.kept:
        end = event.end if event.measured else max(event.end, event.start + LONGEST_S)
        archive.pin_range(db, event.structure, event.start - MARGIN_S, end + MARGIN_S, holder)


def keep_strongest(db: Connection, archive: Archive, structure: str, new: list[Event]) -> None:
    """Mark which of `new` ordinary events are kept, and release or forget older ones."""
    ordinary: dict[str, Any] = {"structure": structure, "extreme": False}
    rivals = {each.id: each for each in listed(db, kept=True, **ordinary)}
    rivals |= {each.id: each for each in new}
    since = max(each.start for each in rivals.values()) - USUAL_DAYS * DAY_S
    recent = sorted((e for e in rivals.values() if e.start > since), key=lambda e: -e.strength)
    kept, unsaved = {each.id for each in recent[:KEPT_ORDINARY]}, {each.id for each in new}
    for event in rivals.values():
        event.kept = event.id in kept
        if not event.kept and event.id not in unsaved:
            put(db, archive, event)
    others = sa.select(events.c.id).filter_by(kept=False, **ordinary)
    surplus = others.order_by(events.c.start.desc()).offset(LISTED_ORDINARY)
    db.execute(events.delete().where(events.c.id.in_(surplus)))
