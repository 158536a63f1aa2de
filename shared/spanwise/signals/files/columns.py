"""Which columns of a table are its clock, and which its channels."""

import re
from dataclasses import dataclass, field

import numpy as np

from spanwise.signals.files.date_parts import DATE_PARTS, find_parts
from spanwise.signals.files.layout import Layout
from spanwise.signals.files.source import Source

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
    """`time_ms`, `Time/ms` and `timeMs` are all `time ms`."""
    return re.sub(r"[_/]|(?<=[a-z])(?=[MU]s$)", " ", name).lower().strip()


def choose_columns(
    layout: Layout, examples: list[str], values: dict[int, np.ndarray], source: Source
) -> Columns:
    """`examples` is a filled cell of each column; `values` has the first rows of the numeric."""
    columns = Columns(stamps=_stamp_columns(layout, examples))
    stamps = [examples[index] for index in columns.stamps]
    has_date = any(not _TIME_OF_DAY.match(stamp) for stamp in stamps)
    has_clock = any(":" in stamp for stamp in stamps)
    parts = find_parts(list(map(words, layout.names)), values, has_date)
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


def _stamp_columns(layout: Layout, examples: list[str]) -> list[int]:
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
