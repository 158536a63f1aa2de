"""Finds and joins the columns of a time that is written in parts: year, month, day and so on."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

# A part's titles, and the number that it stays under. `mm` is a month first, and then a minute.
_PARTS = {
    "yyyymmdd": ("yyyymmdd|date|datum", 21_000_000),
    "year": ("year|yr|yy|yyyy|jahr", 2200),
    "month": ("month|mon|mo|mm|monat", 13),
    "day": ("day|dd|dy|tag", 367),
    "day of year": ("doy|day of year|julian day|jday", 367),
    "hhmmss": ("hhmmss", 240_001),
    "hhmm": ("hhmm|hour minute|hrmn", 2401),
    "hour": ("hour|hr|hh|stunde", 25),
    "minute": ("minutes?|min|mn|mi|mm", 60),
    "second": ("seconds?|secs?|ss|sekunde", 61),
    "millisecond": ("milliseconds?|msec|ms", 1000),
}
DATE_PARTS = ("yyyymmdd", "year", "month", "day", "day of year")
_FIRST_DATE = 19_000_101


def find_parts(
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
    date = date or _leading(found, "yyyymmdd")
    hours = ["hhmm"] if "hhmm" in found else ["hour", "minute"]
    seconds = ["hhmmss"] if "hhmmss" in found else [*hours, "second"]
    clock = _leading(found, *seconds, "millisecond")
    if clock == ["hour"] and not (date or dated):
        return {}  # a count of hours
    return {part: found[part] for part in date + clock}


def unnamed_parts(values: Mapping[int, np.ndarray]) -> dict[str, int]:
    """Return the parts from a four-digit year on, in the orders of loggers with no titles."""
    for first, years in values.items():
        if not ((years >= 1980) & (years < 2100)).all() or np.ptp(years) > 1:
            continue
        for order in ("year,month,day,hour,minute", "year,day of year,hhmm"):
            parts = {part: first + offset for offset, part in enumerate(order.split(","))}
            if all(i in values and _holds(part, values[i]) for part, i in parts.items()):
                seconds = first + len(parts)
                is_seconds = seconds in values and _holds("second", values[seconds])
                times = np.array([values[index] for index in parts.values()])
                if is_seconds and not (np.diff(times).any(axis=0).all() and values[seconds].any()):
                    parts["second"] = seconds  # all zero, or needed to tell the rows apart
                return parts
    return {}


def _is_named(part: str, name: str) -> bool:
    return bool(re.fullmatch(_PARTS[part][0], name))


def _holds(part: str, values: np.ndarray) -> bool:
    """Whether most values fit the part. Some rows may be totals."""
    known = values[~np.isnan(values)]
    whole = (known % 1 == 0) | (part in ("second", "hhmmss"))
    least = _FIRST_DATE if part == "yyyymmdd" else 0
    fits = whole & (known >= least) & (known < _PARTS[part][1])
    return int(fits.sum()) > 0.8 * len(known)


def _leading(found: Mapping[str, int], *parts: str) -> list[str]:
    """Return the parts up to the first that is absent: each needs the larger ones."""
    return list(parts[: next((n for n, part in enumerate(parts) if part not in found), None)])


def with_parts(stamps: list[pa.Array], parts: Mapping[str, np.ndarray]) -> list[pa.Array]:
    """Return the parts as text: a date before the `stamps`, and a time of day after them."""
    date = [_date(parts)] if parts.keys() & {"year", "yyyymmdd"} else []
    clock = [_clock(parts)] if parts.keys() & {"hour", "hhmm", "hhmmss"} else []
    return [*date, *stamps, *clock]


def _date(parts: Mapping[str, np.ndarray]) -> pa.Array:
    if "yyyymmdd" in parts:
        return _joined_text("-", *_in_three(parts["yyyymmdd"]))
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
    second = parts.get("second", 0)
    if "hhmmss" in parts:
        hour, minute, second = _in_three(parts["hhmmss"])
    elif "hhmm" in parts:
        hour, minute = np.divmod(parts["hhmm"], 100)
    else:
        hour, minute = parts["hour"], parts.get("minute", 0 * parts["hour"])
    seconds = 0 * hour + second + parts.get("millisecond", 0) / 1000
    return _joined_text(":", hour, minute, np.round(seconds, 6))


def _in_three(digits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return 20270413 as 2027, 4 and 13, or 93005 as 9, 30 and 5."""
    return digits // 10_000, digits // 100 % 100, digits % 100


def _joined_text(mark: str, *columns: np.ndarray) -> pa.Array:
    """Return the columns as text joined by `mark`, and null where a part is missing."""
    import pyarrow.compute as pc

    texts = []
    for column in columns:
        coded = pa.array(column, from_pandas=True).dictionary_encode()
        distinct = [f"{n:09.6f}".rstrip("0").rstrip(".") for n in coded.dictionary.to_pylist()]
        texts.append(pa.array(distinct, pa.string()).take(coded.indices))
    return pc.binary_join_element_wise(*texts, mark)
