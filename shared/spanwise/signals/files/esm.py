"""Reads the ESM and ITACA databases' records (DYNA 1.x): `KEY: value` lines, then the values."""

import re
from collections.abc import Iterator

from spanwise.signals.files.block import Block
from spanwise.signals.files.source import Source
from spanwise.signals.files.stamps import moment
from spanwise.signals.files.traces import header_and_values, trace_blocks

_STAMP = re.compile(r"(\d{4})\D?(\d\d)\D?(\d\d)\D(\d\d):?(\d\d):?(\d\d(?:\.\d+)?)")


def blocks(source: Source) -> Iterator[Block]:
    lines = [line.strip() for line in header_and_values(source).splitlines()]
    pairs = (line.split(":", 1) for line in lines if ":" in line)
    header = {key.strip(): value.strip() for key, value in pairs}
    quantity = header.get("DATA_TYPE", "").lower() or "acceleration"
    if "spectr" in quantity:
        raise source.error("it holds a response spectrum, and no time record")
    values = [float(line) for line in lines if line and ":" not in line]
    stamp = _STAMP.match(header.get("DATE_TIME_FIRST_SAMPLE_YYYYMMDD_HHMMSS", ""))
    step_s = float(header.get("SAMPLING_INTERVAL_S") or 0)
    name = " ".join(filter(None, (header.get("STATION_CODE"), header.get("STREAM"), quantity)))
    return trace_blocks(
        source,
        name,
        header.get("UNITS", "").replace("^", ""),
        moment(stamp.expand(r"\1-\2-\3 \4:\5:\6Z"), source) if stamp else None,
        1 / step_s if step_s else None,
        values,
        int(header.get("NDATA") or len(values)),
    )
