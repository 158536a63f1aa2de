"""Converts dates and times of day from text to Unix seconds."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise.durations import DAY_S
from spanwise.signals.files.source import Source

_PARTS = (
    r"^(?P<date>.*?)[ T_,-]*(?:(?P<hours>\d\d?):(?P<minutes>\d\d?)(?::(?P<seconds>\d\d?))?"
    r"(?:[.,](?P<fraction>\d+))?[\s\pZ]?(?P<half>[AaPp][Mm])? ?"
    r"(?P<zone>(?:[A-Z]{1,4})?(?:[-+]\d\d:?(?:\d\d)?)?))?$"
)
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)[-/.](\d{4}|\d\d)")
_MONTHS = "jan feb mar|mär|mrz apr may|mai jun jul aug sep oct|okt nov dec|dez"


def to_utc(local_s: np.ndarray, source: Source, after: float = -np.inf) -> np.ndarray:
    """Return wall-clock seconds as Unix seconds. Order tells the hour that autumn repeats."""
    zone = source.options.time_zone or source.stated.time_zone
    if zone is None:
        source.notice("its times have no zone and are read as UTC; --time-zone says otherwise")
        return local_s
    if offset := re.fullmatch(r"([-+])(\d\d):(\d\d)", zone):
        return local_s - int(f"{offset[1]}60") * (int(offset[2]) * 60 + int(offset[3]))
    try:
        ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        raise source.error(f"it states the zone {zone[:60]!r}: give --time-zone NAME") from None
    whole = np.floor(np.nan_to_num(local_s))
    local = pa.array(whole.astype(np.int64), pa.timestamp("s"))
    try:
        early, late = (
            pc.assume_timezone(local, zone, ambiguous=pick).cast(pa.int64()).to_numpy()
            + (local_s - whole)
            for pick in ("earliest", "latest")
        )
    except pa.ArrowInvalid as error:
        raise source.error(
            f"{error}. If the logger ignores summer time, give a fixed --time-zone: "
            "Etc/GMT-1 is one hour ahead of UTC"
        ) from None
    if newest_first := len(early) > 1 and early[-1] < early[0] - 3600:
        early, late, after = early[::-1], late[::-1], -np.inf
    seen = np.fmax.accumulate(np.concatenate([[after], early[:-1]]))
    return np.where(early <= seen, late, early)[:: -1 if newest_first else 1]


def moment(text: str, source: Source, order: str | None = "ymd") -> float | None:
    """Return a header's timestamp as Unix seconds, or None if it gives no date."""
    cells = pa.array([text.strip()])
    stamps = Stamps(source, lambda: [cells], order)
    seconds = float(stamps.seconds(cells)[0])
    return seconds if stamps.dated and np.isfinite(seconds) else None


