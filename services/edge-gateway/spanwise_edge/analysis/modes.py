"""Identifies each structure's modes every twenty minutes, and says where they changed.

The monitor tracks frequencies and raises their changes. This adds damping and shapes.
"""

from typing import Any

import numpy as np
import sqlalchemy as sa
from pydantic import BaseModel

from spanwise.analysis.changes import Location, locate, pair_modes
from spanwise.analysis.layouts import Layout
from spanwise.durations import DAY_S, HOUR_S
from spanwise.errors import BadInput, NotFound
from spanwise.monitoring.channels import MODES
from spanwise.monitoring.findings import Cause
from spanwise.node.store import state
from spanwise.node.store.database import Connection, upsert
from spanwise.signals.modes import Mode, find_modes
from spanwise.signals.ssi import mac
from spanwise.signals.types import Measurement, Reading
from spanwise_edge.analysis import stored
from spanwise_edge.archive import Archive, Sensor
from spanwise_edge.incidents import store as incident_store
from spanwise_edge.monitoring.service import MonitoringService
from spanwise_edge.schema import metadata

WINDOW_S = 1200
_LEAST_S = 300
_MOST_BEHIND_S = 3 * HOUR_S
_ALL_KEPT_S, _DAILY_KEPT_S = 2 * DAY_S, 366 * DAY_S
_MOST_TRACKED = 8
_CHANGE = Cause("change", MODES)

identifications = sa.Table(
    "identifications",
    metadata,
    sa.Column("structure", sa.Text, primary_key=True),
    sa.Column("end", sa.Float, primary_key=True),
    sa.Column("body", sa.Text, nullable=False),
)


class Identified(BaseModel):
    """The modes of one window. Each shape has a value for each of `channels`."""

    start: float
    end: float
    channels: list[str]
    modes: list[Mode]


class Tracks(BaseModel):
    """The modes whose damping and shape are channels, each as it was first found."""

    until: float | None = None
    channels: list[str] = []
    modes: dict[str, Mode] = {}


def latest(archive: Archive, structure: str, layout: Layout | None = None) -> dict[str, Any]:
    """Return the latest modes, with the position of each channel that has one."""
    with archive.database.read() as db:
        if (found := _first(db, structure, identifications.c.end.desc())) is None:
            raise NotFound(f"{structure[:200]} has no modes yet: it takes 20 minutes of vibration")
    placed = _placed(layout, found.channels).sensors_m if layout else {}
    return found.model_dump(mode="json") | {"positions_m": placed}


def identify(monitor: MonitoringService, structure: str, layout: Layout | None) -> bool:
    """Identify the next window if it is whole, and return whether it was."""
    archive, key = monitor.archive, f"tracks/{structure}"
    sensors = [each for each in archive.sensors(structure) if each.kind == "vibration"]
    channels = stored.channels_in_role(monitor.settings, sensors, "vibration")
    if layout:
        placed = _placed(layout, list(channels)).sensors_m
        channels = {name: channels[name] for name in placed} or channels
    with archive.database.read() as db:
        tracks = Tracks.model_validate(state.get(db, key, {}))
    if not channels or (start := _next_window(archive, set(channels.values()), tracks)) is None:
        return False
    tracks.until, found, readings = start + WINDOW_S, None, []
    with monitor.paused():  # its first identification falls due at the same time
        record = stored.modal_record(archive, channels, start, tracks.until)
        if record and record.duration_s >= _LEAST_S:
            modes = find_modes(record.samples, record.rate_hz)
            names = list(record.channels)
            found = Identified(start=record.start, end=record.end, channels=names, modes=modes)
            readings = _track(structure, tracks, found)
    with archive.database.write() as db:
        state.put(db, key, tracks.model_dump(mode="json"))
        stored.put(db, archive, readings)
        if found:
            _keep(db, structure, found)
    monitor.computed(readings)
    return True


