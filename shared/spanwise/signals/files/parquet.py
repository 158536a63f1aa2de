"""Reads Parquet, through Arrow. Its columns take their uses as a CSV's do."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from spanwise.signals.files.block import BLOCK_VALUES, Block
from spanwise.signals.files.layout import TableLayout, column_kinds, names_and_units
from spanwise.signals.files.source import HEAD_LINES, Source
from spanwise.signals.files.table import RowBatch, Table


def blocks(source: Source) -> Iterator[Block]:
    with pyarrow.parquet.ParquetFile(source.path) as file:
        if not file.metadata.num_rows:
            return
        fields = list(file.schema_arrow)
        names, units = names_and_units([field.name for field in fields])
        units = [unit or _unit(field) for unit, field in zip(units, fields, strict=True)]
        first = next(file.iter_batches(HEAD_LINES))
        cells = (_text(column).fill_null("").to_pylist() for column in first.columns)
        head = [list(row) for row in zip(*cells, strict=True)]
        table = Table(source, TableLayout(0, names, units, column_kinds(head, len(names))), head)

        def batches(table: Table) -> Iterator[RowBatch]:
            for batch in file.iter_batches(max(HEAD_LINES, BLOCK_VALUES // len(names))):
                numbers = [_numbers(batch.column(index)) for index in table.columns.numbers]
                texts = [_text(batch.column(index)) for index in table.columns.texts]
                yield RowBatch(np.array(numbers), texts)

        yield from table.blocks(batches)


def _unit(field: pa.Field) -> str:
    if pa.types.is_duration(field.type):
        return str(field.type.unit)
    stated = field.metadata or {}
    return str(stated.get(b"unit", stated.get(b"units", b"")).decode())


def _numbers(column: pa.Array) -> np.ndarray:
    if pa.types.is_duration(column.type):
        column = column.cast(pa.int64())
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _text(column: pa.Array) -> pa.Array:
    if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
        return pa.array([str(column.type)] * len(column))
    if pa.types.is_boolean(column.type):
        column = column.cast(pa.int8())
    elif pa.types.is_timestamp(column.type) and column.type.tz:
        import pyarrow.compute as pc

        # Arrow holds such times in UTC, and writes them far faster without their zone.
        plain = column.cast(pa.timestamp(column.type.unit)).cast(pa.string())
        return pc.binary_join_element_wise(plain, "Z", "")
    return column.cast(pa.string())
