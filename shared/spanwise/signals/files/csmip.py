"""Reads CSMIP Volume 2, California's corrected strong-motion records, with one or many channels."""

import re
from collections.abc import Iterator
from itertools import takewhile

from spanwise.signals.files.block import Block, distinct
from spanwise.signals.files.source import Source
from spanwise.signals.files.stamps import moment
from spanwise.signals.files.traces import fixed_width, header_and_values, trace_blocks

_CHANNEL = re.compile(r"(?im)^(?=corrected accelerogram)")
_ACCELERATION = re.compile(r"(?i)(\d+) +points of acc\w* data equally spaced at +([\d.]+)(.*)\n")
_START = re.compile(
    r"(?i)(?:start|trigger) time: *(\d+)/ *(\d+)/ *(\d+), *(\d+): *(\d+): *(\d*)(\.\d+)? *(UTC|GMT)"
)


def blocks(source: Source) -> Iterator[Block]:
    parts = _CHANNEL.split(header_and_values(source))[1:]
    if not parts:
        raise source.error("it has no line that begins 'Corrected accelerogram'")
    source.notice("its acceleration is read; velocity and displacement derive from it")
    for name, part in zip(distinct([_name(part) for part in parts]), parts, strict=True):
        if not (size := _ACCELERATION.search(part)):
            source.notice(f"it is cut short: {name!r} has no samples")
            continue
        unit = re.search(r"(?i)(?:\bin|units:) +([\w/]+)", size[3])
        width = re.search(r"(?i)\(\d+[fe](\d+)", size[3])
        lines = takewhile(_holds_values, part[size.end() :].splitlines())
        yield from trace_blocks(
            source,
            name,
            unit[1].lower().replace("sec", "s").replace("/s/s", "/s2") if unit else "cm/s2",
            _start(part[: size.start()], source),
            1 / float(size[2]),
            fixed_width(lines, int(width[1]) if width else 10),
            int(size[1]),
        )


def _holds_values(line: str) -> bool:
    return not re.search(r"[^-+.\dEe\s]", line)


def _name(part: str) -> str:
    found = re.search(r"(?i)chan +(\d+): *(\S+(?: deg)?)", part)
    return f"chan {found[1]} {found[2]}" if found else "acceleration"


def _start(header: str, source: Source) -> float | None:
    if not (found := _START.search(header)):
        return None
    month, day, year, hour, minute, second = (int(n or 0) for n in found.groups()[:6])
    year += 0 if year > 99 else 1900 if year > 50 else 2000
    return moment(f"{year}-{month}-{day} {hour}:{minute}:{second}{found[7] or ''}Z", source)
