"""Text files, whatever their encoding and line ends."""

from collections.abc import Iterator
from itertools import islice
from typing import TextIO

from charset_normalizer import from_bytes

from spanwise.signals.files.source import Source

ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what loggers and spreadsheets save, strictest first
HEAD_LINES = 400
MAX_LINE_BYTES = 1 << 20
CHUNK_BYTES = 1 << 23


def open_text(source: Source) -> TextIO:
    return source.path.open(encoding=source.options.encoding or _encoding(source), errors="replace")


def _encoding(source: Source) -> str:
    with source.path.open("rb") as file:
        head = file.read(1 << 20).rstrip(bytes(range(128, 256)))  # not half a character
    if not (fitting := from_bytes(head, cp_isolation=ENCODINGS, threshold=99)):
        raise source.error("it is no logger file, nor text in a known encoding: give --encoding")
    # The library's own favourite may be Windows-1252 for valid UTF-8.
    strictest = min((match.encoding for match in fitting), key=ENCODINGS.index)
    return strictest.replace("utf_8", "utf_8_sig")


def head_lines(source: Source) -> list[str]:
    with open_text(source) as file:
        lines = list(islice(iter(lambda: file.readline(MAX_LINE_BYTES), ""), HEAD_LINES))
    if not any(line.strip() for line in lines):
        raise source.error("it is empty")
    if any(len(line) == MAX_LINE_BYTES for line in lines):
        raise source.error(f"it has a line of over {MAX_LINE_BYTES} characters")
    if "\0" in "".join(lines[:3]):
        raise source.error("it is neither text nor a logger format that Spanwise reads")
    return lines


def chunks(source: Source, skip_lines: int) -> Iterator[bytes]:
    """UTF-8 in pieces that end with a line, after the first `skip_lines`."""
    rest = b""
    with open_text(source) as file:
        for _ in range(skip_lines):
            file.readline()
        while piece := file.read(CHUNK_BYTES):
            data = rest + piece.encode()
            end = line_end(data, len(data))
            if len(rest := data[end:]) > 8 * MAX_LINE_BYTES:
                raise source.error(f"it has a line of over {MAX_LINE_BYTES} characters")
            if end:
                yield data[:end]
    if rest:
        yield rest


def line_end(data: bytes, limit: int) -> int:
    """Where the last whole row before `limit` ends. A quoted cell may hold line breaks."""
    end = last = data.rfind(b"\n", 0, limit) + 1
    if b'"' not in data:
        return end
    quotes = data.count(b'"', 0, end)
    for _ in range(100):
        if quotes % 2 == 0:
            return end or last
        before = data.rfind(b"\n", 0, end - 1) + 1
        quotes, end = quotes - data.count(b'"', before, end), before
    return last  # a stray quote, such as an inch mark
