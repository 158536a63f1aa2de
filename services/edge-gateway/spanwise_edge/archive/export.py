"""Exports stored data as image files, or as CSV that `spanwise import` reads back."""

import math
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

import numpy as np

from spanwise.errors import BadInput, NotFound
from spanwise.signals.csv_titles import csv_header
from spanwise.signals.files.writing import csv_rows
from spanwise.signals.types import Frame
from spanwise_edge.archive import align, queries, streams
from spanwise_edge.archive.archive import Archive
from spanwise_edge.archive.chunks import sample_type
from spanwise_edge.archive.streams import Sensor

_VALUES_AT_ONCE = 1 << 20
Piece = tuple[np.ndarray, dict[str, np.ndarray]]
"""Times, and the values of some columns at those times."""


def as_csv(
    archive: Archive,
    structure: str,
    kind: str | None = None,
    sensors: Sequence[str] | None = None,
    start: float = -math.inf,
    end: float = math.inf,
) -> Iterator[bytes]:
    """Return CSV in pieces: vibration on one grid, or readings at their own times.

    Nothing is interpolated over a gap.
    With no `kind` it is vibration, if the sensors have any.
    """
    chosen = choose(archive, structure, sensors, start, end)
    kind = kind or ("vibration" if any(s.kind == "vibration" for s in chosen) else "reading")
    if kind not in ("vibration", "reading"):
        raise BadInput("CSV holds the kinds `vibration` and `reading`")
    chosen = [sensor for sensor in chosen if sensor.kind == kind]
    if not chosen:
        raise NotFound(f"{structure} has no {kind} data for those sensors and times")
    names = {_column(s, *pair) for s in chosen for pair in zip(s.channels, s.units, strict=True)}
    start = max(start, min(sensor.first for sensor in chosen))
    end = min(end, max(sensor.last for sensor in chosen) + 1e-3)
    pieces = (_vibration if kind == "vibration" else _readings)(archive, chosen, start, end)
    return _lines(sorted(names), pieces)


def save_frames(
    archive: Archive,
    structure: str,
    sensors: Sequence[str] | None,
    start: float,
    end: float,
    folder: Path,
) -> int:
    """Save frames in a folder for each camera, named by time and SHA-256; return their count."""
    cameras = {
        s.sensor for s in choose(archive, structure, sensors, start, end) if s.kind == "image"
    }
    count = 0
    for sensor, sha256, t in archive.frame_index(structure, start, end):
        found = archive.frame(sha256) if sensor in cameras else None
        if found is not None and isinstance(found.value, Frame):
            name = f"{datetime.fromtimestamp(t, UTC):%Y%m%dT%H%M%SZ}-{sha256}"
            (folder / sensor).mkdir(parents=True, exist_ok=True)
            (folder / sensor / f"{name}.{image_type(found.value)}").write_bytes(found.value.data)
            count += 1
    return count


def image_type(frame: Frame) -> str:
    return "png" if frame.data.startswith(b"\x89PNG") else "jpeg"


def choose(
    archive: Archive, structure: str, sensors: Sequence[str] | None, start: float, end: float
) -> list[Sensor]:
    known = archive.sensors(structure, removed=True)
    if not known:
        stored = ", ".join(sorted({sensor.structure for sensor in archive.sensors()})) or "none"
        raise NotFound(f"nothing is stored for {structure}; the structures are: {stored}")
    if unknown := set(sensors or ()) - {sensor.sensor for sensor in known}:
        raise NotFound(f"{structure} has no sensor {', '.join(sorted(unknown))}")
    return [
        s
        for s in known
        if (not sensors or s.sensor in sensors) and s.first < end and s.last >= start
    ]


def _column(sensor: Sensor, channel: str, unit: str) -> str:
    name = sensor.sensor if sensor.kind == "reading" else f"{sensor.sensor}/{channel}"
    return f"{name} ({unit})"


def _vibration(archive: Archive, chosen: list[Sensor], start: float, end: float) -> Iterator[Piece]:
    structure, names = chosen[0].structure, sorted({sensor.sensor for sensor in chosen})
    rate_hz = max(sensor.rate_hz or 0 for sensor in chosen)
    span_s = _VALUES_AT_ONCE / sum(len(sensor.channels) for sensor in chosen) / rate_hz
    while start < end:
        with archive.database.read() as db:
            start = align.next_time(db, streams.select(db, structure, "vibration", names), start)
            stop = min(start + span_s, end)
            record = (
                align.record(db, structure, start, stop, names, None, 0) if start < end else None
            )
        if record is not None:
            samples = record.samples.astype(sample_type(record.rate_hz))
            present = ~np.isnan(samples).all(axis=0)
            t = record.start + np.flatnonzero(present) / record.rate_hz
            columns = (f"{c} ({u})" for c, u in zip(record.channels, record.units, strict=True))
            yield t, dict(zip(columns, samples[:, present], strict=True))
        start = stop


def _readings(archive: Archive, chosen: list[Sensor], start: float, end: float) -> Iterator[Piece]:
    with archive.database.read() as db:
        known = streams.select(db, chosen[0].structure, "reading", {s.sensor for s in chosen})
    pieces = math.ceil(sum(sensor.samples for sensor in chosen) * len(chosen) / _VALUES_AT_ONCE)
    edges = np.linspace(start, end, pieces + 1).tolist()
    for low, high in pairwise(edges):
        with archive.database.read() as db:
            found = [queries.readings_between(db, row, low, high) for row in known]
        t = np.unique(np.concatenate([times for times, _ in found]))
        columns = {}
        for row, (times, values) in zip(known, found, strict=True):
            name = f"{row.sensor} ({streams.layout_of(row.layout)[1][0]})"
            columns[name] = np.full(len(t), np.nan)
            columns[name][np.searchsorted(t, times)] = values
        yield t, columns


def _lines(names: list[str], pieces: Iterable[Piece]) -> Iterator[bytes]:
    yield csv_header(["time", *names])
    for t, columns in pieces:
        times, absent = np.rint(t * 1e6).astype("datetime64[us]"), np.full(len(t), np.nan)
        yield csv_rows(times, [columns.get(name, absent) for name in names])
