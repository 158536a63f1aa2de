"""Converts the rows of a table, whether text or a sheet, to blocks."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa

from spanwise.signals.files.block import Block
from spanwise.signals.files.clock import NumericClock, RowClock
from spanwise.signals.files.columns import choose_columns, with_parts
from spanwise.signals.files.layout import (
    Rows,
    TableLayout,
    channel_names,
    decimal_mark,
    kind_of,
    to_number,
)
from spanwise.signals.files.source import Source

_SUMMARY = re.compile(
    r"\s*(#(?![\w/!?]+$)|```|((grand |sub)?totals?|sum|summe|gesamt|mean|average|avg|mittelwert"
    r"|min(imum)?|max(imum)?|std|stdev|count|end)\b)",
    re.IGNORECASE,
)


@dataclass
class RowBatch:
    """Rows as a (columns, rows) array of `Columns.numbers`, and the text of `Columns.stamps`."""

    numbers: np.ndarray
    stamps: list[pa.Array]


class Table:
    def __init__(
        self, source: Source, layout: TableLayout, head: Rows, delimiter: str = ""
    ) -> None:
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
        self.columns = choose_columns(layout, examples, values, source)
        if not self.columns.channels:
            raise source.error("it has no column of measurements")
        self._header = {tuple(_padded(row, width)) for row in layout.header}

    def batch(self, rows: Iterable[tuple[int, list[str]]]) -> RowBatch:
        """Parse numbered rows cell by cell: the slow path, for rows that are not plain numbers."""
        width = len(self.layout.names)
        kept = [(line, _padded(row, width)) for line, row in rows if self._is_data(line, row)]
        if self.decimal is None:
            cells = (row[index] for _, row in kept for index in self.columns.numbers)
            self.decimal = decimal_mark(cells, self.delimiter, self.source)
        numbers = [self._numbers(kept, index) for index in self.columns.numbers]
        stamps = [
            pa.array([row[index].strip() or None for _, row in kept], pa.string())
            for index in self.columns.stamps
        ]
        return RowBatch(np.array(numbers, dtype=np.float64), stamps)

    def blocks(self, batches: Callable[[], Iterator[RowBatch]]) -> Iterator[Block]:
        channels = self.columns.channels
        names = channel_names(self.layout, channels)
        units = tuple(self.layout.units[index] for index in channels)
        pace = RowClock(self.source)
        for t, dated, samples in self._timed(batches):
            for sentinel in self.layout.sentinels:
                samples[samples == sentinel] = np.nan
            has_text = "text" in self.layout.kinds
            t = pace.count(samples.shape[1]) if t is None else pace.follow(t, samples, has_text)
            yield Block(t, dated, pace.rate_hz, names, units, samples)

    def _timed(
        self, batches: Callable[[], Iterator[RowBatch]]
    ) -> Iterator[tuple[np.ndarray | None, bool, np.ndarray]]:
        filled = (batch for batch in batches() if batch.numbers.size)
        if self.columns.stamps or self.columns.parts:
            from spanwise.signals.files.stamps import Stamps

            stamps = Stamps(self.source, lambda: (_joined(batch.stamps) for batch in batches()))
            for batch in filled:
                samples, rest = np.split(batch.numbers, [len(self.columns.channels)])
                parts = dict(zip(self.columns.parts, rest, strict=True))
                cells = _joined(with_parts(batch.stamps, parts))
                t = stamps.seconds(cells)
                yield from self._with_times(t, stamps.dated, samples, cells)
        elif (index := self.columns.seconds) is not None:
            for first in filled:
                name, unit = self.layout.names[index], self.layout.units[index]
                clock, last = NumericClock(self.source, name, unit, first.numbers[-1]), -np.inf
                for batch in chain([first], filled):
                    t = clock.seconds(batch.numbers[-1], last)
                    last = t[-1]
                    yield from self._with_times(t, clock.dated, batch.numbers[:-1], None)
        else:
            yield from ((None, False, samples) for samples in _without_empty_end(filled))

    def _with_times(
        self, t: np.ndarray, dated: bool, samples: np.ndarray, cells: pa.Array | None
    ) -> Iterator[tuple[np.ndarray, bool, np.ndarray]]:
        if (timeless := ~np.isfinite(t)).any():
            for row in np.flatnonzero(timeless & ~np.isnan(samples).all(axis=0)):
                cell = "" if cells is None else cells[row].as_py() or ""
                if kind_of(cell) != "missing" and not _SUMMARY.match(cell):
                    raise self.source.error(
                        f"{cell[:60]!r} is not a date and time: correct it, or check --date-order"
                    )
                self.source.notice("rows with no time, such as totals, are left out")
            t, samples = t[~timeless], samples[:, ~timeless]
        if len(t):
            yield t, dated, samples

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
            if kind == "text" and match:
                raise self.source.error(
                    f"the column {name!r} has units in its cells, as in {cell!r}: "
                    f"leave the numbers bare, under the title '{name} ({match[1]})'"
                )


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
