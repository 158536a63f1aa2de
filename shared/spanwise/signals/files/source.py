"""A file to read, the user's options for it, and its text in lines or chunks."""

import importlib
import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import TextIO
from zoneinfo import ZoneInfo

from charset_normalizer import from_bytes

from spanwise.errors import BadInput

Notify = Callable[[str], None]
log_notice: Notify = logging.getLogger("spanwise.files").info

ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what loggers and spreadsheets save, strictest first
HEAD_LINES = 400
MAX_LINE_BYTES = 1 << 20
CHUNK_BYTES = 1 << 23


@dataclass(frozen=True)
class Options:
    """What a user says of a file. Each is needed only where an error asks for it."""

    rate_hz: float | None = None
    date_order: str | None = None
    time_zone: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    missing: float | None = None

    def __post_init__(self) -> None:
        if self.rate_hz is not None and not 0 < self.rate_hz < math.inf:
            raise BadInput(f"--rate must be a positive number of hertz, not {self.rate_hz}")
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise BadInput(f"--date-order must be dmy, mdy or ymd, not {self.date_order!r}")
        if self.decimal not in (None, ".", ","):
            raise BadInput(f"--decimal must be . or , and not {self.decimal!r}")
        try:
            ZoneInfo(self.time_zone or "UTC")
        except (KeyError, ValueError, OSError):
            raise BadInput(
                f"--time-zone must be a name such as Europe/Berlin, not {self.time_zone!r}"
            ) from None
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise BadInput(f"--encoding: there is no encoding {self.encoding!r}") from None


@dataclass
class Source:
    """A file to read, with its options and where to send notices about it."""

    path: Path
    options: Options = field(default_factory=Options)
    notify: Notify = log_notice
    _notified: set[str] = field(default_factory=set)

    def notice(self, message: str, kind: str | None = None) -> None:
        """Say what was assumed or left out, once for each kind of thing."""
        if (kind or message) not in self._notified:
            self._notified.add(kind or message)
            self.notify(f"{self.path.name}: {message}")

    def error(self, message: str) -> BadInput:
        return BadInput(f"{self.path}: {message}")

    def library(self, name: str) -> ModuleType:
        """Import one of the optional readers."""
        try:
            return importlib.import_module(name)
        except ImportError:
            raise self.error(f"reading it needs {name}: pip install 'spanwise[formats]'") from None

    def rate(self, stated_hz: float | None) -> float:
        """Return the rate that the file states or, failing that, the one that its owner gave."""
        given_hz = self.options.rate_hz
        if stated_hz is None or not 0 < stated_hz < math.inf:
            if given_hz is None:
                raise self.error("it has no time column and states no rate: give --rate HZ")
            return float(given_hz)
        if given_hz is not None and not math.isclose(given_hz, stated_hz, rel_tol=0.01):
            raise self.error(
                f"its own clock gives {stated_hz:.6g} Hz, not {given_hz:g} Hz: leave out --rate"
            )
        return float(given_hz or stated_hz)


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
    """Yield UTF-8 in pieces that end with a line, after the first `skip_lines`."""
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
    """Return where the last whole row before `limit` ends. A quoted cell may hold line breaks."""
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