def say_where(monitor: MonitoringService, structure: str, layout: Layout | None) -> None:
    """Have the incident of changed frequencies, if there is one, say where the change is."""
    archive, end = monitor.archive, identifications.c.end
    with archive.database.read() as db:
        incident = incident_store.latest(db, structure, _CHANGE)
        if incident is None or not incident.active:
            return
        # The change may have begun somewhat before it was seen.
        before = _first(db, structure, end.desc(), end <= incident.since - HOUR_S)
        before = before or _first(db, structure, end, end <= incident.since)
        after = _first(db, structure, end.desc(), end > incident.since)
    if before is None:
        location = Location(reason="no shapes were identified before the change")
    elif after is None or after.start < incident.since:
        location = Location(reason="the shapes take 20 minutes of vibration after the change")
    elif before.channels != after.channels:
        location = Location(reason="the channels before and after the change differ")
    else:
        try:
            placed = layout and _placed(layout, after.channels)
            location = locate(before.modes, after.modes, after.channels, placed)
        except BadInput as error:
            location = Location(reason=str(error))
    if (text := location.describe()) != incident.where:
        monitor.incidents.say_where(incident.id, text)


def _next_window(archive: Archive, sensors: set[Sensor], tracks: Tracks) -> float | None:
    now, newest = archive.clock(), max(sensor.last for sensor in sensors)
    sending = [sensor.last for sensor in sensors if abs(now - sensor.heard) < stored.STOPPED_S]
    start = max(tracks.until or 0, newest - _MOST_BEHIND_S, min(each.first for each in sensors))
    if newest < start + _LEAST_S or min(sending, default=np.inf) < start + WINDOW_S:
        return None
    structure = next(iter(sensors)).structure
    start = min(stored.first_time(archive, structure, (s.sensor for s in sensors), start), newest)
    is_whole = min(sending, default=newest) >= start + WINDOW_S
    return start if is_whole or (not sending and abs(now - start) > WINDOW_S) else None


def _track(structure: str, tracks: Tracks, found: Identified) -> list[Measurement]:
    """Return each tracked mode's damping, and how like its first shape it is, as percentages."""
    if not set(found.channels) <= set(tracks.channels):
        tracks.channels, tracks.modes = found.channels, {}
    if found.channels != tracks.channels:
        return []
    paired = [new for _, new in pair_modes(list(tracks.modes.values()), found.modes)]
    fresh = [mode for mode in found.modes if not mode.tone and mode not in paired]
    for mode in sorted(fresh, key=lambda mode: -mode.prominence_db):
        if len(tracks.modes) < _MOST_TRACKED:
            tracks.modes.setdefault(f"{mode.hz:.3g} Hz", mode)
    names, values = {mode: name for name, mode in tracks.modes.items()}, {}
    for first, mode in pair_modes(list(names), found.modes):
        values[f"damping {names[first]}"] = mode.damping
        if len(found.channels) > 1:
            values[f"shape {names[first]}"] = mac(np.array(first.shape), np.c_[list(mode.shape)])[0]
    return [
        Measurement(structure, name, Reading(found.end, 100 * float(value), "%"))
        for name, value in values.items()
    ]


def _placed(layout: Layout, channels: list[str]) -> Layout:
    """Return the layout with a position for each channel that it names, or whose sensor it does."""
    given = layout.sensors_m
    found = {name: given.get(name, given.get(name.partition("/")[0])) for name in channels}
    placed = {name: at for name, at in found.items() if at is not None}
    return layout.model_copy(update={"sensors_m": placed})


def _first(db: Connection, structure: str, order: Any, *conditions: Any) -> Identified | None:
    query = sa.select(identifications.c.body).filter_by(structure=structure).where(*conditions)
    body = db.scalar(query.order_by(order).limit(1))
    return Identified.model_validate_json(body) if body else None


def _keep(db: Connection, structure: str, found: Identified) -> None:
    """Store a window's modes. Of older ones, only the first of each day stays, for a year."""
    row = {"structure": structure, "end": found.end, "body": found.model_dump_json()}
    upsert(db, identifications, row)
    end, own = identifications.c.end, identifications.c.structure == structure
    daily = sa.select(sa.func.min(end)).where(own, end > found.end - _DAILY_KEPT_S)
    daily = daily.group_by(sa.cast(end / DAY_S, sa.Integer))
    db.execute(
        identifications.delete().where(own, end < found.end - _ALL_KEPT_S, end.not_in(daily))
    )
