"""Imports logger files into the archive. Listeners are not told, so old events raise no alarm."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import compress
from pathlib import Path
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo

import numpy as np

from spanwise.errors import BadInput, Conflict, TooLarge
from spanwise.node.store.database import Connection
from spanwise.signals import units, wire
from spanwise.signals.files import Block, Options, read_blocks
from spanwise.signals.files.source import Notify
from spanwise.signals.types import Measurement, Record
from spanwise.signals.values import unix_seconds
from spanwise_edge.archive import quota, streams, summaries, tables
from spanwise_edge.archive.archive import Archive
from spanwise_edge.archive.chunks import SLOW_HZ, Chunk, chunk_of, reading_name, series_chunk

_SLOW_QUANTITIES = ("temperature", "humidity", "frequency")
_NOT_IN_NAMES = str.maketrans("/\\+#", "____")
_BLOCK_VALUES = 1 << 16
_SERIES_POINTS = 1 << 12


class Column(NamedTuple):
    """Where one column of a file is stored."""

    row: int
    sensor: str
    channel: str | None
    """The channel's name; None for a slow channel, which is a sensor of its own."""
    unit: str


@dataclass(frozen=True)
class Placement:
    """The structure, sensor, names and units under which a file's columns are stored."""

    structure: str
    sensor: str | None = None
    kind: str | None = None
    start: float | None = None
    units: Mapping[str, str] = field(default_factory=dict)
    """The unit of each column. The key "" is for every column that states none."""
    names: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def written(
        cls,
        structure: str,
        sensor: str | None,
        kind: str | None,
        unit_pairs: Sequence[str],
        name_pairs: Sequence[str],
        start: str | None,
        time_zone: str | None,
    ) -> Self:
        """Return the placement that a command's options give, where a pair is `COLUMN=VALUE`."""
        if kind not in (None, "vibration", "reading"):
            raise BadInput("--kind must be vibration or reading")
        given = {column: units.require(unit) for column, unit in _pairs(unit_pairs).items()}
        if "" in (names := _pairs(name_pairs)):
            raise BadInput("write --name COLUMN=NAME")
        t = None if start is None else unix_seconds(start, ZoneInfo(time_zone or "UTC"))
        return cls(wire.name(structure), sensor and wire.name(sensor), kind, t, given, names)

    def columns(self, block: Block) -> list[Column]:
        found = [self._column(block, row) for row in range(len(block.channels))]
        if len({(column.sensor, column.channel) for column in found}) < len(found):
            raise BadInput("two columns would get one name: part them with --name COLUMN=NAME")
        return found

    def records(self, block: Block) -> Iterator[tuple[str, Record]]:
        """Yield each sensor's vibration in records of a bounded size, in the file's units."""
        by_sensor = defaultdict(list)
        for column in self.columns(block):
            if column.channel is not None:
                by_sensor[column.sensor].append(column)
        for record in block.records() if by_sensor else ():
            for sensor, own in by_sensor.items():
                own.sort(key=lambda column: column.channel or "")
                rows, _, channels, each = zip(*own, strict=True)
                length = max(256, _BLOCK_VALUES // len(rows))
                for first in range(0, record.samples.shape[1], length):
                    samples = record.samples[rows, first : first + length]
                    if not np.isnan(samples).all():
                        start = record.start + first / record.rate_hz
                        yield sensor, Record(start, record.rate_hz, channels, each, samples)

    def _column(self, block: Block, row: int) -> Column:
        title = block.channels[row]
        unit = self.units.get(title) or block.units[row] or self.units.get("")
        if not unit:
            raise BadInput(
                f"the column {title!r} has no unit: give --unit UNIT for all such columns, "
                "or --unit COLUMN=UNIT; `raw` stores the values unconverted"
            )
        sensor, channel = self.sensor, self.names.get(title) or title.removeprefix("'")
        if channel.count("/") == 1 and (title in self.names or sensor is None):
            sensor, channel = channel.split("/")
        if self.kind == "reading" or (self.kind is None and is_slow(block, row, unit)):
            return Column(
                row, _name(reading_name(sensor, channel) if sensor else channel), None, unit
            )
        return Column(row, _name(sensor or "logger"), _name(channel), unit)


@dataclass
class Imported:
    samples: int = 0
    new_samples: int = 0
    start: float = np.inf
    end: float = -np.inf
    sensors: set[str] = field(default_factory=set)


def import_file(
    archive: Archive,
    path: Path,
    place: Placement,
    options: Options,
    quota_bytes: int,
    notify: Notify,
    overwrite: bool = False,
) -> Imported:
    """Import a file, committing a piece at a time. A second import stores only what is missing."""
    result = Imported()
    notice = cache(notify)
    unseen = {*place.units, *place.names} - {""}
    try:
        # SQLite releases the interpreter, so one piece is written while the next is parsed.
        with ThreadPoolExecutor(1) as writer:
            written: Future[None] | None = None
            for block in read_blocks(path, options, notify):
                unseen -= set(block.channels)
                for title, unit in zip(block.channels, block.units, strict=True):
                    if unit and title not in place.units and units.find(unit) is None:
                        notice(f"{path.name}: the unit {unit!r} is unknown, and is not converted")
                chunks = list(_chunks(_dated(block, place, path), place))
                if written is not None:
                    written.result()
                written = writer.submit(_store, archive, chunks, quota_bytes, overwrite, result)
            if written is not None:
                written.result()
    finally:
        if result.new_samples:
            archive.note_import(place.structure, result.start, result.end)
    if unseen:
        notify(f"{path.name} has no column {', '.join(sorted(unseen))}")
    if not result.samples:
        raise BadInput(f"{path} holds only missing values")
    return result


def _store(
    archive: Archive, chunks: list[Chunk], quota_bytes: int, overwrite: bool, result: Imported
) -> None:
    with archive.database.write() as db:
        _delete_earlier_import(db, chunks, overwrite)
        new = list(compress(chunks, archive.add_chunks(db, chunks)))
        excess = quota.used_bytes(db) - quota_bytes
        if excess > 0 and all(chunk.key.kind == "reading" for chunk in new):
            excess -= quota.raw_bytes(db)  # which will give way to readings
        if new and excess > 0:
            raise TooLarge(
                f"the import stopped at the disk quota of {quota_bytes / 1e9:.3g} GB, where old "
                "data is the first to be dropped: raise `quota_gb` under [ingest], and import again"
            )
    result.new_samples += sum(chunk.samples for chunk in new)
    for chunk in chunks:
        result.samples += chunk.samples
        result.start, result.end = min(result.start, chunk.start), max(result.end, chunk.end)
        result.sensors.add(chunk.key.sensor)


def _delete_earlier_import(db: Connection, chunks: Iterable[Chunk], overwrite: bool) -> None:
    """Delete what an earlier import stored differently, or raise Conflict unless `overwrite`.

    A file is always cut at the same times, so an earlier import of it has the very same spans.
    Live messages and other files do not, and are left alone.
    """
    stored = cache(lambda key: streams.select(db, key.structure, key.kind, [key.sensor]))
    for chunk in chunks:
        table = tables.RAW[chunk.key.kind]
        for stream in stored(chunk.key):
            channels, units = streams.layout_of(stream.layout)
            if channels != chunk.key.channels or not stream.first <= chunk.start <= stream.last:
                continue
            earlier = table.delete().filter_by(
                stream=stream.id, start=chunk.start, end=chunk.end, samples=chunk.samples
            )
            if units == chunk.key.units:
                earlier = earlier.where(table.c.digest != chunk.digest)
            if count := db.execute(earlier).rowcount:
                if not overwrite:
                    raise Conflict(
                        f"{chunk.key.sensor} has other values or units stored for these times: "
                        "give --replace to store these instead, or --sensor if it is another sensor"
                    )
                streams.shorten(db, stream.id, count * chunk.samples)
                if table is tables.blocks:
                    summaries.retract(db, stream, chunk.start, chunk.end)


def _dated(block: Block, place: Placement, path: Path) -> Block:
    if block.dated and place.start is not None:
        raise BadInput(f"{path} has its own dates: leave out --start")
    if block.dated:
        return block
    if place.start is None:
        raise BadInput(f"{path} has no dates: give --start, the time at which its clock read zero")
    return replace(block, t=block.t + place.start)


def _chunks(block: Block, place: Placement) -> Iterator[Chunk]:
    for column in place.columns(block):
        if column.channel is None:
            yield from _series(block, column, place.structure)
    for sensor, record in place.records(block):
        yield chunk_of(Measurement(place.structure, sensor, record))


def _series(block: Block, column: Column, structure: str) -> Iterator[Chunk]:
    present = ~np.isnan(block.samples[column.row])
    t = block.t[present]
    values = block.samples[column.row, present]
    for first in range(0, len(t), _SERIES_POINTS):
        part = slice(first, first + _SERIES_POINTS)
        yield series_chunk(structure, column.sensor, column.unit, t[part], values[part])


def is_slow(block: Block, row: int, unit: str) -> bool:
    """Whether a column holds slow readings. Sensors with different clocks may share a file."""
    slow_hz = 1.05 * SLOW_HZ  # a rate that is measured from timestamps is never exact
    if block.rate_hz <= slow_hz or units.quantity(unit) in _SLOW_QUANTITIES:
        return True
    present = ~np.isnan(block.samples[row])
    if present.all() or present.sum() < 2:
        return False
    return bool(np.median(np.abs(np.diff(block.t[present]))) >= 1 / slow_hz)


def _pairs(pairs: Sequence[str]) -> dict[str, str]:
    return {key.strip(): value.strip() for key, _, value in (p.rpartition("=") for p in pairs)}


def _name(text: str) -> str:
    return wire.name(" ".join(text.translate(_NOT_IN_NAMES).split()))
