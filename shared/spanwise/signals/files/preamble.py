"""Reads what the lines above a table state: its zone, date order, rate, start and units."""

import re
from contextlib import suppress
from dataclasses import replace

from spanwise.signals.files.columns import SECONDS_PER
from spanwise.signals.files.layout import Rows, TableLayout, split_title
from spanwise.signals.files.source import Stated

_KEYS = {
    "zone": r"time ?zone|tz|zeitzone|(?:utc|gmt) offset",
    "format": r"date ?(?:time)? ?format|time(?:stamp)? ?format",
    "rate": r"(?:sampl(?:e|ing)|scan|data) ?(?:rate|freq(?:uency|\.)?)|fs|abtastrate|messrate|rate",
    "step": r"(?:sampl(?:e|ing)|scan|log(?:ging)?) ?(?:interval|period)|time ?step|dt|delta ?t",
    "start": r"start ?(?:date)? ?(?:time)?|startzeit",
    "missing": r"(?:missing(?: ?data)?|no ?data|fill|nan|null) ?(?:value|code|flag)|no ?data",
}
_KEY = "|".join(f"(?P<{key}>{names})" for key, names in _KEYS.items()).replace(" ?", "[ _]?")
_STATEMENT = re.compile(
    rf"\W*(?:{_KEY})(?:[ _]?[(\[]?(?P<unit>k?hz|m?s|sec|min)[)\]]?)?[\s:=,;]+(?P<value>.+)",
    re.IGNORECASE,
)
_QUANTITY = re.compile(r"(\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)[\s,;(\[]*([^\s,;)\]]*)\W*", re.IGNORECASE)
_HERTZ = {"hz": 1.0, "sps": 1.0, "s/s": 1.0, "samples/s": 1.0, "khz": 1e3, "ks/s": 1e3}
_OFFSET = re.compile(r"(?:\b(?:UTC|GMT) ?|^)([-+])(?!\d{3}\b)(0?\d|1[0-4])(?::?([0-5]\d))?\b")
_ABBREVIATED_ZONE = re.compile(r"[A-Z]{2,4}T|MES?Z")


def read_preamble(layout: TableLayout) -> Stated:
    """Return what the header states. Of two statements of one thing, the first holds."""
    stated = Stated()
    for row in layout.header:
        if len({split_title(cell)[0] for cell in row} & set(layout.names) - {""}) > 1:
            continue  # the titles
        line = " ".join(filter(None, map(str.strip, row)))[:300]
        if match := _STATEMENT.fullmatch(line):
            with suppress(ValueError):
                stated = _with_statement(stated, match)
    for name, unit, kind in zip(layout.names, layout.units, layout.kinds, strict=True):
        # A title may hold both, as in `Date Time, GMT-05:00` or `date (dd/mm/yyyy)`.
        if kind == "stamp":
            zone = re.search(r"\b(UTC|GMT)\b.*|\b[A-Z][a-z]{3,}/[A-Z]\w+", f"{name} {unit}")
            if zone and not stated.time_zone and not zone[0].startswith(("Date/", "Datum/")):
                stated = replace(stated, time_zone=_zone(zone[0]))
            elif _ABBREVIATED_ZONE.fullmatch(unit):
                stated = replace(stated, time_zone=stated.time_zone or unit)
            stated = replace(stated, date_order=stated.date_order or _order(f"{name} {unit}"))
    return stated


def _with_statement(stated: Stated, match: re.Match[str]) -> Stated:
    value = match["value"].strip(" \"',;")
    if match["zone"]:
        return replace(stated, time_zone=stated.time_zone or _zone(value))
    if match["format"]:
        return replace(stated, date_order=stated.date_order or _order(value))
    if match["missing"]:
        return replace(stated, missing=float(value.replace(",", ".")))
    if match["start"]:  # its date and its time may have a line each
        parts = [stated.start, value] if ":" not in stated.start else [value, stated.start]
        is_new = re.search(r"\d", value) and not (":" in stated.start and ":" in value)
        return replace(stated, start=" ".join(parts).strip()) if is_new else stated
    return replace(stated, rate_hz=stated.rate_hz or _rate_hz(match, value))


def _rate_hz(match: re.Match[str], value: str) -> float | None:
    """Return the stated rate, or None where its number or its unit leaves a doubt."""
    quantity = _QUANTITY.fullmatch(value)
    if not quantity or re.fullmatch(r"[1-9]\d{0,2},\d{3}", quantity[1]):
        return None
    number, unit = (
        float(quantity[1].replace(",", ".")),
        (quantity[2] or match["unit"] or "").lower(),
    )
    key = (match["rate"] or match["step"]).lower()
    if not unit:
        unit = "s" if key == "dt" else "hz" if match["rate"] and key != "rate" else ""
    if unit in SECONDS_PER and number:
        return 1 / (number * SECONDS_PER[unit])
    return number * _HERTZ.get(unit, 0) or None


def _zone(value: str) -> str:
    """Return a zone's name, or its offset as `+08:00`."""
    if named := re.search(r"\b[A-Z][A-Za-z]+/[\w/+-]+", value):
        return named[0]
    if offset := _OFFSET.search(value):
        return f"{offset[1]}{int(offset[2]):02}:{offset[3] or '00'}"
    return "UTC" if re.match(r"(?i)(utc|gmt|z|0)\b(?! ?[-+])", value) else value


def _order(value: str) -> str | None:
    found = re.search(r"%?([dmy])+[-/.]%?([dmy])+[-/.]%?([dmy])+", value.lower())
    order = "".join(found.groups()) if found else None
    return order if order in ("dmy", "mdy", "ymd") else None


def listed_units(header: Rows) -> dict[str, str]:
    """Return the units in a list of channels above the table, by each row's first cell."""
    for index, row in enumerate(header):
        titles = [cell.strip().lower() for cell in row]
        at = next((titles.index(t) for t in ("unitsymbol", "unit", "units") if t in titles), 0)
        if at and titles[0] in ("channel", "name"):
            return {r[0].strip(): r[at].strip() for r in header[index + 1 : -1] if len(r) > at}
    return {}
