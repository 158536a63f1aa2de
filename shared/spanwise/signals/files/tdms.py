"""Reads National Instruments TDMS, through npTDMS, including a file that was cut short.

DAQmx writes rates and units last. npTDMS drops the whole of a cut segment, and its `file_status`
does not say so.
"""

import io
import logging
import re
import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from spanwise.signals.files.block import BLOCK_VALUES, Block, distinct, even_blocks
from spanwise.signals.files.clock import NumericClock, usual_rate
from spanwise.signals.files.columns import names_time
from spanwise.signals.files.layout import names_and_units, split_title
from spanwise.signals.files.source import NONE, Source
from spanwise.signals.units import find as find_unit

TIMING = ("wf_start_time", "wf_start_offset", "wf_increment")
LEAD_IN = struct.Struct("<4sIIQQ")  # tag, flags, version, segment's length, metadata's length
BIG_ENDIAN = 1 << 6
HAS_METADATA = 1 << 1
_OBJECT_PATH = re.compile(rb"\0\0/(?:'|\xff{4})")


def blocks(source: Source) -> Iterator[Block]:
    nptdms = source.library("nptdms")
    nptdms.log.log_manager.set_level(logging.ERROR)  # its warnings repeat our notice
    # Given a path, the library would trust a .tdms_index that may be older than the file.
    with source.path.open("rb") as raw, nptdms.TdmsFile.open(raw) as file:
        tail = cut_segment(raw)
        if tail or file.file_status.incomplete_final_segment:
            source.notice("it is cut short; the samples that survive are read")
        channels = [c for group in file.groups() for c in group.channels() if len(c)]
        if tail:
            _restore(channels, surviving_properties(tail, nptdms))
        times = [channel for channel in channels if _is_time(channel, source)]
        for channel in channels:
            if channel.dtype.kind not in "fiubM":
                source.notice(f"{channel.name!r} is left out: it holds no real numbers")
        signals = [c for c in channels if c.dtype.kind in "fiub" and not _is_time(c, source)]
        plain = Counter(channel.name for channel in signals)
        titles = [c.name if plain[c.name] == 1 else f"{c.group_name} {c.name}" for c in signals]
        changes = _timing_changes(source, nptdms)
        order = {channel.path: place for place, channel in enumerate(channels)}
        clocks: dict[tuple[Any, ...], dict[str, Any]] = {}
        for name, channel in zip(distinct(titles), signals, strict=True):
            runs = _runs(channel, changes.get(channel.path, {}))
            time = _clock_of(channel, times, order) if source.options.time_column != NONE else ""
            clocks.setdefault((channel.group_name, len(channel), time, runs), {})[name] = channel
        by_path = {time.path: time for time in times}
        for path in sorted(by_path.keys() - {key[2] for key in clocks}):
            source.notice(f"{by_path[path].name!r} is left out: it holds times of no channel")
        for (_, length, time, runs), together in clocks.items():
            runs = runs[:1] if time else runs
            for run, end in zip(runs, [*(run.first for run in runs[1:]), length], strict=True):
                yield from _read(together, by_path.get(time), run, end, source)


class _Run(NamedTuple):
    """Samples that follow each other from one start, such as a triggered record."""

    first: int
    start: float
    """Unix seconds, or 0 for no date."""
    offset_s: float
    step_s: float | None

    @classmethod
    def of(cls, first: int, properties: dict[str, Any]) -> "_Run":
        stamp, offset_s, step_s = map(properties.get, TIMING)
        if hasattr(stamp, "as_datetime64"):
            stamp = stamp.as_datetime64()  # type: ignore[union-attr]
        start = float(_unix_s(np.datetime64(stamp))) if stamp is not None else 0.0
        return cls(first, max(start, 0.0), offset_s or 0.0, step_s)  # LabVIEW writes 1904 for none


def _timing_changes(source: Source, nptdms: ModuleType) -> dict[str, dict[int, dict[str, Any]]]:
    """Return the timing that segments set, by channel path and then by the first sample affected.

    npTDMS keeps only each property's last value, so its reader is watched as it goes.
    """
    changes: dict[str, dict[int, dict[str, Any]]] = {}
    with source.path.open("rb") as raw:
        reader = nptdms.reader.TdmsReader(raw)
        read_segment = reader._read_segment_metadata

        def watched(*arguments: Any) -> Any:
            segment, properties = read_segment(*arguments)
            for path, pairs in (properties or {}).items():
                if timing := {key: value for key, value in pairs if key in TIMING}:
                    before = getattr(reader.object_metadata.get(path), "num_values", 0)
                    changes.setdefault(path, {}).setdefault(before, {}).update(timing)
            return segment, properties

        reader._read_segment_metadata = watched
        reader.read_metadata()
    return changes


def _runs(channel: Any, changes: dict[int, dict[str, Any]]) -> tuple[_Run, ...]:
    runs: list[_Run] = []
    timing: dict[str, Any] = {}
    restated = False
    for first, change in changes.items():
        before, timing = timing, timing | change
        if first >= len(channel) or timing == before:
            continue
        run = _Run.of(first if runs else 0, timing)
        if runs and (last := runs[-1]).step_s and run.step_s:
            restated = True
            due = last.start + last.offset_s + (first - last.first) * last.step_s
            if run[1:3] == _Run.of(0, before)[1:3]:  # only the step changes
                run = run._replace(start=last.start, offset_s=due - last.start)
            late_s = abs(run.start + run.offset_s - due)
            if run.step_s == last.step_s and late_s < last.step_s / 2:
                continue
        runs.append(run)
    return tuple(runs) if restated else (_Run.of(0, channel.properties),)


