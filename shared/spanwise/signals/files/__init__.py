"""Reads logger files in their own units: as a stream of blocks, or whole."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from spanwise.signals.files import formats
from spanwise.signals.files.block import Block, on_one_grid
from spanwise.signals.files.marks import blank_marks
from spanwise.signals.files.source import Notify, Options, Source, log_notice
from spanwise.signals.files.writing import write_csv
from spanwise.signals.types import Record

__all__ = ["Block", "Options", "read_blocks", "read_record", "read_records", "write_csv"]


def read_blocks(
    path: Path, options: Options | None = None, notify: Notify = log_notice
) -> Iterator[Block]:
    """Yield the file's blocks in order. `notify` is told what was assumed or left out."""
    source = Source(Path(path), options or Options(), notify)
    found = False
    for block in formats.blocks(source):
        if block.samples.size:
            found = True
            blank_marks(block, source)
            yield block
    if not found:
        raise source.error("it holds no samples")


def read_records(
    path: Path, options: Options | None = None, notify: Notify = log_notice
) -> Iterator[Record]:
    """Yield evenly sampled runs of a bounded size, split at the file's gaps."""
    for block in read_blocks(path, options, notify):
        yield from block.records()


def read_record(
    path: Path,
    rate_hz: float | None = None,
    *,
    options: Options | None = None,
    notify: Notify = log_notice,
) -> Record:
    """Return the whole file on one clock, with NaN in its gaps."""
    options = options or Options()
    if rate_hz is not None:
        options = replace(options, rate_hz=rate_hz)
    blocks = list(read_blocks(path, options, notify))
    return on_one_grid(blocks, Source(Path(path), options, notify))
