"""Decides which columns of a table are its clock, whole or in parts, and which its channels."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from spanwise.signals.files.layout import TableLayout
from spanwise.signals.files.source import Source

# A part's titles, and the number that it stays under. `mm` is a month first, and then a minute.
_PARTS = {
    "year": ("year|yr|yy|yyyy|jahr", 2200),
    "month": ("month|mon|mo|mm|monat", 13),
    "day": ("day|dd|dy|tag", 367),
    "day of year": ("doy|day of year|julian day|jday", 367),
    "hhmm": ("hhmm|hour minute|hrmn", 2401),
    "hour": ("hour|hr|hh|stunde", 25),
    "minute": ("minutes?|min|mn|mi|mm", 60),
    "second": ("seconds?|secs?|ss|sekunde", 61),
    "millisecond": ("milliseconds?|msec|ms", 1000),
}
DATE_PARTS = ("year", "month", "day", "day of year")
SECONDS_PER = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds", "sek"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "µs", "μs", "micros", "microseconds"), 1e-6),
    **dict.fromkeys(("min", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
    "ns": 1e-9,
}
_TIME = re.compile(
    r"time|zeit|temps\b|tiempo|\btempo\b|时间|時間|\bdate|datum|epoch|unix|elapsed"
    r"|^(t|ts|utc|secs?|seconds|minutes|hours|days|millis|micros)( (s|ms|us|ns|sec))?$"
)
_COUNTER = re.compile(
    r"|#|n|i|no\.?|nr\.?|id|idx|unnamed.*|.*\b(record|index|samples?|count|counter|row|seq|scan)\b.*"
)
_TIME_OF_DAY = re.compile(r"\s*\d\d?:")
_REMARKS = re.compile(r"(comments?|notes?|remarks?|events?|status|kommentar|bemerkung)")


@dataclass
class Columns:
    """The indexes of a table's columns, by their use."""

    channels: list[int] = field(default_factory=list)
    stamps: list[int] = field(default_factory=list)
    """One column of dates and times, or one of each."""
    seconds: int | None = None
    """A column that counts time."""
    parts: dict[str, int] = field(default_factory=dict)
    """The columns of a year, month, day, hour and so on, for whatever `stamps` lacks."""

    @property
    def numbers(self) -> list[int]:
        return [*self.channels, *(self.parts.values() if self.seconds is None else [self.seconds])]


def words(name: str) -> str:
    """Return a title as lower-case words: `time_ms`, `Time/ms` and `timeMs` give `time ms`."""
    return re.sub(r"[_/]|(?<=[a-z])(?=[MU]s$)", " ", name).lower().strip()


def choose_columns(
    layout: TableLayout, examples: list[str], values: dict[int, np.ndarray], source: Source
) -> Columns:
    """Return the use of each column.

    `examples` has a filled cell of each column, and `values` the first rows of the numeric ones.
    """
    columns = Columns(stamps=_stamp_columns(layout, examples))
    stamps = [examples[index] for index in columns.stamps]
    has_date = any(not _TIME_OF_DAY.match(stamp) for stamp in stamps)
    has_clock = any(":" in stamp for stamp in stamps)
    parts = _find_parts(list(map(words, layout.names)), values, has_date)
    for index, kind in enumerate(layout.kinds):
        name, unit = words(layout.names[index]), layout.units[index].lower()
        if index not in layout.only or index in parts.values():
            continue
        if kind == "text":
            source.notice(
                f"the column {layout.names[index] or index + 1!r} is left out: "
                f"it holds text, such as {examples[index][:40]!r}"
            )
        elif kind == "missing" and name and not _REMARKS.fullmatch(name):
            columns.channels.append(index)
        elif kind == "number":
            steps = np.diff(values[index][~np.isnan(values[index])])
            if _is_time(name, unit, steps, leads=index == 0 and not columns.stamps):
                columns.seconds = index if columns.seconds is None else columns.seconds
            elif not _is_counter(name, unit, steps):
                columns.channels.append(index)
    if columns.seconds is not None and not has_clock and "second" not in parts:
        columns.stamps = []  # a date alone, beside a count of seconds, is a remark on it
        return columns
    columns.seconds = None
    columns.parts = {
        part: index
        for part, index in parts.items()
        if not (has_date if part in DATE_PARTS else has_clock)
    }
    return columns


def _stamp_columns(layout: TableLayout, examples: list[str]) -> list[int]:
    stamps = [index for index, kind in enumerate(layout.kinds) if kind == "stamp"]
    stamps.sort(key=lambda index: not _TIME.search(words(layout.names[index])))
    dates = [index for index in stamps if ":" not in examples[index]]
    clocks = [index for index in stamps if _TIME_OF_DAY.match(examples[index])]
    full = [index for index in stamps if index not in dates + clocks]
    return full[:1] or dates[:1] + clocks[:1]