def _clock_of(channel: Any, times: list[Any], order: dict[str, int]) -> str:
    """Return the path of the group's nearest time channel: one before it, if there is one."""
    own = [t for t in times if t.group_name == channel.group_name and len(t) >= len(channel)]
    own = [time for time in own if len(time) == len(channel)] or own
    before = [time for time in own if order[time.path] < order[channel.path]]
    return str((before[-1] if before else own[0]).path) if own else ""


def _restore(channels: list[Any], properties: dict[str, dict[str, Any]]) -> None:
    """Give a channel whose timing was lost that of another of its group and length."""
    timings = {}
    for channel in channels:
        channel.properties.update(properties.get(channel.path, {}))
        if "wf_increment" in channel.properties:
            timing = {key: channel.properties[key] for key in TIMING if key in channel.properties}
            timings[channel.group_name, len(channel)] = timing
    for channel in channels:
        if "wf_increment" not in channel.properties:
            channel.properties.update(timings.get((channel.group_name, len(channel)), {}))


def _read(
    channels: dict[str, Any], time: Any, run: _Run, end: int, source: Source
) -> Iterator[Block]:
    names, units = list(channels), [_stated_unit(channel) for channel in channels.values()]
    for index, (name, unit) in enumerate(zip(*names_and_units(names), strict=True)):
        if not units[index] and find_unit(unit) and name not in names:
            names[index], units[index] = name, unit
    rows, clock = max(2, BLOCK_VALUES // len(channels)), None
    if time is None:
        if run.step_s == 1 and not run.start and not source.options.rate_hz:
            raise source.error(
                "its step of 1 s, with no date, is LabVIEW's default: give --rate HZ"
            )
        rate_hz = source.rate_of_step(run.step_s)
    else:
        t = _unix_s(time[:rows])
        if time.dtype.kind != "M":
            name, unit = split_title(time.name)
            clock = NumericClock(source, name, _stated_unit(time) or unit, t)
        rate_hz = source.rate(usual_rate(clock.seconds(t) if clock else t))
    for first in range(run.first, end, rows):
        part = slice(first, min(first + rows, end))
        samples = np.array([channel[part] for channel in channels.values()], dtype=np.float64)
        if time is None:
            origin = run.start + run.offset_s + (first - run.first) / rate_hz
            yield from even_blocks(origin, run.start > 0, rate_hz, names, units, samples)
        else:
            t, dated = _unix_s(time[part]), not clock or clock.dated
            t = (clock.seconds(t) if clock else t) + (0 if dated else run.start)
            yield Block(t, dated or run.start > 0, rate_hz, tuple(names), tuple(units), samples)


def _stated_unit(channel: Any) -> str:
    return str(channel.properties.get("unit_string", "")).strip()


def _is_time(channel: Any, source: Source) -> bool:
    if channel.dtype.kind == "M" or channel.name == source.options.time_column:
        return True
    name, unit = split_title(channel.name)
    if source.options.time_column not in (None, NONE) or channel.dtype.kind not in "fiu":
        return False
    if not names_time(name, _stated_unit(channel) or unit):
        return False
    head = channel[:1000]  # T may be a temperature
    return len(head) > 1 and bool(np.mean(head[1:] > head[:-1]) >= 0.9)


def _unix_s(times: Any) -> np.ndarray:
    if times.dtype.kind != "M":
        return np.asarray(times, dtype=np.float64)
    return (times - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def cut_segment(file: BinaryIO) -> bytes:
    """Return what is left of the last segment, if it ends before its metadata does."""
    size, at = file.seek(0, io.SEEK_END), 0
    while at < size:
        file.seek(at)
        lead_in = file.read(LEAD_IN.size)
        if len(lead_in) < LEAD_IN.size:
            return lead_in
        _, flags, _, length, metadata = LEAD_IN.unpack(lead_in)
        if flags & BIG_ENDIAN:
            length, metadata = struct.unpack(">QQ", lead_in[12:])
        if at + LEAD_IN.size + metadata > size:
            return lead_in + file.read()
        at += LEAD_IN.size + length
    return b""


def surviving_properties(segment: bytes, nptdms: ModuleType) -> dict[str, dict[str, Any]]:
    """Return the properties of a cut segment's whole objects, by channel path."""
    with suppress(Exception):  # the samples are worth having even if nothing here is
        tag, _, version, _, _ = LEAD_IN.unpack_from(segment)
        whole = len(_OBJECT_PATH.findall(segment)) - 1
        metadata = struct.pack("<I", whole) + segment[LEAD_IN.size + 4 :]
        mended = LEAD_IN.pack(tag, HAS_METADATA, version, len(metadata), len(metadata)) + metadata
        groups = nptdms.TdmsFile.read_metadata(io.BytesIO(mended)).groups()
        return {c.path: c.properties for group in groups for c in group.channels()}
    return {}
