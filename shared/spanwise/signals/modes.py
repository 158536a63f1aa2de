"""Identifies the modes of ambient vibration, with no settings.

No one sampling rate suits both a mode at 0.3 Hz and one at 30 Hz, so the record is taken an octave
at a time. Machine tones are cut out first (`tones`). Subspace identification (`ssi`) gives each
octave's stable poles, and a pole is a mode if the spectrum shows a peak there.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy import fft, ndimage

from spanwise.signals import ssi, tones
from spanwise.signals.spectra import bridged, transform, tukey

MIN_SAMPLES = 64
MIN_CYCLES = 12
STD_FACTOR = 1.2  # first-order errors fall short of the scatter of simulated records by this
MIN_BAND_LINES = 128
MAX_DAMPING = 0.1
MAX_RANGE_DB = 70  # further down are the harmonics of rounding
MIN_PROMINENCE_DB = 3
REACH = 0.4  # how far from a peak its base may lie, as a share of its frequency
WANDERING_DAMPING, WANDERING_DB = 0.002, 12  # a mode so lightly damped would stand higher
SIDEBAND_REACH, SIDEBAND_DAMPING = 0.015, 0.003
WANDERING_SIDEBAND_DAMPING = 0.01
SAME_SHAPE_MAC = 0.8
FLANK_DB, FLANK_WIDTHS = 10, 5  # a vague pole on the flank of a strong peak is part of it


@dataclass(frozen=True)
class Mode:
    """A resonance of the structure, or a machine's tone, found in a record."""

    hz: float
    damping: float
    """The share of critical damping."""
    shape: tuple[float, ...]
    """The signed amplitude of each channel, with the largest at 1."""
    tone: bool
    """Whether it is a steady sine, as from a fan or the mains, and no resonance."""
    prominence_db: float
    resolved: bool
    """Whether the record is long enough to tell the damping from none."""
    hz_std: float = 0.0
    damping_std: float = 0.0
    shape_std: tuple[float, ...] = ()
    """The standard deviation of each value of `shape`. A tone has none."""


@dataclass(frozen=True)
class Identification:
    """A record's modes and tones, and the poles of a stabilisation diagram."""

    modes: list[Mode] = field(default_factory=list)
    poles: list[tuple[int, float, float]] = field(default_factory=list)
    """The model order, frequency in Hz and damping of each pole of each model."""


def find_modes(samples: np.ndarray, rate_hz: float) -> list[Mode]:
    """Return the modes and tones of (channels, time) samples, lowest first. NaN marks a gap."""
    return identify(samples, rate_hz).modes


def identify(samples: np.ndarray, rate_hz: float) -> Identification:
    """Return what `find_modes` does, with the poles that the modes were chosen from."""
    samples = np.atleast_2d(samples)
    if samples.shape[1] < MIN_SAMPLES or not len(samples):
        return Identification()
    signals, units = _prepared(samples)
    if not len(signals):
        return Identification()
    length = fft.next_fast_len(signals.shape[1], real=True)
    duty = _duty(signals)
    signals *= tukey(signals.shape[1], tones.TAPER)
    lines, line_hz = transform(signals, length=length), rate_hz / length
    del signals
    floor = np.max(np.abs(lines).max(axis=0) * np.sin(np.linspace(0, np.pi / 2, lines.shape[1])))
    floor *= 10 ** (-MAX_RANGE_DB / 20)
    octaves = list(_octaves(lines.shape[1]))
    modes = [
        _from_tone(tone, units, line_hz)
        for first, last, _ in octaves
        for tone in tones.cut_tones(lines, first, last, duty)
        if np.abs(lines[:, round(tone.line)]).max() * 10 ** (tone.prominence_db / 20) > floor
    ]
    poles = []
    for first, last, band in octaves:
        scales = np.maximum(np.median(np.abs(lines[:, band]), axis=1), floor * 1e-6)
        # Octaves overlap a little, so that a mode on the border is not lost between them.
        low, high = 0.97 * first - band.start, min(1.03 * last, band.stop - 3) - band.start
        stable, diagram = ssi.stable_poles(lines[:, band], scales, low, high)
        poles += [
            (order, line * line_hz, pole.imag / line)
            for order, pole in diagram
            if first <= (line := band.start + pole.real) < last
        ]
        for pole in stable:
            line = band.start + pole.line
            if -2 * pole.half_width_std - 0.5 < pole.half_width < MAX_DAMPING * line:
                along = (pole.shape.conj() / scales) @ lines / np.linalg.norm(pole.shape / scales)
                if np.abs(along[round(line) - 1 : round(line) + 2]).max() > floor:
                    modes += _from_pole(pole, line, along, units * scales, line_hz, duty)
    return Identification(_distinct(modes, line_hz), poles)


