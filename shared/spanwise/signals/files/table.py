"""Converts the rows of a table, whether text or a sheet, to blocks."""

import copy
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spanwise.errors import BadInput
from spanwise.signals.files.block import Block
from spanwise.signals.files.clock import NumericClock, RowClock
from spanwise.signals.files.columns import choose_columns
from spanwise.signals.files.layout import (
    Rows,
    TableLayout,
    channel_names,
    decimal_mark,
    kind_of,
    names_and_units,
    to_number,
)
from spanwise.signals.files.preamble import listed_units, read_preamble
from spanwise.signals.files.source import NONE, Source
from spanwise.signals.files.strides import Strides
from spanwise.signals.files.time_parts import with_parts

MAX_SENSORS = 10_000
_SUMMARY = re.compile(
    r"\s*(#(?![\w/!?]+$)|```|((grand |sub)?totals?|sum|summe|gesamt|mean|average|avg|mittelwert"
    r"|min(imum)?|max(imum)?|std|stdev|count|end)\b)",
    re.IGNORECASE,
)


@dataclass
class RowBatch:
    """Rows as a (columns, rows) array of `Columns.numbers`, and the text of `Columns.texts`."""

    numbers: np.ndarray
    texts: list[pa.Array]


class _Rows(NamedTuple):
    """Rows with their times, if they have a clock, and the text of `Columns.sensors`."""

    t: np.ndarray | None
    dated: bool
    samples: np.ndarray
    sensors: list[pa.Array]


Batches = Callable[["Table"], Iterator[RowBatch]]


