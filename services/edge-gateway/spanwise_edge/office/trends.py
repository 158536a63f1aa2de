"""Queues each channel's changed hours, latest value and expected band for the cloud, in batches."""

import math
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, Field

from spanwise.durations import DAY_S
from spanwise.errors import NotFound
from spanwise.federation import bulletins, reports
from spanwise.federation.trends import KIND, Batch, Changes, Contents, Hour, Latest, Run, Wanted
from spanwise.federation.uplink.link import Link
from spanwise.monitoring.channels import ChannelStatus
from spanwise.node.loops import Loop
from spanwise.node.store import state
from spanwise.node.store.database import Clock, Connection
from spanwise_edge.archive import Archive, changes, series, streams
from spanwise_edge.monitoring.bands import Bands
from spanwise_edge.monitoring.service import MonitoringService
from spanwise_edge.office import band_runs

_KEY = "office/trends"
_STEP_S = 2.0
_BACKLOG_STEP_S = 0.1
_BANDS_EVERY_S = 10.0
_CHECK_IN_S = DAY_S
"""A batch goes this often even if it is empty, so that the cloud notices the loss of the last."""
_BATCH_HOURS = 1000
_BATCH_LATEST = 300
_CHANNEL_DAY_BYTES = 900
"""What live data may spend. The fewer the channels, the less often a batch goes."""
_SAVED_BYTES = 24_000
"""The most that a quiet spell saves up, so that new data after one goes at once."""
_ENVELOPE_BYTES = 150
_CALL_BYTES = 1500

LatestValues = dict[tuple[str, str], Latest]


class _Progress(BaseModel):
    source: str = Field(default_factory=lambda: secrets.token_hex(6))
    number: int = 0
    """The number of the last batch."""
    answered: int = 0
    restored: float | None = None
    bands: band_runs.Cursors = {}


class TrendSender:
    """Queues a gateway's trends for the cloud, at most one batch in each `step`.

    `channels` gives each channel with its structure. `expect` is told whether a batch needs a call
    of its own, or can go with the next heartbeat.
    """

    def __init__(
        self,
        archive: Archive,
        channels: Callable[[], Iterable[tuple[str, ChannelStatus]]],
        expect: Callable[[bool], None],
        monotonic: Clock = time.monotonic,
        bands: Bands | None = None,
    ) -> None:
        self._archive, self._channels, self._expect = archive, channels, expect
        self._monotonic, self._bands = monotonic, bands
        self._credit_bytes, self._credited_at = float(_SAVED_BYTES), monotonic()
        self._queued_at = self._looked_at = -math.inf
        self._due: list[band_runs.Due] = []
        self._sent: LatestValues = {}
        self._has_backlog = False
        self._alerts: dict[str, tuple[Any, Any]] = {}
        self._incident_revision = 0

    def step(self) -> float:
        with self._archive.database.read() as db:
            if reports.holds(db, KIND):
                return _BACKLOG_STEP_S if self._has_backlog else _STEP_S
            progress = _Progress(**state.get(db, _KEY, {}))
            wanted = Wanted.read(bulletins.get(db, KIND)) or Wanted()
        request = wanted.requests.get(progress.source)
        request = request if request and request.id != progress.answered else None
        if request or not progress.number:
            with self._archive.database.write() as db:
                if request:
                    changes.note_lost(db, request.after)
                else:
                    changes.note_all(db)
            progress.bands, self._looked_at = {}, -math.inf
        with self._archive.database.read() as db:
            days = changes.waiting(db, _BATCH_HOURS)
            self._earn(streams.count_channels(db))
            is_alerted = self._has_new_alert(db)
        bands = self._due_bands(progress)
        was_backlog = self._has_backlog
        self._has_backlog = _is_backlog(days) or band_runs.is_backlog(bands)
        is_free = was_backlog or self._has_backlog or bool(request) or is_alerted
        is_urgent = is_free or wanted.restored != progress.restored
        is_urgent |= self._monotonic() - self._queued_at >= _CHECK_IN_S
        if not is_urgent and self._credit_bytes < 0:
            return _STEP_S
        latest = self._new_values()
        if not (is_urgent or days or latest or bands):
            return _STEP_S
        progress.restored = wanted.restored
        at_once = is_urgent or self._credit_bytes >= _CALL_BYTES
        self._expect(False)
        size_bytes = self._queue(progress, days, latest, bands, request.id if request else 0)
        if not is_free:
            self._credit_bytes -= size_bytes + (_CALL_BYTES if at_once and not is_urgent else 0)
        self._expect(at_once)
        return _BACKLOG_STEP_S if self._has_backlog else _STEP_S

    def _has_new_alert(self, db: Connection) -> bool:
        """Return whether an incident opened, recurred or worsened. Its chart must show why."""
        changed = reports.since(db, reports.URGENT, self._incident_revision)
        self._incident_revision = max([self._incident_revision, *(r.revision for r in changed)])
        alerts = {r.key: (r.body.get("alerts"), r.body.get("level")) for r in changed}
        is_new = not alerts.items() <= self._alerts.items()
        self._alerts |= alerts
        return is_new

    def _due_bands(self, progress: _Progress) -> list[band_runs.Due]:
        """Return the bands that wait. Looking holds up the monitor, so it is done seldom."""
        if self._bands and self._monotonic() - self._looked_at >= _BANDS_EVERY_S:
            structures = {structure for structure, each in self._channels() if each.role == "gauge"}
            self._due = band_runs.due(self._bands, sorted(structures), progress.bands)
            self._looked_at = self._monotonic()
        return self._due

    def _earn(self, channels: int) -> None:
        now = self._monotonic()
        earned = channels * _CHANNEL_DAY_BYTES * (now - self._credited_at) / DAY_S
        self._credit_bytes, self._credited_at = min(self._credit_bytes + earned, _SAVED_BYTES), now

    def _new_values(self) -> LatestValues:
        found = {}
        for structure, each in self._channels():
            key = structure, each.name
            latest = Latest.read({"unit": each.unit, "value": each.value, "t": each.t})
            if latest and latest != self._sent.get(key):
                found[key] = latest
        oldest = sorted(found, key=lambda key: self._sent[key].t if key in self._sent else 0)
        return {key: found[key] for key in oldest[:_BATCH_LATEST]}

    def _queue(
        self,
        progress: _Progress,
        days: Sequence[Any],
        latest: LatestValues,
        bands: Sequence[band_runs.Due],
        answers: int,
    ) -> int:
        """Queue a batch, and return its size."""
        chosen = _choose(days)
        taken = [(hours, row.id, row.day) for row, hours in chosen]
        with self._archive.database.write(durable=False) as db:
            changes.take(db, taken)
        news: dict[str, Changes] = defaultdict(Changes)
        if self._bands:
            news.update(band_runs.take(self._archive, self._bands, bands, progress.bands))
        for row, hours in chosen:
            if row.day == changes.ERASED:
                news[row.structure].erased += streams.names(row)
                for name in streams.names(row):
                    progress.bands.get(row.structure, {}).pop(name, None)
            else:
                news[row.structure].runs += _runs(self._archive, row, hours)
        for (structure, name), value in latest.items():
            news[structure].latest[name] = value
        data = Contents(structures=news).pack()
        batch = Batch(source=progress.source, after=progress.number, data=data)
        if answers:
            batch.answers = progress.answered = answers
        # The clock keeps numbers rising after a restore from backup; +1 does when it is wrong.
        progress.number = max(progress.number + 1, int(self._archive.clock() * 1e3))
        with self._archive.database.write() as db:
            reports.send(db, str(progress.number), batch)
            changes.mark_sent(db, taken, progress.number)
            state.put(db, _KEY, progress.model_dump())
        self._sent |= latest
        self._queued_at, self._looked_at = self._monotonic(), -math.inf
        return len(data) + _ENVELOPE_BYTES


