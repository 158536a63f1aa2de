"""The gateway's pipeline on logger files: they go into an archive, and are watched from there."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from spanwise.errors import BadInput
from spanwise.monitoring.baseline import FEWEST, Observation
from spanwise.monitoring.detectors.limits import Limits
from spanwise.monitoring.detectors.sensor_faults import FEWEST_SAMPLES
from spanwise.monitoring.detectors.silence import Silence
from spanwise.monitoring.findings import Change, Finding
from spanwise.monitoring.monitor import Monitor
from spanwise.monitoring.settings import MonitorSettings
from spanwise.signals import units
from spanwise.signals.files import Block, Options, read_blocks
from spanwise.signals.files.source import Notify
from spanwise.signals.types import Measurement, Reading, Record
from spanwise_edge.archive import Archive
from spanwise_edge.archive.chunks import series_chunk
from spanwise_edge.archive.importing import is_slow
from spanwise_edge.monitoring import feed
from spanwise_edge.monitoring.service import limit_coverage
from spanwise_edge.schema import open_database

_IN_MEMORY_BYTES = 200 << 20


@dataclass(frozen=True)
class Replayed:
    start: float
    baseline_end: float
    changes: list[Change]
    watch: Monitor

    def incidents(self) -> list[Finding]:
        """One for each cause, as on a gateway where nobody closes any."""
        first: dict[str, Finding] = {}
        for change in sorted(self.changes, key=lambda change: change.t):
            if isinstance(change, Finding):
                first.setdefault(change.cause, change)
        return list(first.values())


def watch_in_memory(structure: str, settings: MonitorSettings) -> Monitor:
    kept: dict[str, list[Observation]] = defaultdict(list)

    def history(group: str, start: float, end: float) -> list[Observation]:
        return sorted((row for row in kept[group] if start <= row.t <= end), key=lambda row: row.t)

    return Monitor(structure, settings, lambda row: kept[row.group].append(row), history)


def replay(
    paths: Sequence[Path],
    fraction: float,
    settings: MonitorSettings,
    options: Options,
    notify: Notify,
    structure: str = "structure",
) -> Replayed:
    """Learn from the first `fraction` of the time that the files cover, and watch the rest."""
    if not 0 < fraction < 1:
        raise BadInput("--baseline is the share of the time to learn from, between 0 and 1")
    small = sum(path.stat().st_size for path in paths) < _IN_MEMORY_BYTES
    with TemporaryDirectory(prefix="spanwise-") as folder:
        database = open_database(None if small else Path(folder) / "replay.db")
        try:
            archive, limits = Archive(database), Limits(structure, settings)
            changes: list[Change] = []
            start, end = math.inf, -math.inf
            for block in _on_one_clock(paths, options, notify):
                start, end = min(start, block.t[0]), max(end, _end(block))
                changes += _store(archive, structure, block, limits, settings.record_s)
            for each in limit_coverage(settings, archive.sensors()):
                if not each["channels"]:
                    notify(f"the limit {each['limit']} applies to no column")
            for sensor in archive.sensors():
                if sensor.kind == "reading" and units.find(sensor.units[0]) is None:
                    notify(
                        f"the column {sensor.sensor!r} is not used without a known unit: "
                        "give it a title such as `f1 (Hz)`, `air (degC)` or `tilt (mrad)`"
                    )
            split = float(start + fraction * (end - start))
            watch = watch_in_memory(structure, settings)
            changes += _watch(archive, watch, split, settings)
        finally:
            database.close()
    if not watch.baselines:
        notify(
            "no baseline was learned, so no change can be found: it takes "
            f"{FEWEST} records or more that show a mode, a frequency in Hz, or a slow channel "
            "with its unit, such as `tilt (mrad)`"
        )
    return Replayed(float(start), split, changes, watch)


def _end(block: Block) -> float:
    return block.t[-1] + 1 / block.rate_hz


def _on_one_clock(paths: Sequence[Path], options: Options, notify: Notify) -> Iterator[Block]:
    """Files with no dates follow one another if they share a channel, and else run together."""
    ends: dict[str, float] = {}
    dated: dict[bool, Path] = {}
    for path in paths:
        offset = None
        for block in map(Block.in_order, read_blocks(path, options, notify)):
            dated[block.dated] = path
            if len(dated) > 1:
                raise BadInput(f"{dated[True]} has dates and {dated[False]} has none: add them")
            if offset is None:
                end = max(ends.get(name, -math.inf) for name in block.channels)
                offset = 0 if block.dated else max(0, end - block.t[0])
            block = replace(block, t=block.t + offset)
            ends.update(dict.fromkeys(block.channels, _end(block)))
            yield block


def _store(
    archive: Archive, structure: str, block: Block, limits: Limits, record_s: float
) -> list[Change]:
    """Limits are checked on the way in, as they are when a message arrives."""
    changes: list[Change] = []
    chunks, fast = [], []
    for index, (name, unit) in enumerate(zip(block.channels, block.units, strict=True)):
        if not is_slow(block, index, unit):
            fast.append(index)
        elif (present := np.isfinite(block.samples[index])).any():
            t, values = block.t[present], block.samples[index, present]
            chunks.append(series_chunk(structure, name, unit, t, values))
            if limits.applying(name, unit):
                for at, value in zip(t.tolist(), values.tolist(), strict=True):
                    changes += limits.reading(name, Reading(at, value, unit))
    with archive.database.write() as db:
        archive.add_chunks(db, chunks)
    if fast and block.rate_hz * record_s < FEWEST_SAMPLES:
        least_s = FEWEST_SAMPLES / block.rate_hz
        raise BadInput(f"at {block.rate_hz:g} Hz, --record-s must be at least {least_s:g}")
    items = []
    for record in _pieces(block.records() if fast else (), record_s):
        for i in fast:
            own = replace(record, channels=("",), units=(block.units[i],))
            own = replace(own, samples=record.samples[i : i + 1])
            changes += limits.record(own, block.channels[i])
            items.append(Measurement(structure, block.channels[i], own))
    archive.add(items)
    return changes


def _pieces(records: Iterable[Record], record_s: float) -> Iterator[Record]:
    for record in records:
        size = math.ceil(record_s * record.rate_hz)
        for first in range(0, record.samples.shape[1], size):
            start = record.start + first / record.rate_hz
            yield replace(record, start=start, samples=record.samples[:, first : first + size])


def _watch(
    archive: Archive, watch: Monitor, split: float, settings: MonitorSettings
) -> list[Change]:
    changes: list[Change] = []
    structure, cursors, silence, learning = watch.structure, feed.Cursors(), Silence(), True
    stale_s, last = max(settings.stale_s, 3 * settings.record_s), -math.inf
    for event in feed.items(archive, archive.sensors(), cursors, settings.record_s):
        if learning and event.t - (0 if event.readings else settings.record_s / 2) >= split:
            learning = False
            for group in list(watch.memory.recent):
                watch.freeze(group, event.t)
        # A gateway would have noticed a gap while it lasted, and not at its end.
        moments = [due + 1 for due in silence.due(stale_s).values() if last < due + 1 < event.t]
        quiet = [
            c for t in (*sorted(moments), event.t) for c in silence.check(structure, t, stale_s)
        ]
        last = event.t
        changes += [] if learning else quiet  # the baseline shows how often each sensor speaks
        for name in event.record.channels if event.record else event.readings:
            # A mode that is not identified for a while is not a sensor that has failed.
            is_mode = name in event.readings and units.si_unit(event.readings[name][1]) == "Hz"
            changes += silence.hear(structure, "frequencies" if is_mode else name, event.t, stale_s)
        changes += event.apply(watch, cursors, settings.record_s)
    return changes
