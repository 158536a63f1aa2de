"""Reads the USGS's SMC records: 11 lines of text, 48 integers, 50 reals, comments, then values."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from spanwise.signals.files.block import Block
from spanwise.signals.files.source import Source
from spanwise.signals.files.traces import fixed_width, header_and_values, trace_blocks

_QUANTITIES = {
    "1": ("acceleration", "cm/s2"),
    "2": ("acceleration", "cm/s2"),
    "3": ("velocity", "cm/s"),
    "4": ("displacement", "cm"),
}
_HEADER_LINES = 27


def blocks(source: Source) -> Iterator[Block]:
    lines = header_and_values(source).split("\n")
    if lines[0][:1] not in _QUANTITIES or len(lines) < _HEADER_LINES:
        raise source.error("it is no SMC record of acceleration, velocity or displacement")
    quantity, unit = _QUANTITIES[lines[0][0]]
    integers = [int(number) for number in fixed_width(lines[11:17], 10)]
    no_real, rate_hz = fixed_width(lines[17:_HEADER_LINES], 15)[:2]
    if rate_hz == no_real or rate_hz > 1e30:
        raise source.error("it is unevenly sampled: use the corrected record")
    comments, count, has_problem = integers[15:18]
    if has_problem == 1:
        source.notice("its header flags a problem with the record: read its comments")
    component = re.search(r"component *= *(\S+)", lines[5])
    name = f"{quantity} {component[1]}" if component else quantity
    values = fixed_width(lines[_HEADER_LINES + comments :], 10)
    return trace_blocks(source, name, unit, _start(integers), rate_hz, values, count)


def _start(integers: list[int]) -> float | None:
    """Return the first sample's time. The header marks what it lacks with a negative number."""
    year, day, hour, minute, second, millisecond = integers[1:7]
    if year < 1900 or min(day, hour, minute) < 0:
        return None
    seconds = max(second, 0) + max(millisecond, 0) / 1000
    offset = timedelta(days=day - 1, hours=hour, minutes=minute, seconds=seconds)
    return (datetime(year, 1, 1, tzinfo=UTC) + offset).timestamp()