def _prepared(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return level signals with their gaps bridged, and the matrix that makes channels of them."""
    signals, scales = np.empty(samples.shape), np.empty(len(samples))
    live: list[int] = []
    ramp = np.linspace(-1, 1, samples.shape[1])
    for row, values in enumerate(map(bridged, samples)):  # one at a time, to spare memory
        values -= values[0]
        # Scaled by their steps, so that neither a channel's unit nor its drift drowns the others.
        scales[row] = np.diff(values).std()
        if scales[row] > 1e-9 * np.abs(values).max():
            values /= scales[row]
            signals[len(live)] = values - (values.mean() + values @ ramp / (ramp @ ramp) * ramp)
            live.append(row)
    return signals[: len(live)], np.diag(scales)[:, live]


def _duty(signals: np.ndarray) -> float:
    """Return the share of the record that its energy fills: 1 if it is steady, less for a burst."""
    power = np.array([np.mean(np.diff(part) ** 2) for part in np.array_split(signals, 32, axis=1)])
    return float(power.mean() ** 2 / np.mean(power**2))


def _octaves(count: int) -> Iterator[tuple[int, int, slice]]:
    """Yield each octave's first and last line, and the wider band that is analysed for it."""
    last = count
    while last > MIN_CYCLES:
        first = last // 2 if last > MIN_BAND_LINES else MIN_CYCLES
        start = int(0.7 * first)
        width = fft.next_fast_len(max(int(1.25 * last) - start, MIN_BAND_LINES), real=True)
        if start + width >= count:
            width = fft.prev_fast_len(count - 1 - start, real=True)
            start = count - 1 - width if first > MIN_CYCLES and last == count else start
        yield first, last, slice(start, start + width + 1)
        last = first


def _from_tone(tone: tones.Tone, units: np.ndarray, line_hz: float) -> Mode:
    shape = units @ tone.shape
    spread = max(tone.half_width, 0.5)
    return Mode(
        hz=float(tone.line * line_hz),
        damping=float(tone.half_width / tone.line),
        shape=tuple((shape / shape[np.abs(shape).argmax()]).real.tolist()),
        tone=True,
        prominence_db=float(tone.prominence_db),
        resolved=False,
        hz_std=float(spread * line_hz),
        damping_std=float(spread / tone.line),
    )


def _from_pole(
    pole: ssi.Pole, line: float, along: np.ndarray, units: np.ndarray, line_hz: float, duty: float
) -> list[Mode]:
    """Return the pole as a mode, if the lines `along` its shape show a peak there."""
    half_width = max(pole.half_width, 0)
    damping = half_width / np.hypot(line, half_width)
    prominence_db, averages = _prominence_db(along, line, half_width, duty)
    # A broad, low peak is coloured noise; and the fewer its lines, the higher chance can raise it.
    if prominence_db < MIN_PROMINENCE_DB + 60 * damping + 10 / np.sqrt(averages * duty):
        return []
    shape, errors = units @ pole.shape, units @ pole.shape_errors
    top = np.abs(shape).argmax()
    shape, errors = shape / shape[top], errors / shape[top]
    errors = (errors - np.outer(shape, errors[top])).real
    least = WANDERING_DAMPING if prominence_db < WANDERING_DB else tones.TONE_DAMPING
    narrow = max(half_width + pole.half_width_std, 1) < least * line
    mode = Mode(
        hz=float(np.hypot(line, half_width) * line_hz),
        damping=float(damping),
        shape=tuple(shape.real.tolist()),
        tone=bool(narrow or tones.is_steady(along, line, half_width)),
        prominence_db=prominence_db,
        resolved=bool(half_width > max(2 * pole.half_width_std, 0.5)),
        hz_std=float(STD_FACTOR * pole.line_std * line_hz),
        damping_std=float(STD_FACTOR * pole.half_width_std / line),
        shape_std=tuple((STD_FACTOR * np.linalg.norm(errors, axis=1)).tolist()),
    )
    return [mode]


def _prominence_db(
    lines: np.ndarray, line: float, half_width: float, duty: float
) -> tuple[float, int]:
    """Return a peak's height over the higher of the valleys beside it, and its width in lines."""
    at, reach, half = round(line), max(round(REACH * line), 10), max(round(half_width), 1)
    start = max(at - reach, 1)
    power, at = np.abs(lines[start : at + reach + 1]) ** 2, at - start
    smooth = ndimage.uniform_filter1d(
        power, max(2 * half + 1, reach // 8, min(round(7 / duty), reach))
    )
    base = max(smooth[: at + 1].min(), smooth[at:].min(), 1e-30 * power.max())
    peak = power[max(at - half, 0) : at + half + 1].mean()
    return float(10 * np.log10(peak / base)), 2 * half + 1


def _distinct(modes: list[Mode], line_hz: float) -> list[Mode]:
    """Return each mode once, and no weaker lines around a machine of unsteady speed."""
    kept: list[Mode] = []
    for mode in sorted(modes, key=lambda mode: (not mode.tone, mode.hz_std / mode.hz)):
        if not any(_repeats(mode, other, line_hz) for other in kept):
            kept.append(mode)
    return sorted(kept, key=lambda mode: mode.hz)


def _repeats(mode: Mode, other: Mode, line_hz: float) -> bool:
    apart = abs(mode.hz / other.hz - 1)
    if other.tone:
        wanders = other.damping * other.hz > 1.5 * line_hz
        most = WANDERING_SIDEBAND_DAMPING if wanders else SIDEBAND_DAMPING
        weaker = wanders or mode.tone or mode.prominence_db < other.prominence_db
        return weaker and mode.damping < most and apart < SIDEBAND_REACH
    reach = mode.damping + other.damping + 2 * (mode.hz_std + other.hz_std) / mode.hz
    if not mode.resolved and mode.prominence_db < other.prominence_db - FLANK_DB:
        reach += FLANK_WIDTHS * other.damping
    alike = float(ssi.mac(np.array(mode.shape), np.array(other.shape)))
    return apart < reach and alike > SAME_SHAPE_MAC