class Stamps:
    """A reader of one column of timestamps. `whole` reads it again, to settle the date order."""

    def __init__(
        self, source: Source, whole: Callable[[], Iterable[pa.Array]], order: str | None = None
    ) -> None:
        self.source, self.whole = source, whole
        self.order = order or source.options.date_order or source.stated.date_order
        self.dated = False
        self._last = -np.inf

    def seconds(self, cells: pa.Array) -> np.ndarray:
        """Return each cell's time in seconds, and NaN where a cell is no time."""
        seconds, zoned = self._iso(cells) or self._any_style(cells)
        if not self.dated:
            seconds = self._past_midnight(seconds)
        elif not np.all(zoned | np.isnan(seconds)):
            local = np.where(zoned, np.nan, seconds)
            seconds = np.where(zoned, seconds, to_utc(local, self.source, self._last))
        if len(known := seconds[~np.isnan(seconds)]):
            self._last = known[-1]
        return seconds

    def from_digits(self, numbers: np.ndarray) -> np.ndarray:
        """Return the times of numbers written YYYYMMDD, then hhmm or hhmmss or nothing."""
        digits = pa.array(numbers, from_pandas=True).cast(pa.int64()).cast(pa.string())
        pattern = r"(\d{4})" + r"(\d\d)" * 5
        digits = pc.utf8_rpad(digits, 14, "0")
        return self.seconds(pc.replace_substring_regex(digits, pattern, r"\1-\2-\3 \4:\5:\6"))

    def _iso(self, cells: pa.Array) -> tuple[np.ndarray, np.ndarray] | None:
        first = cells[0].as_py() or ""
        if self.order in ("dmy", "mdy") and re.match(r"\d\d[-/.]\d\d[-/.]\d{4}", first):
            raw = cells.cast(pa.binary())
            day, month = (pc.binary_slice(raw, at, at + 2) for at in (0, 3))
            day, month = (day, month) if self.order == "dmy" else (month, day)
            date = pc.binary_join_element_wise(pc.binary_slice(raw, 6, 10), month, day, b"-")
            cells = pc.binary_join_element_wise(date, pc.binary_slice(raw, 10, 99), b"")
            cells = cells.view(pa.string())
        zoned = bool(re.search(r":\d\d.*(Z|[-+][\d:]+)$", first))
        with suppress(pa.ArrowInvalid):
            kind = pa.timestamp("ns", "UTC" if zoned else None)
            cells.slice(0, 1).cast(kind)  # a cast is slow to fail on every row
            nanos = cells.cast(kind).cast(pa.int64())
            whole, part = np.divmod(nanos.fill_null(0).to_numpy(), 10**9)
            seconds = whole + part / 1e9
            if nanos.null_count:
                seconds[nanos.is_null().to_numpy(zero_copy_only=False)] = np.nan
            self.dated = True
            return seconds, np.array(zoned)
        return None

    def _any_style(self, cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        parts = _split(cells)
        hours, minutes, seconds, fraction = (
            _lookup(parts[name], lambda text, lead=lead: float(lead + text) if text else np.nan)
            for name, lead in [("hours", ""), ("minutes", ""), ("seconds", ""), ("fraction", ".")]
        )
        half = _lookup(parts["half"], lambda text: {"a": 0, "p": 12}.get(text[:1].lower(), np.nan))
        hours = np.where(np.isnan(half), hours, hours % 12 + half)
        days = _lookup(parts["date"], self._day)
        self.dated = self.dated or not np.isnan(days).all()
        stopwatch = np.isnan(seconds) & ~np.isnan(fraction)  # Excel's mm:ss.0
        clock = hours * 3600 + minutes * 60 + np.nan_to_num(seconds)
        invalid = (minutes > 59) | (seconds > 60) | ((hours > 24) & ~stopwatch)
        clock = np.where(stopwatch, clock / 60, clock) + np.nan_to_num(fraction)
        offsets = _lookup(parts["zone"], self._offset)
        if self.dated:
            clock = days + np.nan_to_num(clock) - np.nan_to_num(offsets)
        return np.where(invalid, np.nan, clock), ~np.isnan(offsets)

    def _past_midnight(self, seconds: np.ndarray) -> np.ndarray:
        known = ~np.isnan(seconds)
        before = [self._last] if np.isfinite(self._last) else []
        joined = np.concatenate([before, seconds[known]])
        # A step back of over half a day is midnight; so is any number of whole days.
        days = np.cumsum(np.maximum(0, np.rint(-np.diff(joined, prepend=joined[:1]) / DAY_S)))
        seconds[known] = (joined + days * DAY_S)[len(before) :]
        return seconds

    def _offset(self, zone: str) -> float:
        if match := re.fullmatch(r"(?:Z|UTC|GMT)?(?:([-+])(\d\d):?(\d\d)?)?", zone):
            sign, hours, minutes = match.groups("0")
            offset_s = int(hours) * 3600 + int(minutes) * 60
            return (-offset_s if sign == "-" else offset_s) if zone else np.nan
        if not (self.source.options.time_zone or self.source.stated.time_zone):
            raise self.source.error(f"the zone {zone!r} is ambiguous: give --time-zone NAME")
        return np.nan

    def _day(self, date: str) -> float:
        numbers = [int(digits) for digits in re.findall(r"\d+", date)]
        named = [n for n, names in enumerate(_MONTHS.split(), 1) if re.search(names, date.lower())]
        if named and len(numbers) == 2:
            (day, year), month = numbers, named[0]
        elif len(numbers) != 3:
            return np.nan
        elif _YEAR_LAST.fullmatch(date):
            self.order = self.order or self._find_order(date)
            return _midnight(numbers, self.order)
        else:
            year, month, day = numbers
        return _midnight([year, month, day], "ymd")

    def _find_order(self, example: str) -> str:
        """Return the one order in which all the file's dates are dates."""
        orders = _orders_of(example) or {"dmy", "mdy"}
        if "." in example and "dmy" in orders:
            self.source.notice(f"{example} is read day first; --date-order says otherwise")
            return "dmy"
        for cells in self.whole() if len(orders) > 1 else ():
            for date in pc.unique(_split(cells)["date"]).to_pylist():
                if len(orders := orders & _orders_of(date) or orders) == 1:
                    return orders.pop()
        if len(orders) == 1:
            return orders.pop()
        choices = " or ".join(sorted(orders))
        raise self.source.error(f"the date {example} is ambiguous: give --date-order {choices}")


def _orders_of(date: str) -> set[str]:
    if not (match := _YEAR_LAST.fullmatch(date)):
        return set()
    numbers = [int(match[group]) for group in (1, 3, 4)]
    return {order for order in ("dmy", "mdy", "ymd") if not np.isnan(_midnight(numbers, order))}


def _midnight(numbers: list[int], order: str) -> float:
    """Return the Unix time at which a day begins, or NaN if there is no such day."""
    year, month, day = (numbers[order.index(part)] for part in "ymd")
    try:
        century = 0 if year > 99 else 1900 if year >= 70 else 2000
        return datetime(year + century, month, day, tzinfo=UTC).timestamp()
    except (ValueError, OverflowError):
        return np.nan


def _split(cells: pa.Array) -> dict[str, pa.Array]:
    parts = pc.extract_regex(pc.utf8_trim_whitespace(cells.fill_null("")), _PARTS)
    return {
        field.name: column.fill_null("")
        for field, column in zip(parts.type, parts.flatten(), strict=True)
    }


def _lookup(cells: pa.Array, convert: Callable[..., float]) -> np.ndarray:
    """Convert each distinct text once."""
    coded = cells.dictionary_encode()
    values = np.array([convert(text) for text in coded.dictionary.to_pylist()], dtype=np.float64)
    return values[coded.indices.to_numpy()]
