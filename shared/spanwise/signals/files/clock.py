"""Finds each row's time and the sampling rate, from whatever clock a table has."""

import math
import re
from collections.abc import Callable

import numpy as np

from spanwise.durations import DAY_S
from spanwise.errors import BadInput
from spanwise.signals.files.block import STEP_TOLERANCE
from spanwise.signals.files.columns import SECONDS_PER, words
from spanwise.signals.files.source import Source

_COMPACT = re.compile(r"20\d\d(0[1-9]|1[012])[0-3]\d([0-2]\d[0-5]\d([0-5]\d)?)?")
_SCALES = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
UNIX_YEARS_S = (6e8, 2.6e9)  # 1989 to 2052
UNIX_2010_S = 1_262_304_000
LABVIEW_YEARS_S = (2.7e9, 4.7e9)  # the same years, counted from 1904
LABVIEW_UNIX_S = 2_082_844_800
EXCEL_YEARS_DAYS = (32_874, 73_050)  # 1990 to 2099
MATLAB_YEARS_DAYS = (726_000, 767_000)  # 1987 to 2099
UNIX_DAY = {"excel": 25_569, "matlab": 719_529}
LONGEST_ELAPSED_S = 1e8


def usual_rate(t: np.ndarray) -> float | None:
    """Return the rate between gaps, as the roundest number that the stamps' precision allows."""
    steps = np.abs(np.diff(t))
    if not len(steps := steps[steps > 0]):
        return None
    middle = np.partition(steps, (len(steps) - 1) // 2)[(len(steps) - 1) // 2]
    regular = np.abs(steps / middle - 1) <= STEP_TOLERANCE
    span_s, runs = steps[regular].sum(), 1 + np.count_nonzero(~regular)
    step_s = float(span_s / np.count_nonzero(regular))
    doubt = max(np.ptp(steps[regular]), np.spacing(np.abs(t).max())) * math.sqrt(runs) / span_s
    return _roundest(step_s, doubt)


def _roundest(step_s: float, doubt: float) -> float:
    for digits in range(1, 13):
        for rate_hz in (float(f"{1 / step_s:.{digits}g}"), 1 / float(f"{step_s:.{digits}g}")):
            if abs(rate_hz * step_s - 1) <= min(doubt, 0.005):
                return rate_hz
    return 1 / step_s


class NumericClock:
    """A reader of numbers as time. Its `unit` is one of `TIME_UNITS`, or `compact` (YYYYMMDD…)."""

    def __init__(self, source: Source, name: str, unit: str, first: np.ndarray) -> None:
        self.source, self.name = source, name or "1"
        self._first = first[~np.isnan(first)]
        self._level = (
            float(np.quantile(self._first, 0.5, method="lower")) if self._first.size else 0
        )
        self._scale = 1.0
        self.unit = source.options.time_unit or self._find_unit(unit.lower())
        self._scale *= SECONDS_PER.get(self.unit.removeprefix("unix-"), 1)
        self.dated = self.unit not in SECONDS_PER
        self._compact: Callable[[np.ndarray], np.ndarray] | None = None

    def _find_unit(self, unit: str) -> str:
        title = words(self.name).split() or [""]
        if (stated := unit or title[-1]) in SECONDS_PER:
            return f"unix-{stated}" if self._is_unix(stated) else self._labview(stated) or stated
        if _COMPACT.fullmatch(f"{self._level:.15g}"):
            return "compact"
        says_date = unit in ("excel", "ts") or "dat" in self.name.lower()
        may_be_days = EXCEL_YEARS_DAYS[0] < self._level < EXCEL_YEARS_DAYS[1]
        if may_be_days and says_date:
            return "excel"
        if fitting := self._unit_by_rate():
            return (
                f"unix-{fitting}" if self._is_unix(fitting) else self._labview(fitting) or fitting
            )
        if unix := next((scale for scale in _SCALES if self._is_unix(scale)), None):
            return self._unix(unix, says_unix=bool({"unix", "epoch", "utc"} & {*title, unit}))
        if labview := self._labview("s"):
            return labview
        if (given_hz := self.source.options.rate_hz) and usual_rate(self._first) == 1:
            if np.diff(self._first).all():  # it counts samples
                self._scale = 1 / given_hz
            return "s"
        if may_be_days:
            raise self._ambiguous("seconds or a spreadsheet's date", "s or excel")
        if title in (["date"], ["datum"]):
            raise self.source.error(
                f"{self._level:.16g} in the column {self.name!r} is no date that Spanwise reads: "
                "write it as 2027-04-13, or give --time-unit"
            )
        if self._level > LONGEST_ELAPSED_S:
            raise self._ambiguous("in any unit", "s, ms, us or ns")
        return self._assumed("s", "seconds")

    def _is_unix(self, unit: str) -> bool:
        return UNIX_YEARS_S[0] < self._level * SECONDS_PER[unit] < UNIX_YEARS_S[1]

    def _labview(self, unit: str) -> str | None:
        if SECONDS_PER[unit] == 1 and LABVIEW_YEARS_S[0] < self._level < LABVIEW_YEARS_S[1]:
            return self._assumed("labview", "seconds since 1904, as LabVIEW counts")
        return None

    def _unit_by_rate(self) -> str | None:
        """Return the unit in which the steps are about those of the known rate."""
        own_hz, known_hz = usual_rate(self._first), self.source.known_hz
        if not own_hz or not known_hz or np.mean(np.diff(self._first) == 0) >= 1 / 3:
            return None
        return next((u for u, s in _SCALES.items() if 0.8 < own_hz / s / known_hz < 1.25), None)

    def _unix(self, unit: str, says_unix: bool) -> str:
        """Return Unix time, unless this may as well be a fast sensor's time since it started.

        Nanoseconds of uptime look like Unix microseconds for two weeks, as Android's do. The
        coarser units are far more often Unix time, and are doubted only where the date is old.
        """
        step_s = _SCALES[unit] / (usual_rate(self._first) or math.inf)
        doubted = unit == "us" or self._level * _SCALES[unit] < UNIX_2010_S
        if doubted and not says_unix and unit != "ns" and 0.5 < step_s < 250:
            finer = list(_SCALES)[list(_SCALES).index(unit) + 1]
            raise self._ambiguous(
                f"time since a start at {1000 / step_s:.4g} Hz, or Unix time every {step_s:.4g} s",
                f"{finer} or unix-{unit}",
            )
        return (
            f"unix-{unit}" if says_unix else self._assumed(f"unix-{unit}", f"Unix time in {unit}")
        )

    def _assumed(self, unit: str, meaning: str) -> str:
        self.source.notice(
            f"the column {self.name!r} is read as {meaning}; --time-unit says otherwise"
        )
        return unit

    def _ambiguous(self, readings: str, units: str) -> BadInput:
        return self.source.error(
            f"{self._level:.16g} in the column {self.name!r} may be {readings}: "
            f"give --time-unit {units}"
        )

    def seconds(self, values: np.ndarray, after: float = -np.inf) -> np.ndarray:
        if self.unit == "labview":
            return values - LABVIEW_UNIX_S
        if self.unit not in (*UNIX_DAY, "compact"):
            return values * self._scale
        from spanwise.signals.files.stamps import Stamps, to_utc

        if self.unit == "compact":
            self._compact = self._compact or Stamps(self.source, lambda: ()).from_digits
            return self._compact(values)
        digits = 3 if self.unit == "excel" else 4
        return to_utc(np.round((values - UNIX_DAY[self.unit]) * DAY_S, digits), self.source, after)


class RowClock:
    """A table's clock, which takes its rate from the first rows and times rows that have none."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.rate_hz = 0.0
        self._coarse = False
        self._next = self._tick_s = 0.0
        self._rows = 0

    def count(self, rows: int) -> np.ndarray:
        self.rate_hz = self.source.rate(None)
        self._rows += rows
        return np.arange(self._rows - rows, self._rows) / self.rate_hz

    def follow(self, t: np.ndarray, samples: np.ndarray) -> np.ndarray:
        steps = np.diff(t)
        if not self._coarse and (even := self._unrounded(t, steps, samples)) is not None:
            return even
        if (even := self._between_ticks(t, steps)) is not None:
            return even
        if (steps < 0).any() and (steps > 0).any():
            self.source.notice("its clock steps back: rows overlap, or the logger restarted")
        if not self.rate_hz:
            self._settle(t)
        elif not self._coarse and len(t) > 1000 and not self._keeps_pace(t):
            rate_hz = usual_rate(t) or self.rate_hz
            if not math.isclose(rate_hz, self.rate_hz, rel_tol=1e-3):
                self.rate_hz = rate_hz
        t = self._spread(t) if self._coarse else t
        self._next = t[-1] + 1 / self.rate_hz
        return t

    def _unrounded(
        self, t: np.ndarray, steps: np.ndarray, samples: np.ndarray
    ) -> np.ndarray | None:
        """Return even times where stamps saved to few significant digits repeat, or else None."""
        repeats = np.flatnonzero(steps == 0)
        if len(repeats) < 10 or np.count_nonzero(steps > 0.9 * steps.max()) < 10:
            return None  # the largest step is a gap, and not the last digit
        if np.array_equal(samples[:, repeats], samples[:, repeats + 1], equal_nan=True):
            return None  # rows written twice
        rate_hz, start = self.rate_hz, self._next
        if not rate_hz:
            clean = t[: repeats[0]] if repeats[0] >= 100 else t[:0]
            rate_hz, start = usual_rate(clean) or self.source.known_hz or 0, t[0]
        if not rate_hz and len(repeats) < len(t) / 3 and t[-1] > t[0]:
            rate_hz = (len(t) - 1) / (t[-1] - t[0])
        if not rate_hz:
            return None
        even = start + np.arange(len(t)) / rate_hz
        if np.abs(even - t).max() > 0.75 * steps.max():
            return None
        self.rate_hz, self._next = self.source.rate(rate_hz), even[-1] + 1 / rate_hz
        return even

    def _between_ticks(self, t: np.ndarray, steps: np.ndarray) -> np.ndarray | None:
        """Return even times for coarse stamps: in ms, 800 Hz steps by 1, 1, 1, 2 with no loss."""
        if len(t) < 20 or not 0 < 1.5 * (tick_s := steps.min()) < steps.max() < 2.5 * tick_s:
            return None
        even, step_s = np.linspace(t[0], t[-1], len(t), retstep=True)
        if np.abs(even - t).max() > tick_s or np.count_nonzero(steps > 1.5 * tick_s) < 5:
            return None
        self.rate_hz = self.rate_hz or self.source.rate(_roundest(step_s, 1 / len(t)))
        self._next = t[-1] + 1 / self.rate_hz
        return even

    def _keeps_pace(self, t: np.ndarray) -> bool:
        return abs((t[-1] - t[0]) * self.rate_hz - (len(t) - 1)) < 1

    def _settle(self, t: np.ndarray) -> None:
        repeats = int(np.count_nonzero(np.diff(t) == 0))
        self._coarse = repeats > 2 and repeats >= len(t) / 3
        if self._coarse and self.source.known_hz is None:
            raise self.source.error(
                "many rows share a time. If a column names each row's sensor, give "
                "--sensor-column NAME. If the times are rounded, give --rate HZ"
            )
        if len(t) == 1 and self.source.known_hz is None:
            raise self.source.error("one row does not show a rate: give --rate HZ")
        self.rate_hz = self.source.rate(None if self._coarse else usual_rate(t))
        self._next = t[0]
        if self._coarse:
            ticks = np.diff(t)
            self._tick_s = float(ticks[ticks > 0].min()) if ticks.max() > 0 else math.inf

    def _spread(self, t: np.ndarray) -> np.ndarray:
        """Count samples from the first stamp, and jump ahead where the stamps show a gap."""
        even = self._next + np.arange(len(t)) / self.rate_hz
        lag = np.maximum.accumulate(np.maximum(t - even, 0))
        spread = even + np.floor(lag * self.rate_hz + 1e-3) / self.rate_hz
        if (spread - t).max() > 2 * self._tick_s + 0.001 * (t[-1] - t[0]):
            raise self.source.error(
                f"it has more rows than {self.rate_hz:g} Hz allows: check --rate, "
                "and that each sensor has a column of its own"
            )
        return spread
