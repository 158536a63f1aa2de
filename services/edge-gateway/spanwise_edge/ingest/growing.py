"""Reads the rows that a logger's file has gained since it was last read.

The new lines of a text table are put below its first lines and read by the ordinary reader, so a
row costs the same however long the file is. Any other format is read whole.
"""

import hashlib
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

from spanwise.errors import BadInput
from spanwise.signals.files import Block, Options, formats, read_blocks
from spanwise.signals.files.source import HEAD_LINES, MAX_LINE_BYTES, Notify, Source

SETTLED_S = 2.0
"""How long a file must stay unchanged before it is taken to be all there."""
_LAST_LINE_AFTER_S = 60.0
_CHECKED_BYTES = 4096
_HEAD_BYTES = 1 << 18
_PIECE_BYTES = 1 << 20
_PIECE_VALUES = 1 << 16
_ONE_ROW_HZ = 1 / 3600


@dataclass(frozen=True)
class Cursor:
    """How much of a file is stored. Its fields are stored as JSON."""

    offset: int = 0
    check: str = ""
    """A hash of the first and last bytes before `offset`, by which a renamed file is known."""
    rows: dict[str, int] = field(default_factory=dict)
    """The rows of each column."""
    last: dict[str, float] = field(default_factory=dict)
    """The time of the last row, by the first column of each set that shares a clock."""
    head_bytes: int = _HEAD_BYTES
    """How much of the file's start new lines may be put below: none of it is a bad line."""


class Piece(NamedTuple):
    """New rows or a line that cannot be read, and the cursor once they are stored."""

    cursor: Cursor
    blocks: list[Block]
    bad_line: bytes = b""
    problem: str = ""