def sending(monitor: MonitoringService, link: Link) -> Loop:
    def channels() -> Iterable[tuple[str, ChannelStatus]]:
        return [(name, each) for name in monitor.structures() for each in monitor.channels(name)]

    sender = TrendSender(monitor.archive, channels, link.expect_trends, bands=Bands(monitor))
    return Loop("trends", sender.step)


def withdraw(db: Connection) -> None:
    """Drop a batch that was queued before the switch was turned off."""
    reports.forget(db, KIND, "")


def _is_backlog(days: Sequence[Any]) -> bool:
    """Return whether more waits than live data would leave: over a day of some stream."""
    hours: dict[int, int] = defaultdict(int)
    count: dict[int, int] = defaultdict(int)
    for row in days:
        hours[row.id] += row.hours.bit_count()
        count[row.id] += 1
    return len(days) == _BATCH_HOURS or any(hours[id_] > 24 or count[id_] > 2 for id_ in hours)


def _choose(days: Sequence[Any]) -> list[tuple[Any, int]]:
    """Return the days that fit one batch, each with the bits of its hours that do."""
    chosen, room = [], _BATCH_HOURS
    for row in days:
        if room <= 0:
            break
        width = len(streams.names(row))
        bits = [1 << hour for hour in range(24) if row.hours >> hour & 1]
        if row.day != changes.ERASED:
            bits = bits[: math.ceil(room / width)]
        chosen.append((row, sum(bits)))
        room -= width * (len(bits) + 1)
    return chosen


def _runs(archive: Archive, row: Any, hours: int) -> list[Run]:
    """Return a day's chosen hours. One with no data is no news: the quota may have dropped it."""
    chosen = [24 * row.day + hour for hour in range(24) if hours >> hour & 1]
    first, stop = chosen[0], chosen[-1] + 1
    runs = []
    for name in streams.names(row):
        with suppress(NotFound):  # it has been erased
            found = series.read(
                archive, row.structure, name, first * 3600, stop * 3600, step_s=3600
            )
            values: list[Hour] = [None] * (stop - first)
            columns = found.t, found.min, found.mean, found.max, found.count
            for t, *stats in zip(*(column.tolist() for column in columns), strict=True):
                values[int(t // 3600) - first] = _rounded(*stats)
            if any(values):
                runs.append(Run(channel=name, unit=found.unit, hour=first, values=values))
    return runs


def _rounded(least: float, mean: float, greatest: float, count: int) -> Hour:
    """Keep six digits of the hour's range, which may sit on a large offset, and twelve at most."""
    if not all(abs(value) < 1e300 for value in (least, mean, greatest)):
        return None
    values = [float(f"{value:.12g}") for value in (least, mean, greatest)]
    if count == 1:
        return (values[1],)
    if greatest > least:
        values = [round(value, 6 - math.ceil(math.log10(greatest - least))) for value in values]
    return values[0], values[1], values[2], count
