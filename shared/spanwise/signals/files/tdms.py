"""Reads National Instruments TDMS, through npTDMS, including a file that was cut short.

DAQmx writes rates and units last. npTDMS drops the whole of a cut segment, and its `file_status`
does not say so.
"""

import io
import logging
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any, BinaryIO

import numpy as np

from spanwise.signals.files.block import BLOCK_VALUES, Block, distinct, even_blocks
from spanwise.signals.files.clock import usual_rate
from spanwise.signals.files.source import Source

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
        times = {channel.group_name: channel for channel in channels if _is_time(channel)}
        channels = [c for c in channels if c.dtype.kind in "fiub" and not _is_time(c)]
        plain = [channel.name for channel in channels]
        names = distinct(
            [c.name if plain.count(c.name) == 1 else f"{c.group_name} {c.name}" for c in channels]
        )
        clocks: dict[tuple[Any, ...], dict[str, Any]] = {}
        for name, channel in zip(names, channels, strict=True):
            timing = map(channel.properties.get, TIMING)
            clocks.setdefault((channel.group_name, len(channel), *timing), {})[name] = channel
        for (group, length, stamp, offset_s, step_s), together in clocks.items():
            time = times.get(group)
            time = time if time is not None and len(time) >= length else None
            start = _unix_s(np.datetime64(stamp)) if stamp is not None else 0.0
            start = max(float(start), 0.0)  # LabVIEW writes 1904 for no date
            yield from _read(together, time, start, offset_s or 0.0, step_s, source)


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
    channels: dict[str, Any],
    time: Any,
    start: float,
    offset_s: float,
    step_s: float | None,
    source: Source,
) -> Iterator[Block]:
    units = tuple(str(c.properties.get("unit_string", "")).strip() for c in channels.values())
    rows = max(2, BLOCK_VALUES // len(channels))
    length = len(next(iter(channels.values())))
    if time is None:
        rate_hz = source.rate(float(f"{1 / step_s:.13g}") if step_s else None)
    else:
        rate_hz = source.rate(usual_rate(_unix_s(time[:rows])))
    for first in range(0, length, rows):
        part = slice(first, min(first + rows, length))
        samples = np.array([channel[part] for channel in channels.values()], dtype=np.float64)
        if time is None:
            origin = start + offset_s + first / rate_hz
            yield from even_blocks(origin, start > 0, rate_hz, list(channels), units, samples)
        else:
            dated = time.dtype.kind == "M"
            t = _unix_s(time[part]) + (0 if dated else start)
            yield Block(t, dated or start > 0, rate_hz, tuple(channels), units, samples)


def _is_time(channel: Any) -> bool:
    named = re.fullmatch(r"time\*?|zeit|t", channel.name.strip().lower())
    in_seconds = channel.properties.get("unit_string", "") in ("", "s", "sec")
    return channel.dtype.kind == "M" or bool(named and in_seconds and channel.dtype.kind == "f")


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
