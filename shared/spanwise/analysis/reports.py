"""Runs each analysis on a file's data, and returns what its command prints as JSON."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from spanwise.analysis import cables, changes
from spanwise.analysis import events as measures
from spanwise.analysis.derived import Derived
from spanwise.analysis.fatigue import Cycles, Detail, Rainflow, is_strain_or_stress, merged
from spanwise.analysis.layouts import Layout
from spanwise.analysis.trigger import LEAST_RATE_HZ, Trigger, can_trigger
from spanwise.errors import BadInput
from spanwise.signals.csv_titles import column_title, csv_header
from spanwise.signals.files import Block, writing
from spanwise.signals.inspection import vibration
from spanwise.signals.modes import find_modes
from spanwise.signals.types import Record
from spanwise.signals.units import in_si

Json = dict[str, Any]


def tensions(record: Record, cable: cables.Cable, only: Sequence[str]) -> list[Json]:
    _require(only, record.channels)
    rows = []
    if moving := vibration(record):
        for name, values in zip(moving.channels, moving.samples, strict=True):
            if name in only or not only:
                found = cables.tension(cable, find_modes(values, record.rate_hz))
                nothing = {field.name: None for field in fields(cables.Tension)}
                rows.append({"name": name} | (asdict(found) if found else nothing))
    if not any(row["tension_kn"] for row in rows):
        raise BadInput(
            f"no channel shows {cables.LEAST_HARMONICS} or more harmonics of a cable: record for "
            "longer or at a higher rate, or see the peaks with `spanwise inspect --plot`"
        )
    return rows


def fatigue(
    blocks: Iterable[Block], detail: Detail | None, bin_width: float | None, only: Sequence[str]
) -> list[Json]:
    counters: dict[str, tuple[str, Rainflow, list[Cycles]]] = {}
    seen: dict[str, None] = {}
    for block in map(Block.in_order, blocks):
        seen |= dict.fromkeys(block.channels)
        for name, unit, values in zip(block.channels, block.units, block.samples, strict=True):
            if name in only or not only:
                _, counter, parts = counters.setdefault(name, (unit, Rainflow(), []))
                parts.append(merged([counter.add(values)]))
    _require(only, seen)
    if detail and not any(is_strain_or_stress(unit) for unit, *_ in counters.values()):
        raise BadInput("damage needs strain or stress: title a column as `web (um/m)` or `(MPa)`")
    rows = []
    for name, (unit, counter, parts) in counters.items():
        cycles = merged([*parts, counter.open_cycles()])
        damage = detail.damage(cycles, unit) if detail and is_strain_or_stress(unit) else None
        listed = np.column_stack(merged([cycles], bin_width)).tolist()
        rows.append({"name": name, "unit": unit, "cycles": listed, "damage": damage})
    return rows


def events(record: Record) -> list[Json]:
    """Return a record's events. Frequencies are compared around the extreme ones only."""
    if record.rate_hz < LEAST_RATE_HZ or not any(map(can_trigger, record.units)):
        raise BadInput(f"events need acceleration or velocity, at {LEAST_RATE_HZ} Hz or more")
    trigger, found = Trigger(), []
    for event in trigger.add(record) + trigger.finish():
        if not event.over:
            continue
        span = record, event.start, event.end
        peaks, offsets = measures.peaks(*span), measures.residual_offsets(*span)
        channels = [
            {
                "name": name,
                "unit": unit,
                **asdict(peaks[name]),
                "residual_offset": offsets.get(name),
            }
            for name, unit in zip(record.channels, record.units, strict=True)
            if name in peaks
        ]
        extreme = event.extreme_at is not None
        frequencies = measures.frequency_changes(*span) if extreme else []
        found.append(
            event.model_dump(include={"start", "end", "extreme_at"})
            | {"extreme": extreme, "channels": channels}
            | {"frequencies": [asdict(change) for change in frequencies]}
        )
    return found


def comparison(before: Record, after: Record, layout: Layout | None) -> Json:
    if layout:
        names = list(layout.sensors_m)
    else:
        names = list(moving.channels) if (moving := vibration(before)) else []
    modes = []
    for record in (before, after):
        _require(names, record.channels)
        rows = [record.channels.index(name) for name in names]
        modes.append(find_modes(in_si(record).samples[rows], record.rate_hz))
    old, new = modes
    frequencies = [asdict(change) for change in changes.frequency_changes(old, new)]
    return {"frequencies": frequencies} | asdict(changes.locate(old, new, names, layout))


def derived_csv(blocks: list[Block], derived: Derived) -> bytes:
    """Return the blocks' channels and the derived ones, at the blocks' own times."""
    dated = blocks[0].dated
    if not dated and any(c.zero_at or c.gauges[1:] for c in derived.calibrations.values()):
        raise BadInput("`zero_at` and `since` are dates, but the file's rows have none")
    t = np.unique(np.concatenate([block.t for block in blocks]))
    channels: dict[str, tuple[np.ndarray, str]] = {}
    for block in blocks:
        rows = np.searchsorted(t, block.t)
        for name, unit, values in zip(block.channels, block.units, block.samples, strict=True):
            if name not in channels:
                channels[name] = np.full(len(t), np.nan), unit
            channels[name][0][rows] = values
    made = derived.apply(t, channels)
    for name, calibration in derived.calibrations.items():
        if calibration.zero_at and np.isnan(made[name][0]).all():
            raise BadInput(f"{name} has no reading from its `zero_at` on")
    channels |= made
    titles = [column_title(name, unit) for name, (_, unit) in channels.items()]
    time = np.rint(t * 1e6).astype(np.int64).astype("datetime64[us]") if dated else t.round(9)
    header = csv_header(["time" if dated else "time (s)", *titles])
    return header + writing.csv_rows(time, (values for values, _ in channels.values()))


def _require(names: Iterable[str], channels: Collection[str]) -> None:
    if absent := [name for name in names if name not in channels]:
        raise BadInput(f"there is no channel {absent[0]!r}, only {', '.join(list(channels)[:20])}")