def _is_time(name: str, unit: str, steps: np.ndarray, leads: bool) -> bool:
    named = bool(_TIME.search(name)) and (unit in SECONDS_PER or unit in ("", "utc", "ts", "excel"))
    if not len(steps):
        return named
    one_way = max(np.mean(steps >= 0), np.mean(steps <= 0)) >= 0.9
    if named:  # T may be a temperature, and "time to failure" a measurement
        plain = name in ("time", "timestamp") or (name == "t" and unit in SECONDS_PER)
        return plain or bool(one_way and steps.any())
    steady = len(steps) > 2 and steps[0] > 0 and np.allclose(steps, steps[0], rtol=0.05)
    return bool(steady and (unit in SECONDS_PER or (leads and not name and steps[0] != 1)))


def _is_counter(name: str, unit: str, steps: np.ndarray) -> bool:
    if unit == "rn":
        return True
    if unit or not len(steps):
        return False
    if _COUNTER.fullmatch(name):
        return bool(np.mean(steps == 1) >= 0.8)
    return bool(len(steps) >= 100 and np.mean(steps == 1) >= 0.99)


def _find_parts(
    names: Sequence[str], values: Mapping[int, np.ndarray], dated: bool
) -> dict[str, int]:
    """Return the column of each part of the time. `dated` is whether a date is given as text."""
    # A minimum and millimetres are spelt like minutes.
    measured = {"min": "max" in names, "mm": "hh" not in names and "dd" not in names}
    free = [index for index in values if not measured.get(names[index])]
    found: dict[str, int] = {}
    for part in _PARTS:
        if fitting := [i for i in free if _is_named(part, names[i]) and _holds(part, values[i])]:
            found[part] = fitting[0]
            free.remove(fitting[0])
    if "day" in found and not any(_is_named("month", name) for name in names):
        found.setdefault("day of year", found.pop("day"))
    date = _leading(found, "year", "month", "day")
    if len(date) < 3:
        date = _leading(found, "year", "day of year") if "day of year" in found else []
    hours = ["hhmm"] if "hhmm" in found else ["hour", "minute"]
    clock = _leading(found, *hours, "second", "millisecond")
    if clock == ["hour"] and not (date or dated):
        return {}  # a count of hours
    return {part: found[part] for part in date + clock}


def _is_named(part: str, name: str) -> bool:
    return bool(re.fullmatch(_PARTS[part][0], name))


def _holds(part: str, values: np.ndarray) -> bool:
    """Whether most values fit the part. Some rows may be totals."""
    known = values[~np.isnan(values)]
    whole = (known % 1 == 0) | (part == "second")
    fits = whole & (known >= 0) & (known < _PARTS[part][1])
    return int(fits.sum()) > 0.8 * len(known)


def _leading(found: Mapping[str, int], *parts: str) -> list[str]:
    """Return the parts up to the first that is absent: each needs the larger ones."""
    return list(parts[: next((n for n, part in enumerate(parts) if part not in found), None)])


def with_parts(stamps: list[pa.Array], parts: Mapping[str, np.ndarray]) -> list[pa.Array]:
    """Return the parts as text: a date before the `stamps`, and a time of day after them."""
    date = [_date(parts)] if "year" in parts else []
    clock = [_clock(parts)] if parts.keys() & {"hour", "hhmm"} else []
    return [*date, *stamps, *clock]


def _date(parts: Mapping[str, np.ndarray]) -> pa.Array:
    year = parts["year"]
    year = year + np.select([year < 70, year < 100], [2000, 1900])
    if "month" in parts:
        return _joined_text("-", year, parts["month"], parts["day"])
    day = parts["day of year"]
    new_year = (np.nan_to_num(year) - 1970).astype("datetime64[Y]")
    date = new_year + (np.nan_to_num(day) - 1).astype("timedelta64[D]")
    month = date.astype("datetime64[M]")
    # A day outside its year is written as it is, so that it is refused by name.
    inside = date.astype("datetime64[Y]") == new_year
    day = np.where(inside, (date - month).astype(int) + 1, day)
    return _joined_text("-", year, np.where(inside, month.astype(int) % 12 + 1, 0), day)


def _clock(parts: Mapping[str, np.ndarray]) -> pa.Array:
    if "hhmm" in parts:
        hour, minute = np.divmod(parts["hhmm"], 100)
    else:
        hour, minute = parts["hour"], parts.get("minute", 0 * parts["hour"])
    second = parts.get("second", 0 * hour) + parts.get("millisecond", 0) / 1000
    return _joined_text(":", hour, minute, np.round(second, 6))


def _joined_text(mark: str, *columns: np.ndarray) -> pa.Array:
    """Return the columns as text joined by `mark`, and null where a part is missing."""
    import pyarrow.compute as pc

    texts = []
    for column in columns:
        coded = pa.array(column, from_pandas=True).dictionary_encode()
        distinct = [f"{n:09.6f}".rstrip("0").rstrip(".") for n in coded.dictionary.to_pylist()]
        texts.append(pa.array(distinct, pa.string()).take(coded.indices))
    return pc.binary_join_element_wise(*texts, mark)