class GrowingFile:
    """One look at an open file of `size` bytes, which has been unchanged for `still_s`."""

    def __init__(
        self, file: BinaryIO, size: int, still_s: float, options: Options, notify: Notify
    ) -> None:
        self._file = file
        self._path = Path(file.name)
        self._size = size
        self._still_s = still_s
        self._options = options
        self._notify = notify

    def continues(self, cursor: Cursor) -> bool:
        """Whether it begins with what the cursor has read."""
        return cursor.offset <= self._size and self._check(cursor.offset) == cursor.check

    def pieces(self, cursor: Cursor) -> Iterator[Piece]:
        """Yield what follows the cursor. What is still being written is left for the next look."""
        if cursor.offset == self._size:
            return
        if not self._grows_by_lines():
            if self._still_s >= SETTLED_S:
                yield from self._whole(self._path, cursor, self._size)
            return
        end = self._end_of_rows(cursor.offset)
        while cursor.offset < end:
            before = cursor
            for piece in self._next_lines(cursor, end):
                yield piece
                cursor = piece.cursor
            if cursor is before:
                return

    def _grows_by_lines(self) -> bool:
        is_table = formats.format_of(Source(self._path)).module in ("delimited", "toa5")
        return is_table and b"\0" not in self._read(0, 16)  # UTF-16, or compressed

    def _end_of_rows(self, offset: int) -> int:
        """Return where the last whole line ends.

        A line with no line break may have lost digits. It counts only once the file has rested,
        and if it has as many cells as the line above, and as long a last one.
        """
        start = max(0, min(offset - _CHECKED_BYTES, self._size), self._size - MAX_LINE_BYTES)
        tail = self._read(start, self._size)
        whole = _line_end(tail)
        if start and not whole:
            raise BadInput(f"it has a line of over {MAX_LINE_BYTES} characters")
        if self._still_s >= _LAST_LINE_AFTER_S and whole < len(tail):
            above, last = (re.split(rb"[,;\s]", line) for line in [b"", *tail.splitlines()][-2:])
            if not whole or (len(last) == len(above) and len(last[-1]) >= len(above[-1])):
                return self._size
        return start + whole

    def _next_lines(self, cursor: Cursor, end: int) -> Iterator[Piece]:
        start = cursor.offset
        lines = self._read(start, min(end, start + _PIECE_BYTES))
        if start + len(lines) < end:
            lines = lines[: _line_end(lines) or None]
        if start and self._read(start - 1, start) not in b"\r\n":  # the rest of a line was late
            rest = lines.splitlines(keepends=True)[0]
            problem = "a line grew after it was stored" if rest.strip() else ""
            yield Piece(self._advanced(cursor, start + len(rest), []), [], rest, problem)
            return
        head = self._read(0, min(start, cursor.head_bytes))
        head = b"".join(head[: _line_end(head)].splitlines(keepends=True)[:HEAD_LINES])
        head_rows = _row_counts(self._parse(head) if head else [])
        try:
            blocks, lines = self._readable_start(head, lines)
        except BadInput as error:
            if head and "one row" in str(error):  # of a sensor that the first lines do not have
                yield from self._whole_lines(cursor, end)
            elif head:
                line = lines.splitlines(keepends=True)[0]
                if _is_other_titles(line, head):  # the rows below would be stored under wrong names
                    raise BadInput("its columns change: have the logger start a new file") from None
                cursor = replace(cursor, head_bytes=len(head))
                yield Piece(self._advanced(cursor, start + len(line), []), [], line, str(error))
            elif not _is_header_alone(lines, error):
                raise
            return
        new = list(_after(blocks, head_rows))
        went_back = any(each.t[0] <= cursor.last.get(each.channels[0], 0) for each in new)
        if len(head) < start and went_back:
            # A row's time depends on the rows above it, or the clock went back.
            with suppress(BadInput):  # for a line that has been set aside already
                yield from self._whole_lines(cursor, end)
                return
        if head or self._still_s >= SETTLED_S or any(len(block.t) > 1 for block in new):
            yield Piece(self._advanced(cursor, start + len(lines), new), new)

    def _readable_start(self, head: bytes, lines: bytes) -> tuple[list[Block], bytes]:
        """Return the blocks of `head` and of the first lines that can be read, and those lines."""
        try:
            return self._parse(head + lines), lines
        except BadInput as error:
            each = lines.splitlines(keepends=True)
            while each := each[: len(each) // 2]:
                with suppress(BadInput):
                    return self._parse(head + b"".join(each)), b"".join(each)
            raise error

    def _whole_lines(self, cursor: Cursor, end: int) -> Iterator[Piece]:
        with tempfile.TemporaryDirectory() as folder:
            with (copy := Path(folder, self._path.name)).open("wb") as file:
                for at in range(0, end, _PIECE_BYTES):
                    file.write(self._read(at, min(end, at + _PIECE_BYTES)))
            yield from self._whole(copy, cursor, end)

    def _whole(self, path: Path, cursor: Cursor, end: int) -> Iterator[Piece]:
        for block in _after(self._blocks(path), cursor.rows):
            step = max(1, _PIECE_VALUES // len(block.channels))
            for first in range(0, len(block.t), step):
                part = [_rows(block, slice(first, first + step))]
                cursor = self._advanced(cursor, cursor.offset, part)
                yield Piece(cursor, part)
        yield Piece(self._advanced(cursor, end, []), [])

    def _advanced(self, cursor: Cursor, offset: int, blocks: list[Block]) -> Cursor:
        rows = dict(Counter(cursor.rows) + _row_counts(blocks))
        last = cursor.last | {block.channels[0]: float(block.t[-1]) for block in blocks}
        return Cursor(offset, self._check(offset), rows, last, cursor.head_bytes)

    def _parse(self, text: bytes) -> list[Block]:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, self._path.name)).write_bytes(text)
            return list(self._blocks(path))

    def _blocks(self, path: Path) -> Iterator[Block]:
        try:
            started = False
            try:
                for block in read_blocks(path, self._options, self._notify):
                    started = True
                    yield block
            except BadInput as error:
                if started or "one row" not in str(error):
                    raise
                slow = replace(self._options, rate_hz=_ONE_ROW_HZ)
                yield from read_blocks(path, slow, self._notify)
        except BadInput as error:
            raise BadInput(str(error).removeprefix(f"{path}: ")) from None

    def _check(self, offset: int) -> str:
        first = self._read(0, min(offset, _CHECKED_BYTES) or _CHECKED_BYTES)
        last = self._read(max(0, offset - _CHECKED_BYTES), offset)
        return hashlib.blake2b(first + last, digest_size=12).hexdigest()

    def _read(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(end - start)


def _line_end(text: bytes) -> int:
    return max(text.rfind(b"\n"), text.rfind(b"\r")) + 1


def _is_header_alone(lines: bytes, error: BadInput) -> bool:
    """Whether a logger has written its row of names, and no values yet."""
    has_columns = re.search(rb"[,;\t]", lines.splitlines()[-1])
    return "no rows" in str(error) and len(lines) < _HEAD_BYTES and bool(has_columns)


def _is_other_titles(line: bytes, head: bytes) -> bool:
    """Whether a line that cannot be read holds only words, and some of them are in the header."""
    cells, known = (
        {cell.strip(b'" ') for cell in re.split(rb"[,;\t\r\n]", text)} - {b""}
        for text in (line, head)
    )
    return bool(cells & known) and not any(re.match(rb"[-+.]?\d", cell) for cell in cells)


def _row_counts(blocks: Iterable[Block]) -> Counter[str]:
    return sum((Counter(dict.fromkeys(b.channels, len(b.t))) for b in blocks), Counter())


def _after(blocks: Iterable[Block], rows: dict[str, int]) -> Iterator[Block]:
    """Yield the blocks without each column's first `rows`."""
    left = Counter(rows)
    for block in blocks:
        skipped = max(left[name] for name in block.channels)
        left -= _row_counts([block])
        if skipped < len(block.t):
            yield _rows(block, slice(skipped, None))


def _rows(block: Block, part: slice) -> Block:
    return replace(block, t=block.t[part], samples=block.samples[:, part])
