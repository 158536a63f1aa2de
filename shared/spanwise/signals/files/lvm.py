"""Reads LabVIEW measurement files, through lvm_read."""

import re
from collections.abc import Iterator
from itertools import groupby, islice, takewhile
from typing import Any

import lvm_read
import numpy as np

from spanwise.signals.files.block import Block, distinct, even_blocks
from spanwise.signals.files.clock import usual_rate
from spanwise.signals.files.source import NONE, Source, open_text
from spanwise.signals.files.stamps import moment

BATCH_ROWS = 20_000
_ROW = re.compile(r"[-+.\d\t,]|NaN|Inf")
_NOT_CHANNELS = ("X_Value", "Comment", "")


def blocks(source: Source) -> Iterator[Block]:
    origin_x: dict[int, float] = {}
    for header, rows, rows_before in _pieces(source):
        content = "\n".join(header + rows)
        if "Separator\tTab" in header and not any("Decimal_Separator" in line for line in header):
            content = content.replace(",", ".")  # older writers use the locale's, and do not say
        # `read` would unpickle a cache that lies beside the file.
        parsed = lvm_read.read_str(content, "\t" if "\t" in header[0] + header[1] else ",")
        if not rows_before:
            origin_x.clear()
        yield from _segment(
            parsed[0], parsed.get("X_Columns", "One"), rows_before, origin_x, source
        )


def _pieces(source: Source) -> Iterator[tuple[list[str], list[str], int]]:
    """Yield batches of rows, each with the file's and its segment's header, and its place."""
    with open_text(source) as file:
        lines = (line.rstrip(" \n") for line in file if line.strip(" \t\n,"))
        top = list(takewhile(lambda line: not line.startswith("***End_of_Header"), lines))
        header: list[str] = []
        for is_row, run in groupby(lines, lambda line: bool(_ROW.match(line))):
            if not is_row:
                header = [*top, "", *run]
                continue
            if not header or not header[-1].startswith("X_Value"):
                raise source.error("it has values with no X_Value line of names above them")
            rows_before = 0
            while rows := list(islice(run, BATCH_ROWS)):
                yield header, rows, rows_before
                rows_before += len(rows)


def _segment(
    segment: dict[Any, Any],
    x_columns: str,
    rows_before: int,
    origin_x: dict[int, float],
    source: Source,
) -> Iterator[Block]:
    titles, data = segment["Channel names"], segment["data"].T
    columns = [i for i, title in enumerate(titles[: len(data)]) if title not in _NOT_CHANNELS]
    if len(columns) < segment["Channels"]:
        source.notice(f"it names {segment['Channels']} channels, but has values for {len(columns)}")
    names = distinct([titles[column] for column in columns])

    def detail(key: str, channel: int, default: Any = "") -> Any:
        """Return a channel's header value. Values line up with the columns or the channels."""
        values = [value for value in segment.get(key, ()) if value == value and value != ""]
        if len(values) == len(columns):
            return values[channel]
        at = columns[channel] - (x_columns != "No")
        return segment[key][at] if at < len(segment.get(key, ())) else default

    clocks: dict[tuple[int, str, float, float], list[int]] = {}
    for channel, column in enumerate(columns):
        if (axis := detail("X_Dimension", channel) or "Time") != "Time":
            source.notice(f"{names[channel]!r} is left out: it runs over {axis}, not time")
            continue
        x_column = max((i for i in range(column) if titles[i] == "X_Value"), default=-1)
        stamp = f"{detail('Date', channel)} {detail('Time', channel)}"
        key = (x_column, stamp, detail("X0", channel, 0.0), detail("Delta_X", channel, 0.0))
        clocks.setdefault(key, []).append(channel)
    for (x_column, stamp, x0, step_s), channels in clocks.items():
        start = moment(stamp, source)
        chosen = [names[channel] for channel in channels]
        units = [detail("Y_Unit_Label", channel).strip() for channel in channels]
        samples = data[[columns[channel] for channel in channels]]
        origin, dated = (x0, False) if start is None else (start, True)
        if x_column < 0 or source.options.time_column == NONE:
            rate_hz = source.rate_of_step(step_s)
            origin += rows_before / rate_hz
            yield from even_blocks(origin, dated, rate_hz, chosen, units, samples)
        elif (timed := ~np.isnan(data[x_column])).any():
            x = data[x_column, timed]
            own_hz, elapsed = usual_rate(x), x - origin_x.setdefault(x_column, x[0])
            if own_hz is None or own_hz == 1 == step_s:
                rate_hz = source.rate_of_step(step_s)
                elapsed = elapsed / rate_hz if step_s == 1 else elapsed
            else:
                rate_hz = source.rate(own_hz)
            t = origin + elapsed
            yield Block(t, dated, rate_hz, tuple(chosen), tuple(units), samples[:, timed])
