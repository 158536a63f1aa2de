"""The waveforms and frames that a person at the cloud asks for, made small enough for the link."""

import math
import zlib
from typing import Any, NamedTuple

from spanwise.errors import NotFound, TooLarge
from spanwise.federation.orders.bodies import FrameRequest, WaveformRequest
from spanwise.signals.types import Frame
from spanwise_edge.archive import Archive, export
from spanwise_edge.cameras import sightings
from spanwise_edge.incidents.service import Incidents

_MOST_BYTES = 1_000_000
_BUDGET_SHARE = 0.01
"""Of a day's budget. A record puts off the link's routine calls, by 1.6 hours at this size."""
_SIDES_PX = (1920, 1280, 640, 320, 160)


class RecordFile(NamedTuple):
    """A gzipped CSV file or a JPEG, and what the order's result says of it."""

    data: bytes
    about: dict[str, Any]


def most_bytes(daily_budget_mb: float | None) -> int:
    return int(min(_MOST_BYTES, _BUDGET_SHARE * 1e6 * (daily_budget_mb or math.inf)))


def waveform(archive: Archive, structure: str, asked: WaveformRequest, most: int) -> RecordFile:
    """Return what `spanwise export` would write, gzipped."""
    packer, data = zlib.compressobj(wbits=31), b""
    for lines in export.as_csv(archive, structure, None, asked.sensors, asked.start, asked.end):
        if len(data := data + packer.compress(lines)) > most:
            break
    if len(data := data + packer.flush()) > most:
        raise TooLarge(f"this link takes {most:,} bytes a record: ask for less time or one sensor")
    return RecordFile(data, {})


def frame(
    archive: Archive, incidents: Incidents, structure: str, asked: FrameRequest, most: int
) -> RecordFile:
    """Return a frame as an upright JPEG, without the file's own metadata."""
    sha256, about = asked.frame, {}
    if asked.incident:
        alarms = incidents.get(asked.incident).worst_frames()
        for each in [a for a in alarms if a.frame[:8] not in asked.held][asked.rank :][:1]:
            sha256, about = each.frame, {"label": each.label, "score": each.score}
    if asked.sensor:
        until = math.inf if asked.at is None else math.nextafter(asked.at, math.inf)
        taken = archive.frame_index(structure, -math.inf, until)
        sha256 = next((digest for name, digest, _ in reversed(taken) if name == asked.sensor), None)
    found = archive.frame(sha256) if sha256 else None
    if found is None or found.structure != structure or not isinstance(found.value, Frame):
        raise NotFound(f"no such frame of {structure} is stored")
    for side_px in _SIDES_PX:
        if len(data := sightings.picture(found.value.data, side_px)) <= most:
            taken_by = {"frame": sha256, "sensor": found.sensor, "t": found.value.t}
            return RecordFile(data, taken_by | about)
    raise TooLarge(f"this link takes {most:,} bytes a record, which is too little for a frame")
