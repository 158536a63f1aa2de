"""Summarises a logger file's channels and modes, in one pass and in bounded memory."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from spanwise.signals.files import Block
from spanwise.signals.files.block import STEP_TOLERANCE, on_one_grid
from spanwise.signals.files.source import Source
from spanwise.signals.modes import Identification, Mode, identify
from spanwise.signals.types import Record
from spanwise.signals.units import si_unit

EXCERPT_VALUES = 1 << 22
EXCERPT_ROWS = 1 << 19
LONG_GAP_SAMPLES = 1000
MIN_VIBRATION_RATE_HZ = 1
NOT_VIBRATION = {"degC", "Hz", "%", "%RH"}
"""The SI units of channels that are not searched for modes."""
GAP_STEPS = 1 + STEP_TOLERANCE


@dataclass
class ChannelSummary:
    """The running statistics of one channel.

    `samples` counts rows, of which `missing` have no value. Absent rows count as `gaps`.
    """

    name: str
    unit: str
    rate_hz: float
    dated: bool
    samples: int = 0
    missing: int = 0
    gaps: int = 0
    first: float = math.inf
    last: float = -math.inf
    mean: float = 0.0
    squares: float = 0.0

    def add(self, values: np.ndarray, first: float, last: float, gaps: int) -> None:
        known, before = values, self.samples - self.missing
        if np.isnan(total := values.sum()):
            known = values[~np.isnan(values)]
            total = known.sum()
        if len(known):  # Chan's update, which a large offset does not swamp
            mean, count = total / len(known), before + len(known)
            centred, shift = known - mean, mean - self.mean
            self.squares += np.einsum("i,i", centred, centred)
            self.squares += shift * shift * before * len(known) / count
            self.mean += shift * len(known) / count
        self.gaps += gaps + int(self.samples > 0 and (first - self.last) * self.rate_hz > GAP_STEPS)
        self.samples += len(values)
        self.missing += len(values) - len(known)
        self.first, self.last = min(self.first, first), max(self.last, last)

    def summary(self) -> dict[str, Any]:
        known = self.samples - self.missing
        mean, std = (self.mean, math.sqrt(self.squares / known)) if known else (math.nan,) * 2
        return {
            "name": self.name,
            "unit": self.unit,
            "rate_hz": self.rate_hz,
            "samples": self.samples,
            "missing": self.missing,
            "gaps": self.gaps,
            "start": self.first,
            "dated": self.dated,
            "duration_s": round(self.last - self.first + 1 / self.rate_hz, 6),
            "mean": float(mean) if math.isfinite(mean) else None,
            "std": std if math.isfinite(std) else None,
        }


@dataclass
class Inspection:
    """What one pass over a file found."""

    channels: dict[tuple[str, float], ChannelSummary] = field(default_factory=dict)
    excerpts: list[Record] = field(default_factory=list)
    """For each rate, the longest stretch with no long gap, among the file's first rows."""
    identified: list[tuple[Record, Identification]] = field(default_factory=list)
    """The vibration channels of each excerpt, and what was identified in them."""

    @property
    def modes(self) -> list[tuple[Mode, tuple[str, ...]]]:
        """Each mode and tone, lowest first, with the channels that its shape is over."""
        found = [(mode, record.channels) for record, each in self.identified for mode in each.modes]
        return sorted(found, key=lambda pair: pair[0].hz)

    def summary(self) -> dict[str, Any]:
        modes = [mode for mode, _ in self.modes]
        # An undamped mode is a steady tone too, so tones are set apart only beside a damped one.
        damped = any(mode.resolved and not mode.tone for mode in modes)
        return {
            "channels": [channel.summary() for channel in self.channels.values()],
            "modes_hz": [mode.hz for mode in modes if not (damped and mode.tone)],
            "tones_hz": [mode.hz for mode in modes if mode.tone],
            "peaks": [
                asdict(mode)
                | {
                    "shape": dict(zip(names, mode.shape, strict=True)),
                    "shape_std": dict(zip(names, mode.shape_std, strict=False)),
                }
                for mode, names in self.modes
            ],
        }


def inspect_blocks(blocks: Iterable[Block]) -> Inspection:
    found = Inspection()
    kept: dict[float, list[Block]] = {}
    rows_kept: dict[tuple[str, float], int] = {}
    room = EXCERPT_VALUES
    for block in map(Block.in_order, blocks):
        rate = next(
            (r for r in kept if math.isclose(r, block.rate_hz, rel_tol=1e-3)), block.rate_hz
        )
        gaps = int(np.count_nonzero(np.diff(block.t) > GAP_STEPS / rate))
        for name, unit, values in zip(block.channels, block.units, block.samples, strict=True):
            channel = found.channels.setdefault(
                (name, rate), ChannelSummary(name, unit, rate, block.dated)
            )
            channel.add(values, float(block.t[0]), float(block.t[-1]), gaps)
        key = (block.channels[0], rate)
        rows = min(len(block.t), EXCERPT_ROWS - rows_kept.get(key, 0), room // len(block.channels))
        parts = kept.setdefault(rate, [])
        if rows > 0:
            t, samples = block.t[:rows].copy(), block.samples[:, :rows].copy()
            parts.append(replace(block, t=t, samples=samples, rate_hz=rate))
            rows_kept[key] = rows_kept.get(key, 0) + rows
            room -= samples.size
    found.excerpts = [_longest_stretch(parts) for parts in kept.values() if parts]
    moving = filter(None, map(vibration, found.excerpts))
    found.identified = [(record, identify(record.samples, record.rate_hz)) for record in moving]
    return found


def vibration(record: Record) -> Record | None:
    """Return the channels whose spectrum may show modes, or None if there are none."""
    rows = [row for row, unit in enumerate(record.units) if si_unit(unit) not in NOT_VIBRATION]
    if not rows or record.rate_hz < MIN_VIBRATION_RATE_HZ:
        return None
    names, units = (tuple(part[row] for row in rows) for part in (record.channels, record.units))
    return Record(record.start, record.rate_hz, names, units, record.samples[rows])


def _longest_stretch(blocks: list[Block]) -> Record:
    t = np.sort(np.concatenate([block.t for block in blocks]))
    breaks = np.flatnonzero(np.diff(t) * blocks[0].rate_hz > LONG_GAP_SAMPLES) + 1
    stretch = max(np.split(t, breaks), key=len)
    width = len({name for block in blocks for name in block.channels})
    end = min(stretch[-1], stretch[0] + 2 * EXCERPT_VALUES / width / blocks[0].rate_hz)
    inside = [(block, (block.t >= stretch[0]) & (block.t <= end)) for block in blocks]
    parts = [
        replace(b, t=b.t[rows], samples=b.samples[:, rows]) for b, rows in inside if rows.any()
    ]
    return on_one_grid(parts, Source(Path()))
