"""Decides which columns of a table are its clock, its names of sensors and its channels."""

import re
from dataclasses import dataclass, field, replace

import numpy as np

from spanwise.signals.files.layout import Rows, TableLayout
from spanwise.signals.files.source import NONE, Source
from spanwise.signals.files.time_parts import DATE_PARTS, find_parts, unnamed_parts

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
_SENSOR = re.compile(
    r"(sensor|channel|device|node|gau?ge|station|point|logger|instrument|variable|parameter)"
    r" ?(?P<key>id|no\.?|number|name|code|serial)?"
)
_NAMES = re.compile(
    r"name|tag|id|key|source|location|site|series|field|measurement|kanal|messstelle|测点|传感器|通道"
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
    sensors: list[int] = field(default_factory=list)
    """Columns that may name each row's sensor."""

    @property
    def numbers(self) -> list[int]:
        return [*self.channels, *(self.parts.values() if self.seconds is None else [self.seconds])]

    @property
    def texts(self) -> list[int]:
        return [*self.stamps, *self.sensors]


def words(name: str) -> str:
    """Return a title as lower-case words: `time_ms`, `Time/ms` and `timeMs` give `time ms`."""
    return re.sub(r"[_/]|(?<=[a-z])(?=[MU]s$)", " ", name).lower().strip()


def names_time(name: str, unit: str) -> bool:
    """Whether a title is one that a clock may have."""
    is_time_unit = unit.lower() in (*SECONDS_PER, "", "utc", "ts", "excel")
    return is_time_unit and bool(_TIME.search(words(name)))


def column_named(option: str, wanted: str, layout: TableLayout, source: Source) -> int:
    """Return the index of the column with this name, title or number."""
    titles = zip(layout.names, layout.units, strict=True)
    for index, (name, unit) in enumerate(titles):
        if wanted.casefold() in (name.casefold(), f"{name} ({unit})".casefold()):
            return index
    if wanted.isdecimal() and 0 < int(wanted) <= len(layout.names):
        return int(wanted) - 1
    raise source.error(f"{option}: it has no column {wanted!r}, only {layout.names[:30]}")


def choose_columns(
    layout: TableLayout,
    rows: Rows,
    examples: list[str],
    values: dict[int, np.ndarray],
    source: Source,
) -> list[Columns]:
    """Return the use of each column: one `Columns` for each clock that has channels of its own.

    `rows` are the first rows, `examples` has a filled cell of each column, and `values` holds the
    rows of the numeric ones.
    """
    kinds = {i: kind for i, kind in enumerate(layout.kinds) if i in layout.only}
    kinds = {i: kind for i, kind in kinds.items() if layout.names[i] != "-"}
    steps = {i: np.diff(values[i][~np.isnan(values[i])]) for i in values if i in kinds}
    stamps = [index for index, kind in kinds.items() if kind == "stamp"]
    clocks = _numeric_clocks(layout, steps, bool(stamps))
    columns, parts = _choose_clock(layout, stamps, clocks, examples, values, source)
    taken = {*columns.stamps, *columns.numbers}
    columns.sensors = _sensor_columns(layout, rows, [i for i in kinds if i not in taken], source)
    left_out = {}
    for index, kind in kinds.items():
        name, unit = words(layout.names[index]), layout.units[index].lower()
        if index in taken or (index in columns.sensors and source.options.sensor_column):
            continue
        if kind == "text":
            left_out[index] = f"it holds text, such as {examples[index][:40]!r}"
        elif kind == "stamp" or index in clocks or index in parts:
            left_out[index] = "it holds times; --time-column chooses the clock"
        elif kind == "number" and _is_counter(name, unit, steps[index]):
            left_out[index] = "it counts the rows"
        elif kind == "missing" and _REMARKS.fullmatch(name):
            left_out[index] = "it is for remarks"
        elif kind == "number" or name:
            columns.channels.append(index)
        elif not layout.header or index < len(layout.kinds) - 1:  # not a trailing separator
            left_out[index] = "it has no title, and its first rows are empty; --columns names it"
    groups = [columns] if source.options.time_column else _by_clock(layout, columns, stamps, clocks)
    for index, reason in left_out.items():
        title = layout.names[index] or index + 1
        if own := next((g for g in groups if index in (g.seconds, *g.stamps)), None):
            names = [layout.names[channel] for channel in own.channels]
            source.notice(f"column {index + 1}, {title!r}, times {names}; --time-column overrules")
        else:
            source.notice(f"the column {title!r} is left out: {reason}")
    return groups


def _choose_clock(
    layout: TableLayout,
    stamps: list[int],
    clocks: list[int],
    examples: list[str],
    values: dict[int, np.ndarray],
    source: Source,
) -> tuple[Columns, list[int]]:
    """Return the columns of the table's clock, and all those that hold a part of a time."""
    wanted = source.options.time_column
    if wanted and wanted != NONE:
        index = column_named("--time-column", wanted, layout, source)
        if layout.kinds[index] == "number":
            return Columns(seconds=index), []
        if index not in stamps:
            raise source.error(f"--time-column: {examples[index][:40]!r} is not a time")
        # A date still needs its time of day, and a time of day its date.
        rest = [
            i
            for i in stamps
            if _stamp_form(examples[i]) not in ("full", _stamp_form(examples[index]))
        ]
        stamps, clocks = [index, *rest], []
    chosen = _stamp_columns(layout, stamps, examples)
    has_date = any(_stamp_form(examples[index]) != "clock" for index in chosen)
    has_clock = any(_stamp_form(examples[index]) != "date" for index in chosen)
    parts = find_parts(list(map(words, layout.names)), values, has_date)
    if not (any(layout.names) or chosen or wanted) and (parts := unnamed_parts(values)):
        numbers = ", ".join(f"{index + 1} as {part}" for part, index in parts.items())
        source.notice(f"it has no titles: columns are read {numbers}; --columns says otherwise")
    used = list(parts.values())
    if wanted == NONE:
        return Columns(), used
    seconds = next((index for index in clocks if index not in used), None)
    if seconds is not None and not has_clock and not parts.keys() & {"second", "hhmmss"}:
        if has_date or parts.keys() & set(DATE_PARTS):
            _refuse_time_of_day(layout, seconds, values[seconds], source)
        return Columns(seconds=seconds), used  # a date beside a count of seconds is a remark on it
    if has_clock:
        chosen += [i for i, cell in enumerate(examples) if cell.strip().upper() in ("AM", "PM")][:1]
    elif list(parts) == ["yyyymmdd"] and not has_date:
        return Columns(seconds=parts["yyyymmdd"]), used
    needed = {p: i for p, i in parts.items() if not (has_date if p in DATE_PARTS else has_clock)}
    return Columns(stamps=chosen, parts=needed), used


def _refuse_time_of_day(layout: TableLayout, index: int, times: np.ndarray, source: Source) -> None:
    """Refuse a bare `time` of whole numbers beside a date, since 930 may well be 09:30."""
    name, known = layout.names[index], times[~np.isnan(times)]
    is_bare = words(name) in ("time", "zeit", "uhrzeit") and not layout.units[index]
    if is_bare and not source.options.time_unit and ((known % 1 == 0) & (known <= 240_000)).all():
        raise source.error(
            f"the column {name!r} may hold times of day or count seconds: "
            "title it hhmm or hhmmss with --columns, or give --time-unit s"
        )


def _stamp_form(example: str) -> str:
    return "date" if ":" not in example else "clock" if _TIME_OF_DAY.match(example) else "full"


def _stamp_columns(layout: TableLayout, stamps: list[int], examples: list[str]) -> list[int]:
    stamps = sorted(stamps, key=lambda index: not _TIME.search(words(layout.names[index])))
    full, dates, clocks = (
        [index for index in stamps if _stamp_form(examples[index]) == form]
        for form in ("full", "date", "clock")
    )
    return full[:1] or dates[:1] + clocks[:1]


def _numeric_clocks(
    layout: TableLayout, steps: dict[int, np.ndarray], has_stamps: bool
) -> list[int]:
    """Return the numeric columns that count time. A bare `T` is one only if nothing else is."""
    clocks, doubtful = [], []
    for index, step in steps.items():
        name, unit = layout.names[index], layout.units[index].lower()
        if words(name) in ("t", "ts") and not unit:
            rises = not len(step) or np.mean(step > 0 if name.isupper() else step >= 0) >= 0.9
            falls = name.islower() and len(step) and np.mean(step < 0) >= 0.9
            doubtful += [index] if (rises and (step.any() or not len(step))) or falls else []
        elif _is_time(name, unit, step, leads=index == 0 and not has_stamps):
            clocks.append(index)
    alike = [index for index in doubtful if layout.names[index] == layout.names[doubtful[0]]]
    return clocks or ([] if has_stamps else alike)


def _is_time(name: str, unit: str, steps: np.ndarray, leads: bool) -> bool:
    if not len(steps):
        return names_time(name, unit)
    if names_time(name, unit):  # "time to failure" may be a measurement
        one_way = max(np.mean(steps >= 0), np.mean(steps <= 0)) >= 0.9
        return words(name) in ("time", "timestamp", "t") or bool(one_way and steps.any())
    steady = len(steps) > 2 and steps[0] > 0 and np.allclose(steps, steps[0], rtol=0.05)
    return bool(steady and (unit in SECONDS_PER or (leads and not name and steps[0] != 1)))


def _by_clock(
    layout: TableLayout, columns: Columns, stamps: list[int], clocks: list[int]
) -> list[Columns]:
    """Give each clock its own channels, where clocks and channels take turns across the table."""
    if (
        columns.parts
        or not columns.channels
        or (columns.seconds is None and len(columns.stamps) != 1)
    ):
        return [columns]
    main = columns.stamps[0] if columns.stamps else columns.seconds
    assert main is not None
    alike = [
        index
        for index in (stamps if columns.stamps else clocks)
        if index == main or names_time(layout.names[index], layout.units[index])
    ]
    # A clock stands before its channels or, if the table begins with a channel, after them.
    places = np.searchsorted(alike, columns.channels) - (alike[0] < columns.channels[0])
    if len(alike) < 2 or set(places) != set(range(len(alike))):
        return [columns]
    return [
        replace(
            columns,
            channels=[c for c, at in zip(columns.channels, places, strict=True) if at == place],
            stamps=[index] if columns.stamps else [],
            seconds=None if columns.stamps else index,
        )
        for place, index in enumerate(alike)
    ]


def _sensor_columns(layout: TableLayout, rows: Rows, free: list[int], source: Source) -> list[int]:
    """Return the column of sensors that the user names, or else those that look like one."""
    if wanted := source.options.sensor_column:
        return [] if wanted == NONE else [column_named("--sensor-column", wanted, layout, source)]
    found = []
    for index in free:
        name, cells = words(layout.names[index]), [row[index].strip() for row in rows]
        named, count = _SENSOR.fullmatch(name), len(set(cells))
        repeats = sum(a == b for a, b in zip(cells, cells[count:], strict=False))
        take_turns = 1 < count <= len(cells) / 2 and repeats >= 0.8 * (len(cells) - count)
        take_turns = take_turns and cells[0] != cells[1] != cells[2]
        if layout.kinds[index] == "text":
            found += [index] if named or take_turns or _NAMES.fullmatch(name) else []
        elif layout.kinds[index] == "number" and not layout.units[index] and count > 1:
            is_key = (named and named["key"]) or ((named or name == "id") and take_turns)
            found += [index] if is_key and all(map(str.isdecimal, filter(None, cells))) else []
    return found


def _is_counter(name: str, unit: str, steps: np.ndarray) -> bool:
    if unit == "rn":
        return True
    if unit or not len(steps):
        return False
    if _COUNTER.fullmatch(name):
        return bool(np.mean(steps == 1) >= 0.8)
    return bool(len(steps) >= 100 and np.mean(steps == 1) >= 0.99)
