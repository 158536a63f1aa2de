"""Peaks in the first singular value of the channels' cross-spectral matrix."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammainccinv, gammaincinv

FIRST_BIN = 6  # below it, drift leaks through the window
MAX_DAMPING = 0.08
MIN_PROMINENCE_DB = 6
FALSE_PEAK_CHANCE = 1e-3
REACH = 0.4  # how far from a peak its base may lie, as a share of its frequency
SECOND_SHARE = 0.05  # of the first shape's power, for a second to be a mode
WINDOW_BINS = 2.1  # a Hann window's width at a fifth of its height


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The cross-spectral matrix of each bin, and its first singular value."""

    bin_hz: float
    averages: float
    matrices: np.ndarray
    first: np.ndarray


@dataclass(frozen=True, eq=False)
class Peak:
    hz: float
    width_hz: float
    prominence_db: float
    spectrum: Spectrum
    shape: np.ndarray | None = None
    """Where it is not the first singular vector."""

    @property
    def bin(self) -> int:
        return round(self.hz / self.spectrum.bin_hz)

    @property
    def damping(self) -> float:
        return self.width_hz / self.hz / 2

    @property
    def is_hump(self) -> bool:
        """Broad and low, as coloured noise is: each 1% of damping must add 1 dB of height."""
        return self.damping > MAX_DAMPING or self.prominence_db < 5 + 100 * self.damping

    @property
    def density(self) -> float:
        return self.spectrum.first[self.bin] * self.spectrum.bin_hz

    @property
    def power(self) -> float:
        return self.density * self.spectrum.bin_hz


def cross_spectrum(signals: np.ndarray, rate_hz: float, length: int) -> Spectrum:
    segments = np.lib.stride_tricks.sliding_window_view(signals, length, axis=1)[:, :: length // 2]
    window, count = np.hanning(length + 1)[:-1], segments.shape[1]
    matrices = np.zeros((length // 2 + 1, len(signals), len(signals)), complex)
    power = np.empty((len(matrices), count))
    batch = max(8, (1 << 16) // length)
    for start in range(0, count, batch):
        part = segments[:, start : start + batch]
        part = (part - part.mean(axis=2, keepdims=True)) * window
        lines = np.fft.rfft(part).transpose(2, 0, 1).copy()
        matrices += lines @ lines.conj().transpose(0, 2, 1)
        power[:, start : start + batch] = (lines.real**2 + lines.imag**2).sum(axis=1)
    matrices /= count
    first = np.maximum(np.linalg.eigvalsh(matrices)[:, -1], 1e-300)
    # A burst fills few segments, and so averages less than their number suggests.
    power = power[FIRST_BIN:]
    loudness = (power / np.maximum(power.mean(axis=1, keepdims=True), 1e-300)).mean(axis=0)
    averages = 0.9 * loudness.sum() ** 2 / max((loudness**2).sum(), 1e-300)
    return Spectrum(rate_hz / length, max(averages, 0.9), matrices, first)


def peaks_of(spectrum: Spectrum) -> list[Peak]:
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
            peaks.append(_measured(spectrum, int(at), base))
    return peaks


def _valley(side: np.ndarray, top: float) -> float:
    """The lowest point on the way from a peak to higher ground."""
    higher = side > top
    return float(side[: higher.argmax() if higher.any() else len(side)].min(initial=top))


def _measured(spectrum: Spectrum, at: int, base: float) -> Peak:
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
    return Peak(centre * spectrum.bin_hz, width * spectrum.bin_hz, prominence_db, spectrum)


def merged(known: list[Peak], finer: list[Peak]) -> list[Peak]:
    """A finer spectrum has the last word, except on a peak that was resolved already."""
    kept = []
    for peak in known:
        reach_hz = peak.width_hz + peak.spectrum.bin_hz
        inside = [other for other in finer if abs(other.hz - peak.hz) <= reach_hz]
        if len(inside) == 1 and peak.width_hz >= 3 * peak.spectrum.bin_hz:
            if not _towers_over(inside[0], peak):
                finer = [other for other in finer if other is not inside[0]]
            inside = []
        if not inside:
            kept.append(peak)
    return sorted(kept + finer, key=lambda peak: peak.hz)


def _towers_over(spike: Peak, peak: Peak) -> bool:
    """Whether a spike on a resonance is a tone of its own, or the resonance's own scatter."""
    k, bins = spike.spectrum.averages, len(spike.spectrum.first)
    return spike.density / peak.density > 1.5 * gammainccinv(k, FALSE_PEAK_CHANCE / bins) / k


def parted(peak: Peak, low_hz: float, high_hz: float) -> list[Peak]:
    """The two modes under one peak, where their shapes differ; or else the peak itself.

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
        inside = [p for p in peaks_of(alone) if low_hz < p.hz < high_hz and not p.is_hump]
        if not inside:
            return [peak]
        best = max(inside, key=lambda each: each.prominence_db)
        found.append(replace(best, spectrum=spectrum, shape=motion[best.bin]))
    low, high = found
    return found if high.hz - low.hz > (low.width_hz + high.width_hz) / 3 else [peak]
