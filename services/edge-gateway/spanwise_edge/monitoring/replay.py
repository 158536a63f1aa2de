"""The gateway's pipeline on logger files: they go into an archive, and are judged from there."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from spanwise.errors import BadInput
from spanwise.monitoring import detectors
from spanwise.monitoring.baseline import FEWEST
from spanwise.monitoring.channels import ChannelStatus
from spanwise.monitoring.detectors.base import Context, Detector
from spanwise.monitoring.detectors.sensor_faults import FEWEST_SAMPLES
from spanwise.monitoring.detectors.silence import SLACK_RECORDS, SilenceDetector
from spanwise.monitoring.findings import Change, State, episodes, worst
from spanwise.monitoring.monitor import StructureMonitor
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
_FREQUENCIES = "frequencies"


@dataclass(frozen=True)
class Replayed:
    start: float
    dated: bool
    baseline_end: float
    changes: list[Change]
    monitor: StructureMonitor
    channels: list[ChannelStatus]

    @property
    def state(self) -> State:
        """The state at the end of the files."""
        lasting = [e for e in episodes(self.changes) if e.cleared is None]
        changed: list[State] = ["changed" for e in lasting if e.first.kind == "structure"]
        return worst([self.monitor.state, *changed, *(c.state for c in self.channels if c.state)])


def replay(
    paths: Sequence[Path],
    fraction: float,
    settings: MonitorSettings,
    options: Options,
    notify: Notify,
    structure: str = "structure",
    also: Callable[[Archive], list[Change]] = lambda archive: [],
) -> Replayed:
    """Learn from the first `fraction` of the time that the files cover, and judge the rest.

    `also` may add findings of its own from the files' archive, before that is closed.
    """
    if not 0 < fraction < 1:
        raise BadInput("--baseline is the share of the time to learn from, between 0 and 1")
    small = sum(path.stat().st_size for path in paths) < _IN_MEMORY_BYTES
    with TemporaryDirectory(prefix="spanwise-") as folder:
        database = open_database(None if small else Path(folder) / "replay.db")
        try:
            archive = Archive(database)
            stale_s = max(settings.stale_s, SLACK_RECORDS * settings.record_s)
            context = Context(structure, settings.model_copy(update={"stale_s": stale_s}))
            arrival = detectors.start("arrival", context)
            changes: list[Change] = []
            start, end, dated = math.inf, -math.inf, False
            sent_units: dict[str, str] = {}
            for block in _on_one_clock(paths, options, notify):
                start, end, dated = min(start, block.t[0]), max(end, _end(block)), block.dated
                sent_units.update(zip(block.channels, block.units, strict=True))
                changes += _store(archive, structure, block, arrival, settings.record_s)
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
            monitor = StructureMonitor(structure, settings)
            monitor.sent_units = sent_units
            changes += _judge(archive, monitor, arrival, split, settings)
            changes += also(archive)
        finally:
            database.close()
    if not monitor.baselines:
        notify(
            "no baseline was learned, so no change can be found: it takes "
            f"{FEWEST} records or more that show a mode, a frequency in Hz, or a slow channel "
            "with its unit, such as `tilt (mrad)`"
        )
    channels = _channels(monitor, arrival, end)
    return Replayed(float(start), dated, split, changes, monitor, channels)


def _channels(
    monitor: StructureMonitor, arrival: list[Detector], end: float
) -> list[ChannelStatus]:
    """Return every column as it stands at the end. One that stopped early is not judged."""
    silence, known = _silence(arrival), {each.name: each for each in monitor.channels()}
    for name, channel in known.items():
        is_mode = channel.role == "mode"
        if end - (channel.t or 0) > silence.lifetime_s(_FREQUENCIES if is_mode else name, is_mode):
            known[name] = channel.lapsed("no data", "its data stops before the end")
    for name, unit in monitor.sent_units.items():
        if name not in known:
            empty = ChannelStatus.of(name, monitor.unread_channel(name, unit, fast=False))
            known[name] = replace(empty, state=None, reason="it holds no data that can be judged")
    return [known[name] for name in sorted(known)]


def _silence(arrival: list[Detector]) -> SilenceDetector:
    return next(each for each in arrival if isinstance(each, SilenceDetector))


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
    archive: Archive, structure: str, block: Block, arrival: list[Detector], record_s: float
) -> list[Change]:
    """Store a block, and show it to the arrival detectors on the way in, as a gateway does."""
    changes: list[Change] = []
    chunks, fast = [], []
    for index, (name, unit) in enumerate(zip(block.channels, block.units, strict=True)):
        if not is_slow(block, index, unit):
            fast.append(index)
        elif (present := np.isfinite(block.samples[index])).any():
            t, values = block.t[present], block.samples[index, present]
            chunks.append(series_chunk(structure, name, unit, t, values))
            for detector in (each for each in arrival if each.wants(name, unit)):
                for at, value in zip(t.tolist(), values.tolist(), strict=True):
                    changes += detector.arrive(
                        Measurement(structure, name, Reading(at, value, unit))
                    )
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
            items.append(Measurement(structure, block.channels[i], own))
            changes += [change for each in arrival for change in each.arrive(items[-1])]
    archive.add(items)
    return changes


def _pieces(records: Iterable[Record], record_s: float) -> Iterator[Record]:
    for record in records:
        size = math.ceil(record_s * record.rate_hz)
        for first in range(0, record.samples.shape[1], size):
            start = record.start + first / record.rate_hz
            yield replace(record, start=start, samples=record.samples[:, first : first + size])


def _judge(
    archive: Archive,
    monitor: StructureMonitor,
    arrival: list[Detector],
    split: float,
    settings: MonitorSettings,
) -> list[Change]:
    changes: list[Change] = []
    cursors, learning, last = feed.Cursors(), True, -math.inf
    silence = _silence(arrival)
    for event in feed.items(archive, archive.sensors(), cursors, settings.record_s):
        if learning and event.t - (0 if event.readings else settings.record_s / 2) >= split:
            learning = False
            monitor.freeze_all(event.t)
        # A gateway would have noticed a gap while it lasted, and not at its end.
        moments = [due + 1 for due in silence.due().values() if last < due + 1 < event.t]
        quiet = [c for t in (*sorted(moments), event.t) for each in arrival for c in each.tick(t)]
        last = event.t
        changes += [] if learning else quiet  # the baseline shows how often each sensor speaks
        for name in event.record.channels if event.record else event.readings:
            # A mode that is not identified for a while is not a sensor that has failed.
            is_mode = name in event.readings and units.si_unit(event.readings[name][1]) == "Hz"
            sensor = _FREQUENCIES if is_mode else name
            changes += [change for each in arrival for change in each.hear(sensor, event.t)]
        changes += event.apply(monitor, cursors, settings.record_s)
    return changes
