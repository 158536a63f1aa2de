"""Finds a structure's modes, and follows each from record to record through its shape.

A mode is seen through its shape, which parts it from close neighbours. All modes are first
matched together, since weather moves them together; each frequency is then the one that
maximises the Whittle likelihood of a single-degree-of-freedom peak.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel
from scipy import fft, ndimage

from spanwise.signals.modes import find_modes
from spanwise.signals.peaks import find_peaks
from spanwise.signals.spectra import transform, tukey
from spanwise.signals.types import Record

LOG_WIDTH = 0.45
"""How far to each side of its own frequency a mode is looked for."""
_LEAST_CYCLES = 8
TONE_LINES = 12
"""How far a strong tone leaks to each side, in spectral lines."""
MOST_MODES = 6
_STEP = 0.001
_SHIFTS = np.arange(-LOG_WIDTH, LOG_WIDTH + _STEP / 2, _STEP)
"""The log frequencies, around a mode's own, at which it is looked for."""
_FOUND = 0.55
"""A peak counts from this share of the mode's learned height."""
_CLEAR_HEIGHT = 2.5


class Track(BaseModel):
    """A mode that is followed, with its shape as a weight for each channel."""

    name: str = ""
    hz: float
    damping: float
    weights: dict[str, float]
    height: float = 1.0
    """The log of the peak over the spectrum around it."""
    reach: float = 0.15
    """How far it may move apart from the other modes, in log frequency."""
    avoid_hz: list[float] = []
    """Machine tones and other peaks nearby that are not this mode."""


class ModalSpectrum(NamedTuple):
    """A periodogram through one mode's shape, and where pure tones were cut out of it."""

    hz: np.ndarray
    power: np.ndarray
    tones_hz: np.ndarray


class Spectra:
    def __init__(self, record: Record) -> None:
        count = record.samples.shape[1]
        self.channels = record.channels
        self.duration_s = record.duration_s
        size = fft.next_fast_len(2 * count, real=True)
        self.hz = fft.rfftfreq(size, 1 / record.rate_hz)
        self._window = tukey(count)
        self._size = size
        self.lines = transform(detrend(record.samples), tukey, size)

    def band(self, hz: float, log_width: float) -> slice:
        return slice(*np.searchsorted(self.hz, hz * np.exp([-log_width, log_width])))

    def power(self, track: Track) -> ModalSpectrum | None:
        weights = np.array([track.weights.get(name, 0.0) for name in self.channels])
        band = self.band(track.hz, LOG_WIDTH)
        if not weights.any() or track.hz * self.duration_s < _LEAST_CYCLES:
            return None
        lines = weights @ self.lines[:, band]
        if lines.size < 8 or not lines.all():
            return None
        power = np.abs(self._without_sine(lines, band, track)) ** 2
        hz, around = self.hz[band], ndimage.median_filter(power, 33)
        # The median lies about 4 lines out, where the mode's own peak has fallen by this much.
        fall = 1 + (4 / (track.damping * track.hz * self.duration_s)) ** 2
        tones = power > 15 * fall * around
        cut = ndimage.maximum_filter1d(tones, 4 * TONE_LINES + 1)
        if cut.all():
            return None
        power = np.minimum(power, 12 * around)
        power[cut] = np.interp(hz[cut], hz[~cut], around[~cut])
        return ModalSpectrum(hz, power, hz[tones])

    def _without_sine(self, lines: np.ndarray, band: slice, track: Track) -> np.ndarray:
        """In one short record, a machine that starts beside a mode looks like the mode moved.

        So the strongest sine is taken out, if that leaves little there and the mode in its place.
        """
        at = 1 + int(np.abs(lines[1:-1]).argmax())
        left, top, right = np.log(np.abs(lines[at - 1 : at + 2]))
        if top <= max(left, right):
            return lines
        hz = self.hz[band]
        sine_hz = hz[at] + self.hz[1] * (left - right) / (left - 2 * top + right) / 2
        width_hz = max(track.damping * track.hz, 1 / self.duration_s)
        there, home = (np.abs(hz - centre) < 1.5 * width_hz for centre in (sine_hz, track.hz))
        if abs(sine_hz - track.hz) < width_hz or not home.any():
            return lines
        t = np.linspace(0, self.duration_s, self._window.size, endpoint=False)
        sine = fft.fft(self._window * np.exp(2j * np.pi * sine_hz * t), self._size)[band]
        rest = lines - sine * np.vdot(sine, lines) / np.vdot(sine, sine)
        power = np.abs(rest) ** 2
        return rest if power[home].mean() > 2.5 * power[there].mean() else lines


