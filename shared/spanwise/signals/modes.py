"""Identifies the modes of ambient vibration, by frequency domain decomposition.

Peaks are sought in the first singular value of the channels' cross-spectral matrix, at several
resolutions, since no one resolution suits both a mode at 0.3 Hz and one at 30 Hz. A peak counts
only if it stands further above its surroundings than the spectrum's own scatter can explain.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammainccinv, gammaincinv

from spanwise.signals.spectra import FIRST_BIN, CrossSpectrum, cross_spectrum, transform

MIN_AVERAGES = 6
MIN_SEGMENT = 64
MAX_SEGMENT = 1 << 15
MAX_CHANNELS = 8
MAX_RANGE_DB = 70  # further down are the harmonics of rounding
MAX_DAMPING = 0.08
MIN_PROMINENCE_DB = 6
FALSE_PEAK_CHANCE = 1e-3
REACH = 0.4  # how far from a peak its base may lie, as a share of its frequency
SECOND_SHARE = 0.05  # of the first shape's power, for a second to be a mode
WINDOW_BINS = 2.1  # a Hann window's width at a fifth of its height
TONE_DAMPING = 0.0005
WANDERING_DAMPING, WANDERING_DB = 0.002, 12  # a mode so lightly damped would stand higher
STEADY_CYCLES = 300  # over fewer, a lightly damped mode keeps its level too
SIDEBAND_REACH = 0.015
SIDEBAND_DAMPING = 0.003
STEADY_QUARTILE_RATIO = 1.35  # a mode's Rayleigh envelope has 2.2


@dataclass(frozen=True)
class Mode:
    """A resonance of the structure, or a machine's tone, found in a record."""

    hz: float
    damping: float
    """The share of critical damping: a rough figure, from the peak's width."""
    shape: tuple[float, ...]
    """The signed amplitude of each channel, with the largest at 1."""
    tone: bool
    """Whether it is a steady sine, as from a fan or the mains, and no resonance."""
    prominence_db: float
    resolved: bool
    """Whether the record is long enough to show the peak's width, and so its damping."""


@dataclass(frozen=True, eq=False)
class _Peak:
    """A peak in the first singular value of a cross-spectrum."""

    hz: float
    width_hz: float
    prominence_db: float
    spectrum: CrossSpectrum
    shape: np.ndarray | None = None
    """The mode shape, where it is not the first singular vector."""

    @property
    def bin(self) -> int:
        return round(self.hz / self.spectrum.bin_hz)

    @property
    def damping(self) -> float:
        return self.width_hz / self.hz / 2

    @property
    def is_broadband(self) -> bool:
        """Whether it is broad and low, like coloured noise: each 1% of damping must add 1 dB."""
        return self.damping > MAX_DAMPING or self.prominence_db < 5 + 100 * self.damping

    @property
    def density(self) -> float:
        return self.spectrum.first[self.bin] * self.spectrum.bin_hz

    @property
    def power(self) -> float:
        return self.density * self.spectrum.bin_hz


def find_modes(samples: np.ndarray, rate_hz: float) -> list[Mode]:
    """Return the modes and tones of (channels, time) samples, lowest first. NaN marks a gap."""
    if np.shape(samples)[-1] < MIN_SEGMENT:
        return []
    signals, mixing = _prepared(np.atleast_2d(samples))
    peaks: list[_Peak] = []
    for spectrum in _spectra(signals, rate_hz):
        peaks = _merge_resolutions(peaks, _pick_peaks(spectrum))
    if not peaks:
        return []
    floor = max(peak.power for peak in peaks) * 10 ** (-MAX_RANGE_DB / 10)
    lines = transform(signals)
    peaks = [peak for peak in peaks if peak.power > floor and not peak.is_broadband]
    modes = [
        _mode(part, lines, mixing, rate_hz, signals.shape[1])
        for peak in peaks
        for part in _split_close_modes(peak, *_own_band(peak, peaks))
    ]
    return _without_sidebands(modes)


