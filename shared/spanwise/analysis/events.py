"""Measures an event: its peaks, and what it left changed."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from spanwise.analysis import changes
from spanwise.analysis.trigger import can_trigger
from spanwise.signals import units
from spanwise.signals.modes import find_modes
from spanwise.signals.spectra import bridged, transform
from spanwise.signals.types import Record

MARGIN_S = 10
"""Gauges are read for this long before and after an event."""
EARLIER_COMPARISONS = 8
MODES_S = 600
"""Modes are identified from at most this much before and after an event."""
HIGH_PASS_HZ = 0.1  # below it, an accelerometer's drift would swamp the velocity


@dataclass(frozen=True)
class Peaks:
    """One channel's peaks. With an unknown unit, only `peak` is given."""

    peak: float
    """The largest departure from the level at rest, in the channel's own unit."""
    acceleration_ms2: float | None = None
    velocity_mm_s: float | None = None
    """The peak particle velocity."""
    dominant_hz: float | None = None
    """The frequency at which the velocity's spectrum is highest."""


def peaks(record: Record, start: float, end: float) -> dict[str, Peaks]:
    """Return the peaks of each channel that has values between two times."""
    during = between(record, start - 1, end + 1)
    return {
        name: _peaks(values, record.rate_hz, unit)
        for name, unit, values in zip(record.channels, record.units, during.samples, strict=True)
        if np.isfinite(values).sum() > 1
    }


def residual_offset(
    t: np.ndarray, values: np.ndarray, start: float, end: float, margin_s: float = MARGIN_S
) -> float | None:
    """Return a gauge's median after an event less its median before; None if either is missing.

    A slow gauge needs a `margin_s` that holds a few of its readings.
    """
    sides = (t >= start - margin_s) & (t < start), (t >= end) & (t < end + margin_s)
    before, after = (values[side & np.isfinite(values)] for side in sides)
    return float(np.median(after) - np.median(before)) if len(before) and len(after) else None


def offset_scatter(
    t: np.ndarray, values: np.ndarray, start: float, end: float, margin_s: float = MARGIN_S
) -> float | None:
    """Return the root mean square of the same comparison at earlier times, if there are enough."""
    shifts_s = (end - start + margin_s) * np.arange(1, EARLIER_COMPARISONS + 1)
    found = (residual_offset(t, values, start - s, end - s, margin_s) for s in shifts_s)
    offsets = [each for each in found if each is not None]
    enough = 2 * len(offsets) >= EARLIER_COMPARISONS
    return float(np.sqrt(np.mean(np.square(offsets)))) if enough else None


def residual_offsets(record: Record, start: float, end: float) -> dict[str, float | None]:
    """Return the residual offset of each of a record's gauges, in its own unit."""
    near = between(record, start - MARGIN_S, end + MARGIN_S)
    t = near.start + np.arange(near.samples.shape[1]) / near.rate_hz
    return {
        name: residual_offset(t, values, start, end)
        for name, unit, values in zip(near.channels, near.units, near.samples, strict=True)
        if not can_trigger(unit)
    }


def frequency_changes(record: Record, start: float, end: float) -> list[changes.FrequencyChange]:
    """Return the change of each mode that shows both before and after an event."""
    rows = [can_trigger(unit) for unit in record.units]
    sides = between(record, start - MODES_S, start), between(record, end, end + MODES_S)
    before, after = (find_modes(side.samples[rows], record.rate_hz) for side in sides)
    return changes.frequency_changes(before, after)


def between(record: Record, start: float, end: float) -> Record:
    """Return the part of a record between two times, which may be empty."""
    first, last = (max(round((t - record.start) * record.rate_hz), 0) for t in (start, end))
    return replace(
        record, start=record.start + first / record.rate_hz, samples=record.samples[:, first:last]
    )


def _peaks(values: np.ndarray, rate_hz: float, unit: str) -> Peaks:
    values = bridged(values)
    values -= np.median(values)
    peak, quantity = float(np.abs(values).max()), units.quantity(unit)
    if quantity not in ("acceleration", "velocity"):
        return Peaks(peak)
    motion = units.to_si(values, unit)[0]
    length = fft.next_fast_len(2 * len(motion), real=True)
    hz = fft.rfftfreq(length, 1 / rate_hz)
    if quantity == "velocity":
        velocity, acceleration = motion, np.gradient(motion) * rate_hz
    else:
        corner_hz = max(HIGH_PASS_HZ, 2 * rate_hz / len(motion))
        # Integration, through a fourth-order Butterworth high-pass that is run both ways.
        gain = hz**7 / (hz**8 + corner_hz**8) / (2j * np.pi)
        lines = transform(motion - motion.mean(), length=length) * gain
        velocity, acceleration = fft.irfft(lines, length)[: len(motion)], motion
    dominant_hz = hz[1 + np.abs(transform(velocity - velocity.mean(), length=length))[1:].argmax()]
    return Peaks(
        peak,
        float(np.abs(acceleration).max()),
        float(1e3 * np.abs(velocity).max()),
        float(dominant_hz),
    )
