"""Modes of ambient vibration, by frequency domain decomposition.

Peaks are sought in the first singular value of the channels' cross-spectral matrix, at several
resolutions, since no one resolution suits both a mode at 0.3 Hz and one at 30 Hz. A peak counts
only if it stands further above its surroundings than the spectrum's own scatter can explain.
"""

from dataclasses import dataclass

import numpy as np

from spanwise.signals.spectra import Peak, Spectrum, cross_spectrum, merged, parted, peaks_of

MIN_AVERAGES = 6
MIN_SEGMENT = 64
MAX_SEGMENT = 1 << 15
MAX_CHANNELS = 8
MAX_RANGE_DB = 70  # further down are the harmonics of rounding
TONE_DAMPING = 0.0005
WANDERING_DAMPING, WANDERING_DB = 0.002, 12  # a mode so lightly damped would stand higher
STEADY_CYCLES = 300  # over fewer, a lightly damped mode keeps its level too
SIDEBAND_REACH = 0.015
SIDEBAND_DAMPING = 0.003
STEADY_QUARTILE_RATIO = 1.35  # a mode's Rayleigh envelope has 2.2


@dataclass(frozen=True)
class Mode:
    hz: float
    damping: float
    """The share of critical damping: a rough figure, from the peak's width."""
    shape: tuple[float, ...]
    """For each channel, signed, with the largest at 1."""
    tone: bool
    """A steady sine, as from a fan or the mains, and no resonance."""
    prominence_db: float
    resolved: bool
    """Whether the record is long enough to show the peak's width, and so its damping."""


def find_modes(samples: np.ndarray, rate_hz: float) -> list[Mode]:
    """Modes and tones of (channels, time) samples, by rising frequency. NaN marks a gap."""
    if np.shape(samples)[-1] < MIN_SEGMENT:
        return []
    signals, mixing = _prepared(np.atleast_2d(samples))
    peaks: list[Peak] = []
    for spectrum in _spectra(signals, rate_hz):
        peaks = merged(peaks, peaks_of(spectrum))
    if not peaks:
        return []
    floor = max(peak.power for peak in peaks) * 10 ** (-MAX_RANGE_DB / 10)
    lines = np.fft.rfft(signals)
    peaks = [peak for peak in peaks if peak.power > floor and not peak.is_hump]
    modes = [
        _mode(part, lines, mixing, rate_hz, signals.shape[1])
        for peak in peaks
        for part in parted(peak, *_own_band(peak, peaks))
    ]
    return _without_sidebands(modes)


def _prepared(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Signals with their gaps bridged, and the matrix that takes them back to channels."""
    signals = np.zeros(samples.shape)
    for signal, values in zip(signals, samples, strict=True):
        if len(known := np.flatnonzero(np.isfinite(values))):
            signal[:] = np.interp(np.arange(len(values)), known, values[known] - values[known[0]])
    # Scaled by their steps, so that neither a channel's unit nor its drift drowns the others.
    scales = np.diff(signals).std(axis=1)
    live = scales > 1e-9 * np.abs(signals).max(axis=1, initial=0)
    signals = signals[live] / scales[live, None]
    axes = _principal_axes(np.diff(signals))
    mixing = np.zeros((len(samples), axes.shape[1]))
    mixing[live] = scales[live, None] * axes
    return axes.T @ signals, mixing


def _principal_axes(signals: np.ndarray) -> np.ndarray:
    """By subspace iteration, whose cost grows only in step with the number of channels."""
    if len(signals) <= MAX_CHANNELS:
        return np.eye(len(signals))
    axes = np.random.default_rng(0).normal(size=(len(signals), MAX_CHANNELS))
    for _ in range(4):
        axes = np.linalg.qr(signals @ (signals.T @ axes))[0]
    return axes


def _spectra(signals: np.ndarray, rate_hz: float) -> list[Spectrum]:
    """From coarse to fine."""
    longest = min(MAX_SEGMENT, 2 * signals.shape[1] // (MIN_AVERAGES + 1)) if len(signals) else 0
    lengths = [1 << power for power in range(16) if MIN_SEGMENT <= 1 << power <= longest]
    return [cross_spectrum(signals, rate_hz, length) for length in lengths[-8:]]


def _own_band(peak: Peak, peaks: list[Peak]) -> tuple[float, float]:
    """A few widths to each side, and at most half the way to the next peak."""
    reach_hz = 4 * peak.width_hz
    halves = [(other.hz + peak.hz) / 2 for other in peaks]
    return (
        max([peak.hz - reach_hz, *(hz for hz in halves if hz < peak.hz)]),
        min([peak.hz + reach_hz, *(hz for hz in halves if hz > peak.hz)]),
    )


def _without_sidebands(modes: list[Mode]) -> list[Mode]:
    """A machine whose speed wanders leaves a comb of narrow lines: keep the strongest tone."""
    kept = sorted(modes, key=lambda mode: -mode.prominence_db)
    for tone in [mode for mode in kept if mode.tone]:
        if tone in kept:
            kept = [
                mode
                for mode in kept
                if mode is tone
                or mode.damping > SIDEBAND_DAMPING
                or abs(mode.hz / tone.hz - 1) > SIDEBAND_REACH
                or (not mode.tone and mode.prominence_db > tone.prominence_db)
            ]
    return sorted(kept, key=lambda mode: mode.hz)


def _mode(peak: Peak, lines: np.ndarray, mixing: np.ndarray, rate_hz: float, length: int) -> Mode:
    vector = np.linalg.eigh(peak.spectrum.matrices[peak.bin])[1][:, -1]
    shape = mixing @ (vector if peak.shape is None else peak.shape)
    shape = (shape / shape[np.abs(shape).argmax()]).real
    # Noise drives a mode, so its envelope swells and fades; a machine's stays level.
    reach_hz = max(2 * peak.width_hz, 12 * rate_hz / length)
    low, high = (round((peak.hz + side * reach_hz) * length / rate_hz) for side in (-1, 1))
    envelope = np.abs(np.fft.ifft(vector.conj() @ lines[:, max(low, 1) : high + 1]))
    quartiles = np.percentile(envelope, [25, 75])
    steady = quartiles[1] < STEADY_QUARTILE_RATIO * quartiles[0]
    steady &= peak.hz * length / rate_hz > STEADY_CYCLES
    damping = float(peak.damping)
    least = WANDERING_DAMPING if peak.prominence_db < WANDERING_DB else TONE_DAMPING
    narrow = max(damping, peak.spectrum.bin_hz / peak.hz / 4) < least
    return Mode(
        float(peak.hz),
        damping,
        tuple(shape.tolist()),
        bool(steady or narrow),
        float(peak.prominence_db),
        bool(peak.width_hz > peak.spectrum.bin_hz),
    )