def _prepared(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return signals with their gaps bridged, and the matrix that takes them back to channels."""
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
    """Return the principal axes by subspace iteration, whose cost is linear in the channels."""
    if len(signals) <= MAX_CHANNELS:
        return np.eye(len(signals))
    axes = np.random.default_rng(0).normal(size=(len(signals), MAX_CHANNELS))
    for _ in range(4):
        axes = np.linalg.qr(signals @ (signals.T @ axes))[0]
    return axes


def _spectra(signals: np.ndarray, rate_hz: float) -> list[CrossSpectrum]:
    """Return the cross-spectra at each resolution, from coarse to fine."""
    longest = min(MAX_SEGMENT, 2 * signals.shape[1] // (MIN_AVERAGES + 1)) if len(signals) else 0
    lengths = [1 << power for power in range(16) if MIN_SEGMENT <= 1 << power <= longest]
    return [cross_spectrum(signals, rate_hz, length) for length in lengths[-8:]]


def _pick_peaks(spectrum: CrossSpectrum) -> list[_Peak]:
    power = spectrum.first
    index = np.arange(FIRST_BIN, len(power) - 3)
    index = index[(power[index] > power[index - 1]) & (power[index] >= power[index + 1])]
    reaches = np.maximum(5, (REACH * index).astype(int))
    # An average of k periodograms is gamma distributed: chance may raise a bin and lower its base.
    k = spectrum.averages
    chance = gammainccinv(k, FALSE_PEAK_CHANCE / len(power)) / gammaincinv(k, 1 / reaches)
    ratios = np.maximum(chance, 10 ** (MIN_PROMINENCE_DB / 10))
    # No valley is lower than the lowest bin in reach, which rules out nearly all at once.
    edges = np.c_[np.maximum(index - reaches, 1), index, index + 1 + reaches].clip(max=len(power))
    lowest = np.minimum.reduceat(np.append(power, np.inf), edges.ravel()).reshape(-1, 3)
    may = power[index] / lowest[:, :2].max(axis=1) > ratios
    peaks = []
    for at, reach, ratio in zip(index[may], reaches[may], ratios[may], strict=True):
        sides = power[max(at - reach, 1) : at][::-1], power[at + 1 : at + 1 + reach]
        base = max(_valley(side, power[at]) for side in sides)
        if power[at] / base > ratio:
            peaks.append(_measure_peak(spectrum, int(at), base))
    return peaks


def _valley(side: np.ndarray, top: float) -> float:
    """Return the lowest value between a peak and the first higher bin on one side of it."""
    higher = side > top
    return float(side[: higher.argmax() if higher.any() else len(side)].min(initial=top))


def _measure_peak(spectrum: CrossSpectrum, at: int, base: float) -> _Peak:
    power = spectrum.first
    level = base + (power[at] - base) / 5
    low = np.flatnonzero(power[:at] <= level)[-1]
    high = at + np.flatnonzero(power[at:] <= level)[0]
    if high - low <= 4:  # as narrow as the window, whose logarithm is close to a parabola
        left, top, right = np.log(power[at - 1 : at + 2])
        centre = at + (left - right) / (left - 2 * top + right) / 2
    else:
        centre = np.average(np.arange(low + 1, high), weights=power[low + 1 : high] - level)
    low_edge = low + (level - power[low]) / (power[low + 1] - power[low])
    high_edge = high - (level - power[high]) / (power[high - 1] - power[high])
    # A resonance is twice as wide at a fifth of its height as at half.
    width = np.sqrt(max((high_edge - low_edge) ** 2 - WINDOW_BINS**2, 0)) / 2
    prominence_db = 10 * np.log10(power[at] / base)
    return _Peak(centre * spectrum.bin_hz, width * spectrum.bin_hz, prominence_db, spectrum)


def _merge_resolutions(known: list[_Peak], finer: list[_Peak]) -> list[_Peak]:
    """Return the peaks of both lists; a finer one replaces a known one that was unresolved."""
    kept = []
    for peak in known:
        reach_hz = peak.width_hz + peak.spectrum.bin_hz
        inside = [other for other in finer if abs(other.hz - peak.hz) <= reach_hz]
        if len(inside) == 1 and peak.width_hz >= 3 * peak.spectrum.bin_hz:
            if not _is_separate_tone(inside[0], peak):
                finer = [other for other in finer if other is not inside[0]]
            inside = []
        if not inside:
            kept.append(peak)
    return sorted(kept + finer, key=lambda peak: peak.hz)


def _is_separate_tone(spike: _Peak, peak: _Peak) -> bool:
    """Whether a spike on a resonance is a tone of its own, or the resonance's own scatter."""
    k, bins = spike.spectrum.averages, len(spike.spectrum.first)
    return spike.density / peak.density > 1.5 * gammainccinv(k, FALSE_PEAK_CHANCE / bins) / k


def _split_close_modes(peak: _Peak, low_hz: float, high_hz: float) -> list[_Peak]:
    """Return the two modes under one peak, where their shapes differ; or else the peak itself.

    Of the two strongest shapes between `low_hz` and `high_hz`, the mixtures that lie lowest and
    highest in frequency each hold one mode.
    """
    spectrum = peak.spectrum
    bins = np.arange(max(low_hz / spectrum.bin_hz, 0), high_hz / spectrum.bin_hz).astype(int)
    bins = bins[bins < len(spectrum.first)]
    power, shapes = np.linalg.eigh(spectrum.matrices[bins].sum(axis=0))
    if len(power) < 2 or power[-2] <= SECOND_SHARE * power[-1]:
        return [peak]
    white = shapes[:, -2:] / np.sqrt(power[-2:])
    moment = np.tensordot(bins, spectrum.matrices[bins], 1)
    found = []
    for weights in (white @ np.linalg.eigh(white.conj().T @ moment @ white)[1]).T:
        motion = spectrum.matrices @ weights
        first = np.maximum((motion @ weights.conj()).real, 1e-300)
        alone = replace(spectrum, first=first)
        inside = [p for p in _pick_peaks(alone) if low_hz < p.hz < high_hz and not p.is_broadband]
        if not inside:
            return [peak]
        best = max(inside, key=lambda each: each.prominence_db)
        found.append(replace(best, spectrum=spectrum, shape=motion[best.bin]))
    low, high = found
    return found if high.hz - low.hz > (low.width_hz + high.width_hz) / 3 else [peak]


def _own_band(peak: _Peak, peaks: list[_Peak]) -> tuple[float, float]:
    """Return the band of a few widths around a peak, at most half the way to the next."""
    reach_hz = 4 * peak.width_hz
    halves = [(other.hz + peak.hz) / 2 for other in peaks]
    return (
        max([peak.hz - reach_hz, *(hz for hz in halves if hz < peak.hz)]),
        min([peak.hz + reach_hz, *(hz for hz in halves if hz > peak.hz)]),
    )


def _without_sidebands(modes: list[Mode]) -> list[Mode]:
    """Return the modes without the weaker lines around the tone of a machine of unsteady speed."""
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


def _mode(peak: _Peak, lines: np.ndarray, mixing: np.ndarray, rate_hz: float, length: int) -> Mode:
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