def detrend(samples: np.ndarray) -> np.ndarray:
    """Return the samples without offset or trend, and with gaps bridged."""
    x = samples.astype(float)
    ramp = np.linspace(-1, 1, x.shape[1])
    for row in x:
        if not (present := np.isfinite(row)).all():
            row[:] = np.interp(ramp, ramp[present], row[present]) if present.any() else 0
    x -= x.mean(axis=1, keepdims=True)
    return x - np.outer(x @ ramp / (ramp @ ramp), ramp)


def identify_modes(records: Sequence[Record]) -> list[Track]:
    """Return the lowest modes that can be followed in records that share their channels."""
    joined = np.hstack([detrend(record.samples).astype(np.float32) for record in records])
    peaks = find_modes(joined, records[0].rate_hz)
    del joined
    spectra = [Spectra(record) for record in records]
    modes = [peak for peak in peaks if not peak.tone]
    found = [track for mode in modes if (track := _track(mode.hz, mode.damping, spectra))]
    clear = [track for track in found if track.height > _CLEAR_HEIGHT] or found
    # Above the first modes, a very narrow peak is more often a machine whose speed wanders.
    tracks = (clear[:2] + [track for track in clear[2:] if track.damping > 0.004])[:MOST_MODES]
    followed = {track.hz for track in tracks}
    for number, track in enumerate(tracks, 1):
        track.name = f"mode {number}"
        track.avoid_hz = [peak.hz for peak in peaks if peak.hz not in followed]
        gaps = [abs(np.log(hz / track.hz)) for hz in followed - {track.hz}]
        track.reach = float(min([track.reach, *(0.6 * gap for gap in gaps)]))
    return tracks


def _track(hz: float, damping: float, spectra: Sequence[Spectra]) -> Track | None:
    damping = float(np.clip(np.nan_to_num(damping, nan=0.01), 0.003, 0.05))
    width = max(damping, 1 / (hz * spectra[0].duration_s))
    around = np.concatenate([s.lines[:, s.band(hz, 0.25)] for s in spectra], axis=1)
    at_peak = np.concatenate([s.lines[:, s.band(hz, width)] for s in spectra], axis=1)
    if not at_peak.size:
        return None
    scale = 1 / np.maximum(np.median(np.abs(around), axis=1), 1e-300)
    scaled = at_peak * scale[:, None]
    shape = np.linalg.eigh((scaled @ scaled.conj().T).real)[1][:, -1] * scale
    weights = dict(zip(spectra[0].channels, (shape / np.abs(shape).max()).tolist(), strict=True))
    track = Track(hz=hz, damping=damping, weights=weights)
    heights = []
    for each in spectra:
        shifts, found = _peaks(track, each.power(track), each.duration_s)
        heights.append(found[np.abs(shifts) < 0.01 + 2 * width].max(initial=0))
    track.height = float(np.median(heights))
    return track if track.height > 1.5 else None


