"""Turns a gauge's raw readings into a measurement, across its zero and its replacements."""

from itertools import pairwise
from typing import Self

import numpy as np
from pydantic import AwareDatetime, Field, model_validator

from spanwise.settings import Settings, Text

SETTLING_S = 60
"""The level at a zero or a replacement is the median of the readings within this time."""


class CalibrationSheet(Settings):
    """The calibration of one gauge."""

    since: AwareDatetime | None = None
    """When it replaced the one before."""
    polynomial: list[float] = Field([0, 1], min_length=2, max_length=8)
    """The coefficients, with the constant first."""
    vibrating_wire: bool = False
    """Whether readings are in Hz, and the polynomial is in digits: Hz² / 1000."""
    per_c: float = 0
    """What is added for each degree above `reference_c`."""
    reference_c: float = 20

    def convert(self, raw: np.ndarray, temperature_c: np.ndarray) -> np.ndarray:
        if self.vibrating_wire:  # a logger writes 0 Hz for a wire that does not answer
            raw = np.where(raw > 0, raw**2 / 1000, np.nan)
        values = np.polynomial.polynomial.polyval(raw, self.polynomial)
        return values + self.per_c * (temperature_c - self.reference_c) if self.per_c else values


class Calibration(Settings):
    """A channel that is made from the raw readings of one place's successive gauges."""

    source: Text
    unit: Text
    temperature: Text | None = None
    """The channel that corrects it for temperature."""
    zero_at: AwareDatetime | None = None
    """The channel reads zero at its first reading from this time on."""
    gauges: list[CalibrationSheet] = Field([CalibrationSheet()], min_length=1, max_length=1000)

    @model_validator(mode="after")
    def _check(self) -> Self:
        first, *later = (gauge.since for gauge in self.gauges)
        dates = [date for date in later if date]
        if first or len(dates) < len(later) or any(a >= b for a, b in pairwise(dates)):
            raise ValueError("each gauge but the first needs a `since`, later than the one before")
        if self.temperature is None and any(gauge.per_c for gauge in self.gauges):
            raise ValueError("`per_c` needs `temperature`, the channel that holds it")
        return self

    def offsets(self, t: np.ndarray, raw: np.ndarray, temperature_c: np.ndarray) -> list[float]:
        """Return what to add to each gauge, so that none steps and the zero holds.

        `t` rises, and needs to cover only the readings next to each replacement and the zero.
        Offsets are NaN until there is a reading from `zero_at` on.
        """
        values = self.apply([0.0] * len(self.gauges), t, raw, temperature_c)
        t, values = t[np.isfinite(values)], values[np.isfinite(values)]
        index, offsets = self._gauge_at(t), np.zeros(len(self.gauges))
        for old, new in pairwise(np.unique(index)):
            last = _level(t[index == old][::-1], values[index == old][::-1]) + offsets[old]
            offsets[new] = last - _level(t[index == new], values[index == new])
        if self.zero_at:
            later = t >= self.zero_at.timestamp()
            offsets -= _level(t[later], (values + offsets[index])[later])
        return list(offsets.tolist())

    def apply(
        self, offsets: list[float], t: np.ndarray, raw: np.ndarray, temperature_c: np.ndarray
    ) -> np.ndarray:
        """Return the calibrated values, with NaN where a temperature is needed and missing."""
        index, values = self._gauge_at(t), np.empty(len(t))
        for number in np.unique(index):
            own = index == number
            values[own] = self.gauges[number].convert(raw[own], temperature_c[own])
        return values + np.array(offsets)[index]

    def _gauge_at(self, t: np.ndarray) -> np.ndarray:
        dates = [gauge.since.timestamp() for gauge in self.gauges if gauge.since]
        return np.searchsorted(dates, t, side="right")


def _level(t: np.ndarray, values: np.ndarray) -> float:
    return float(np.median(values[np.abs(t - t[0]) < SETTLING_S])) if len(t) else np.nan
