"""Writes CSV that spreadsheets open and that `read_record` reads back.

Arrow is imported on first use, since most who import this package only read.
"""

import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from spanwise.signals.csv_titles import column_title, csv_header
from spanwise.signals.types import Record

UNIX_TIMES_FROM = 1e8  # a smaller start is a clock of the record's own


def write_csv(path: Path, record: Record) -> None:
    offsets_s = np.arange(record.samples.shape[1]) / record.rate_hz
    if dated := record.start >= UNIX_TIMES_FROM:
        micros = round(record.start * 1e6) + np.rint(offsets_s * 1e6).astype(np.int64)
        time = micros.astype("datetime64[us]")
    else:
        time = np.round(record.start + offsets_s, 9)
    titles = map(column_title, record.channels, record.units)
    with path.open("wb") as file:
        file.write(csv_header(["time" if dated else "time (s)", *titles]))
        file.write(csv_rows(time, record.samples))


def csv_rows(time: np.ndarray, columns: Iterable[np.ndarray]) -> bytes:
    """Return CSV rows. `time` is seconds, or `datetime64[us]` in UTC. NaN is an empty cell."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv

    first = pa.array(time)
    if time.dtype.kind == "M":  # Arrow writes a time that has a zone 17 times more slowly
        first = pc.binary_replace_slice(first.cast(pa.string()), 10, 11, "T")
        first = pc.binary_join_element_wise(first, "Z", "")
    arrays = [first, *(pa.array(values, from_pandas=True) for values in columns)]
    rows = io.BytesIO()
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    pyarrow.csv.write_csv(pa.table(arrays, names=[""] * len(arrays)), rows, options)
    return rows.getvalue()