def _peaks(
    track: Track, spectrum: ModalSpectrum | None, duration_s: float
) -> tuple[np.ndarray, np.ndarray]:
    """The shifts and heights of the peaks as wide as this mode."""
    if spectrum is None:
        return np.empty(0), np.empty(0)
    hz, power, tones_hz = spectrum
    width = max(track.damping, 1 / (track.hz * duration_s))
    smooth = ndimage.gaussian_filter1d(power, width * track.hz / (hz[1] - hz[0]))
    curve = np.log(np.interp(track.hz * np.exp(_SHIFTS), hz, smooth))
    floor = np.quantile(curve[200:-200], 0.25)
    at = find_peaks(curve, prominence=0.7, distance=max(1, 4 * width / _STEP))[0]
    from_tones_hz = np.abs(track.hz * np.exp(_SHIFTS[at, None]) - tones_hz)
    at = at[(from_tones_hz > TONE_LINES / duration_s + width * track.hz).all(axis=1)]
    for other in track.avoid_hz:
        away = abs(np.log(other / track.hz))
        at = at[np.abs(_SHIFTS[at] - np.log(other / track.hz)) > min(2 * width, away / 2)]
    return _SHIFTS[at], curve[at] - floor


def follow(tracks: Sequence[Track], record: Record) -> dict[str, float]:
    """Return the frequency of each mode that shows in `record`."""
    used = [i for i, name in enumerate(record.channels) if tracks and name in tracks[0].weights]
    if not used:
        return {}
    names = tuple(record.channels[i] for i in used)
    spectra = Spectra(replace(record, channels=names, samples=record.samples[used]))
    seen, fit = [], -1.5 * np.abs(_SHIFTS)
    for track in tracks:
        spectrum = spectra.power(track)
        shifts, heights = _peaks(track, spectrum, record.duration_s)
        # A height counts up to the learned one only, so a loud machine cannot pull the track away.
        shares = np.minimum(heights / track.height, 1)
        shifts, shares = shifts[shares > _FOUND], shares[shares > _FOUND]
        if spectrum is not None and shifts.size:
            apart = np.abs(shifts[:, None] - _SHIFTS)
            merit = np.where(apart <= track.reach, shares[:, None] - 3 * apart, 0)
            fit += merit.max(axis=0)
            seen.append((track, spectrum, shifts, merit))
    common = int(fit.argmax())
    found = {
        track.name: _refine(track, spectrum, track.hz * np.exp(shifts[merit[:, common].argmax()]))
        for track, spectrum, shifts, merit in seen
        if merit[:, common].max() > 0
    }
    found = _unshared(tracks, found)
    # Far from home, one peak could be anything.
    near = all(abs(np.log(found.get(track.name, track.hz) / track.hz)) < 0.1 for track in tracks)
    return found if near or abs(_SHIFTS[common]) < 0.1 or 2 * len(found) > len(tracks) else {}


def _unshared(tracks: Sequence[Track], found: dict[str, float]) -> dict[str, float]:
    """A mode that is hidden, as when its best channel fails, must not take a neighbour's peak."""
    seen = [(track, found[track.name]) for track in tracks if track.name in found]
    return {
        track.name: hz
        for track, hz in seen
        if not any(
            abs(hz - other_hz) < abs(track.hz - other.hz) / 3
            and abs(hz - other.hz) < abs(hz - track.hz)
            for other, other_hz in seen
        )
    }


def _refine(track: Track, spectrum: ModalSpectrum, guess_hz: float) -> float:
    hz, power, _ = spectrum
    width = max(track.damping * guess_hz, 1.5 * (hz[1] - hz[0]))
    near = np.abs(hz - guess_hz) < max(min(8 * width, track.reach * guess_hz), 2 * width)
    if not near.any():
        return float(guess_hz)
    candidates = guess_hz + width * np.linspace(-1.5, 1.5, 91)
    peak = 1 / (1 + ((hz[near] - candidates[:, None]) / width) ** 2) + np.exp(-track.height) / 2
    cost = np.log((power[near] / peak).mean(axis=1)) + np.log(peak).mean(axis=1)
    return float(candidates[cost.argmin()])
