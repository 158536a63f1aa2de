"""Finds each row's time and the sampling rate, from whatever clock a table has."""

import math
import re
from collections.abc import Callable

import numpy as np

from spanwise.signals.files.block import STEP_TOLERANCE
from spanwise.signals.files.columns import SECONDS_PER, words
from spanwise.signals.files.source import Source

_COMPACT = re.compile(r"20\d\d(0[1-9]|1[012])[0-3]\d([0-2]\d[0-5]\d([0-5]\d)?)?")
UNIX_YEARS_S = (6e8, 4.1e9)  # 1989 to 2099
EXCEL_YEARS_DAYS = (32_874, 73_050)  # 1990 to 2099
EXCEL_UNIX_DAY = 25_569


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
    """A reader of numbers as time: elapsed, Unix, YYYYMMDDhhmmss, or Excel's days."""

    def __init__(self, source: Source, name: str, unit: str, first: np.ndarray) -> None:
        self.source = source
        self.dated = self.excel = False
        self.compact: Callable[[np.ndarray], np.ndarray] | None = None
        first = first[~np.isnan(first)]
        level = float(np.quantile(first, 0.5, method="lower")) if len(first) else 0.0
        stated = SECONDS_PER.get(unit.lower() or (words(name).split() or [""])[-1])
        if not stated and _COMPACT.fullmatch(f"{level:.15g}"):
            from spanwise.signals.files.stamps import Stamps

            self.compact, self.dated = Stamps(source, lambda: ()).from_digits, True
            return
        for scale in [stated] if stated else [1, 1e-3, 1e-6, 1e-9]:
            if UNIX_YEARS_S[0] < level * scale < UNIX_YEARS_S[1]:
                self.scale, self.dated = scale, True
                return
        said = unit.lower() in ("excel", "ts") or "dat" in name.lower()
        may_be_days = not stated and EXCEL_YEARS_DAYS[0] < level < EXCEL_YEARS_DAYS[1]
        if may_be_days and (said or source.options.rate_hz is None):
            if not said:
                raise source.error(
                    f"{level:g} in the column {name!r} may be seconds or a spreadsheet's date: "
                    f"name the column '{name} (s)' or '{name} (excel)'"
                )
            self.scale, self.dated, self.excel = 86400, True, True
        else:
            self.scale = stated or self._unstated_scale(name, first)

    def _unstated_scale(self, name: str, first: np.ndarray) -> float:
        own_hz, given_hz = usual_rate(first), self.source.options.rate_hz
        if own_hz and given_hz:
            for scale in (1, 1e-3, 1e-6, 1e-9):
                if math.isclose(own_hz / scale, given_hz, rel_tol=0.01):
                    return scale
            if own_hz == 1:  # it counts samples
                return 1 / given_hz
        self.source.notice(
            f"the column {name or 1!r} has no unit and is read as seconds; "
            "a title such as 'time (ms)' says otherwise"
        )
        return 1.0

    def seconds(self, values: np.ndarray, after: float) -> np.ndarray:
        if self.compact:
            return self.compact(values)
        if not self.excel:
            return values * self.scale
        from spanwise.signals.files.stamps import to_utc

        return to_utc(np.round((values - EXCEL_UNIX_DAY) * 86400, 3), self.source, after)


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

    def follow(self, t: np.ndarray, samples: np.ndarray, has_text: bool) -> np.ndarray:
        steps = np.diff(t)
        if not self._coarse and (even := self._unrounded(t, steps, samples)) is not None:
            return even
        if (even := self._between_ticks(t, steps)) is not None:
            return even
        if (steps < 0).any() and (steps > 0).any():
            self.source.notice("its clock steps back: rows overlap, or the logger restarted")
        if not self.rate_hz:
            self._settle(t, has_text)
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
            rate_hz, start = usual_rate(clean) or self.source.options.rate_hz or 0, t[0]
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

    def _settle(self, t: np.ndarray, has_text: bool) -> None:
        repeats = int(np.count_nonzero(np.diff(t) == 0))
        self._coarse = repeats > 2 and repeats >= len(t) / 3
        if self._coarse and self.source.options.rate_hz is None:
            raise self.source.error(
                "many rows share a time. "
                + ("If each names a sensor, give each sensor a column. " if has_text else "")
                + "If the times are rounded, give --rate HZ"
            )
        if len(t) == 1 and self.source.options.rate_hz is None:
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
