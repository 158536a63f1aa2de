"""Feeds a sensor's vibration to its trigger: live, late, or stored and not yet judged."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from spanwise.analysis.trigger import SensorEvent, Trigger
from spanwise.monitoring.settings import MonitorSettings
from spanwise.node.store import state
from spanwise.node.store.database import Connection
from spanwise.signals.types import Record
from spanwise_edge.analysis.stored import pieces, role_of
from spanwise_edge.archive import Archive
from spanwise_edge.archive.align import SAME_INSTANT

MOST_MISSED_S = 3600
_PIECE_S = 60
_SHORTEST_WAIT_S, _SILENT_BLOCKS = 10.0, 2.5

News = list[SensorEvent]


class SensorTrigger:
    """One sensor's trigger. A copy of it judges data that comes after newer data did."""

    def __init__(
        self, archive: Archive, settings: MonitorSettings, structure: str, sensor: str
    ) -> None:
        self.settings = settings
        self.heard = archive.clock()
        self._archive = archive
        self._structure, self._sensor = structure, sensor
        self._key = f"triggers/{structure}/{sensor}"
        with archive.database.read() as db:
            self.live = Trigger.model_validate(state.get(db, self._key, {}))
        self._late: Trigger | None = None
        self._reached: float | None = self.live.second
        self._block_s = 0.0
        self._rows: tuple[object, list[int]] = None, []

    def is_shaken_before(self, t: float) -> bool:
        """Return whether an event that began before a time still goes on."""
        return any(each and each.event and each.event.start < t for each in (self.live, self._late))

    @property
    def is_silent(self) -> bool:
        """Whether it has stopped sending, as many loggers do once they are no longer shaken."""
        wait_s = max(_SHORTEST_WAIT_S, _SILENT_BLOCKS * self._block_s)
        return abs(self._archive.clock() - self.heard) > wait_s

    @property
    def reached(self) -> float:
        return -math.inf if self._reached is None else self._reached

    def joined(self, records: Sequence[Record]) -> Iterator[Record]:
        """Yield the records, with new ones that follow on as one, which is quicker to judge."""
        run = [records[0]]
        for record in records[1:]:
            if run[0].end <= self.reached or not _continues(run, record):
                yield _as_one(run)
                run = []
            run.append(record)
        yield _as_one(run)

    def add(self, record: Record) -> News:
        """Return the events that a record begins, continues or ends."""
        self.heard, self._block_s = self._archive.clock(), record.duration_s
        news: News = []
        if self._reached is not None and record.start > self._reached + 1 / record.rate_hz:
            news += self.catch_up(record.start)
        if (second := self.live.second) is None or record.end > second:
            return news + self._feed(self.live, record)
        late = self._late
        if late is None or record.end <= (late.second or 0):
            news += late.finish() if late else []
            fresh: dict[str, object] = {"event": None, "second": None, "unfinished": {}}
            late = self._late = self.live.model_copy(update=fresh).model_copy(deep=True)
        return news + self._feed(late, record)

    def catch_up(self, until: float, most_s: float = MOST_MISSED_S) -> News:
        """Judge what was stored but not heard, as just before a crash. Imports are passed over."""
        imports = self._archive.imports(self._structure)
        return [
            event
            for record in self._stored(max(self.reached, until - most_s), until)
            if not any(start < record.end and record.start < end for start, end in imports)
            for event in self._feed(self.live, record)
        ]

    def finish(self) -> News:
        return self.live.finish() + (self._late.finish() if self._late else [])

    def save(self, db: Connection) -> None:
        """Store the state, less the samples of its last second, which the archive holds."""
        state.put(db, self._key, self.live.model_dump(mode="json", exclude={"unfinished"}))

    def vibration(self, record: Record) -> Record:
        """Return the channels of a record that have the role `vibration` or `member`."""
        key, rows = self._rows
        if key != (layout := (record.channels, record.units, id(self.settings))):
            roles = [
                role_of(self.settings, self._structure, f"{self._sensor}/{name}", unit, True)
                for name, unit in zip(record.channels, record.units, strict=True)
            ]
            rows = [row for row, role in enumerate(roles) if role in ("vibration", "member")]
            self._rows = layout, rows
        if len(rows) == len(record.channels):
            return record
        names, units = (tuple(each[i] for i in rows) for each in (record.channels, record.units))
        return replace(record, channels=names, units=units, samples=record.samples[rows])

    def _feed(self, judge: Trigger, record: Record) -> News:
        self._reached = max(self.reached, record.end)
        return judge.add(self.vibration(record)) + ([judge.event] if judge.event else [])

    def _stored(self, start: float, end: float) -> Iterator[Record]:
        archive, structure, sensor = self._archive, self._structure, self._sensor
        for span in pieces(archive, structure, [sensor], start, end, _PIECE_S):
            if record := archive.record(structure, *span, [sensor]):
                names = tuple(name.removeprefix(f"{sensor}/") for name in record.channels)
                yield Record(record.start, record.rate_hz, names, record.units, record.samples)


def _continues(run: list[Record], record: Record) -> bool:
    """Return whether a record can join a run, and leave the wait for silence as it is."""
    first, length = run[0], sum(each.samples.shape[1] for each in run)
    return (
        (record.rate_hz, record.channels, record.units)
        == (first.rate_hz, first.channels, first.units)
        and abs((record.start - first.start) * first.rate_hz - length) < SAME_INSTANT
        and length + record.samples.shape[1] <= first.rate_hz * _SHORTEST_WAIT_S / _SILENT_BLOCKS
    )


def _as_one(run: list[Record]) -> Record:
    return replace(run[0], samples=np.concatenate([each.samples for each in run], axis=1))