class Table:
    """A table whose first rows have been seen. `columns` are those of the clock being read."""

    def __init__(
        self, source: Source, layout: TableLayout, head: Rows, delimiter: str = ""
    ) -> None:
        layout = _titled(layout, source)
        stated = replace(read_preamble(layout), encoding=source.stated.encoding)
        source = replace(source, stated=stated)
        self.source, self.layout, self.delimiter = source, layout, delimiter
        width = len(layout.names)
        rows = [_padded(row, width) for row in head[layout.first_row :][: max(20, 4000 // width)]]
        numeric = [index for index, kind in enumerate(layout.kinds) if kind == "number"]
        self.decimal = decimal_mark((row[i] for row in rows for i in numeric), delimiter, source)
        examples = [
            next((row[index] for row in rows if kind_of(row[index]) == kind), "")
            for index, kind in enumerate(layout.kinds)
        ]
        values = {i: np.array([self._or_nan(row[i]) for row in rows]) for i in numeric}
        self._refuse_numbers_with_text(examples)
        self._groups = choose_columns(layout, rows, examples, values, source)
        self.columns = self._groups[0]
        if layout.doubt and (any(layout.names) or self.columns.seconds is None):
            raise source.error(
                f"{layout.doubt}. If it is a table, give each column a title with --columns; "
                "if not, it is a format that Spanwise does not read: export it as CSV"
            )
        if not self.columns.channels:
            raise source.error("it has no column of measurements")
        self._sensors_seen: dict[int, set[str]] = {}
        self._header = {tuple(_padded(row, width)) for row in layout.header}

    def batch(self, rows: Iterable[tuple[int, list[str]]]) -> RowBatch:
        """Parse numbered rows cell by cell: the slow path, for rows that are not plain numbers."""
        width = len(self.layout.names)
        kept = [(line, _padded(row, width)) for line, row in rows if self._is_data(line, row)]
        if self.decimal is None:
            cells = (row[index] for _, row in kept for index in self.columns.numbers)
            self.decimal = decimal_mark(cells, self.delimiter, self.source)
        numbers = [self._numbers(kept, index) for index in self.columns.numbers]
        texts = [
            pa.array([row[index].strip() or None for _, row in kept], pa.string())
            for index in self.columns.texts
        ]
        return RowBatch(np.array(numbers, dtype=np.float64), texts)

    def blocks(self, batches: Batches) -> Iterator[Block]:
        """Yield the blocks of each clock in turn. `batches` reads a table's rows from the start."""
        for columns in self._groups:
            table = copy.copy(self)
            table.columns = columns
            yield from table._blocks(batches)

    def _blocks(self, batches: Batches) -> Iterator[Block]:
        channels, source = self.columns.channels, self.source
        names = channel_names(self.layout, channels)
        units = tuple(self.layout.units[index] for index in channels)
        marks = [*self.layout.sentinels, source.stated.missing]
        paces: dict[str, tuple[RowClock, Strides]] = {}
        start = cache(self._stated_start)
        for rows in self._timed(batches):
            for mark in marks:
                if mark is not None:
                    rows.samples[rows.samples == mark] = np.nan
            for sensor, t, samples in self._by_sensor(rows):
                pace, strides = paces.setdefault(sensor, (RowClock(source), Strides()))
                if len(paces) > MAX_SENSORS:
                    raise source.error(
                        f"it names over {MAX_SENSORS} sensors: check --sensor-column"
                    )
                t = pace.count(samples.shape[1]) if t is None else pace.follow(t, samples)
                own = tuple(f"{sensor} {name}" for name in names) if sensor else names
                block = Block(t, rows.dated, pace.rate_hz, own, units, samples)
                if not rows.dated and not self.columns.stamps and (origin := start()) is not None:
                    block = replace(block, t=t + origin, dated=True)
                yield from strides.split(block)

    def _stated_start(self) -> float | None:
        text = self.source.stated.start
        if not text or self.columns.parts or self.source.options.time_column == NONE:
            return None
        from spanwise.signals.files.stamps import moment

        try:
            start = moment(text, self.source, None) if ":" in text else None
        except BadInput as error:
            problem = str(error).removeprefix(str(self.source.error("")))
            self.source.notice(f"its start is left out, since {problem}")
            return None
        if start is None:
            self.source.notice(f"its start, {text[:60]!r}, is no date and time, and is left out")
        return start

    def _by_sensor(self, rows: _Rows) -> Iterator[tuple[str, np.ndarray | None, np.ndarray]]:
        """Yield each sensor's name, times and samples. A table with one sensor has no name."""
        if self.source.options.sensor_column and rows.sensors:
            coded = rows.sensors[0].fill_null("").dictionary_encode()
            order = np.argsort(codes := coded.indices.to_numpy(), kind="stable")
            for own in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
                name = coded.dictionary[codes[own[0]]].as_py().strip()
                yield name, None if rows.t is None else rows.t[own], rows.samples[:, own]
            return
        for index, cells in zip(self.columns.sensors, rows.sensors, strict=True):
            seen = self._sensors_seen.setdefault(index, set())
            seen |= {cell.strip() for cell in cells.unique().to_pylist() if cell} - {""}
            if len(seen) > 1:
                name = self.layout.names[index] or str(index + 1)
                raise self.source.error(
                    f"the column {name!r} may name each row's sensor, as in {sorted(seen)[:3]}: "
                    f"give --sensor-column {name!r} to part them, or --sensor-column none"
                )
        yield "", rows.t, rows.samples

    def _timed(self, batches: Batches) -> Iterator[_Rows]:
        filled = (batch for batch in batches(self) if batch.numbers.size)
        count = len(self.columns.stamps)
        if self.columns.stamps or self.columns.parts:
            from spanwise.signals.files.stamps import Stamps

            stamps = Stamps(self.source, lambda: (_joined(b.texts[:count]) for b in batches(self)))
            for batch in filled:
                samples, rest = np.split(batch.numbers, [len(self.columns.channels)])
                parts = dict(zip(self.columns.parts, rest, strict=True))
                cells = _joined(with_parts(batch.texts[:count], parts))
                t = stamps.seconds(cells)
                rows = _Rows(t, stamps.dated, samples, batch.texts[count:])
                yield from self._with_times(rows, t, cells)
        elif (index := self.columns.seconds) is not None:
            name, unit = self.layout.names[index], self.layout.units[index]
            clock, last = None, -np.inf
            for batch in filled:
                clock = clock or NumericClock(self.source, name, unit, batch.numbers[-1])
                t = clock.seconds(batch.numbers[-1], last)
                last = t[-1]
                rows = _Rows(t, clock.dated, batch.numbers[:-1], batch.texts)
                yield from self._with_times(rows, t, None)
        elif self.columns.sensors:
            yield from (_Rows(None, False, batch.numbers, batch.texts) for batch in filled)
        else:
            yield from (_Rows(None, False, samples, []) for samples in _without_empty_end(filled))

    def _with_times(self, rows: _Rows, t: np.ndarray, cells: pa.Array | None) -> Iterator[_Rows]:
        if (timeless := ~np.isfinite(t)).any():
            for row in np.flatnonzero(timeless & ~np.isnan(rows.samples).all(axis=0)):
                cell = "" if cells is None else cells[row].as_py() or ""
                if kind_of(cell) != "missing" and not _SUMMARY.match(cell):
                    raise self.source.error(
                        f"{cell[:60]!r} is not a date and time: correct it, or check --date-order"
                    )
                self.source.notice("rows with no time, such as totals, are left out")
            sensors = [names.filter(pa.array(~timeless)) for names in rows.sensors]
            rows = _Rows(t[~timeless], rows.dated, rows.samples[:, ~timeless], sensors)
        if not timeless.all():
            yield rows

    def _is_data(self, line: int, row: list[str]) -> bool:
        width = len(self.layout.names)
        first = next((cell for cell in row if cell.strip(" \t\0\x1a")), None)
        if first is None:
            return len(row) >= width
        if not first[0].isdigit():
            if tuple(_padded(row, width)) in self._header:
                return False
            remark = len(row) == 1 < width and kind_of(first) == "text"
            if remark or (_SUMMARY.match(first) and self.layout.kinds[0] != "text"):
                self.source.notice(f"line {line} ({first[:40]!r}) is left out", "summary")
                return False
        if len(row) > width and any(map(str.strip, row[width:])):
            raise self.source.error(f"line {line} has {len(row)} cells, and the table has {width}")
        return True

    def _numbers(self, rows: list[tuple[int, list[str]]], index: int) -> list[float]:
        numbers = []
        for line, row in rows:
            cell = row[index]
            try:
                numbers.append(to_number(cell, self.decimal or "."))
            except ValueError:
                name = self.layout.names[index] or index + 1
                problem = f"line {line}, column {name!r}: {cell[:40]!r} is not a number"
                if kind_of(cell) == "number":
                    raise self.source.error(
                        f"{problem} with {self.decimal!r} as the decimal mark: "
                        "use one mark throughout, or give --decimal"
                    ) from None
                if self.layout.kinds[index] != "missing" or re.search(r"\d", cell[:2]):
                    raise self.source.error(f"{problem}: correct it or empty the cell") from None
                self.source.notice(f"{problem}, and is left out", f"text in {index}")
                numbers.append(np.nan)
        return numbers

    def _or_nan(self, cell: str) -> float:
        try:
            return to_number(cell, self.decimal or ".")
        except ValueError:
            return np.nan

    def _refuse_numbers_with_text(self, examples: list[str]) -> None:
        for name, kind, cell in zip(self.layout.names, self.layout.kinds, examples, strict=True):
            match = re.fullmatch(r"\s*[-+−]?\d+(?:[.,]\d+ ?| )([^\d\s.,:/-]\S{0,7})\s*", cell)
            if kind == "text" and match and name != "-":
                raise self.source.error(
                    f"the column {name!r} has units in its cells, as in {cell!r}: "
                    f"leave the numbers bare, under the title '{name} ({match[1]})'"
                )


def _titled(layout: TableLayout, source: Source) -> TableLayout:
    """Return the layout under the user's titles, or else with the units that its header lists."""
    if not source.options.columns:
        listed = listed_units(layout.header)
        units = [u or listed.get(n, "") for n, u in zip(layout.names, layout.units, strict=True)]
        return replace(layout, units=units)
    names, units = names_and_units(source.options.columns.split(","))
    width = max(index + 1 for index, kind in enumerate(layout.kinds) if kind != "missing")
    if not width <= len(names) <= len(layout.kinds):
        raise source.error(f"--columns gives {len(names)} titles, and it has {width} columns")
    return replace(layout, names=names, units=units, kinds=layout.kinds[: len(names)], doubt="")


def _padded(row: list[str], width: int) -> list[str]:
    return row if len(row) == width else (row + [""] * width)[:width]


def _joined(stamps: list[pa.Array]) -> pa.Array:
    if len(stamps) == 1:
        return stamps[0]
    import pyarrow.compute as pc

    return pc.binary_join_element_wise(*map(pc.utf8_trim_whitespace, stamps), " ")


def _without_empty_end(batches: Iterable[RowBatch]) -> Iterator[np.ndarray]:
    """With no clock, an empty row is a missing sample; but spreadsheets leave some at the end."""
    held: list[tuple[int, int]] = []
    for batch in batches:
        samples = batch.numbers
        end = samples.shape[1]
        if np.isnan(samples[:, -1]).all():
            end = int(np.flatnonzero(~np.isnan(samples).all(axis=0)).max(initial=-1)) + 1
        if end:
            yield from (np.full(shape, np.nan) for shape in held)
            held.clear()
            yield samples[:, :end]
        if end < samples.shape[1]:
            held.append((len(samples), samples.shape[1] - end))
