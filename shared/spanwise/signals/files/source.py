"""A file to read, the user's options for it, and its text in lines or chunks."""

import importlib
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import TextIO
from zoneinfo import ZoneInfo

from spanwise.errors import BadInput

Notify = Callable[[str], None]
log_notice: Notify = logging.getLogger("spanwise.files").info

NONE = "none"
"""The value of `time_column` or `sensor_column` that says that the file has no such column."""
TIME_UNITS = (
    *("s", "ms", "us", "ns", "min", "h", "d"),
    *("unix-s", "unix-ms", "unix-us", "unix-ns", "excel", "labview", "matlab"),
)
HEAD_LINES = 400
MAX_LINE_BYTES = 1 << 20
CHUNK_BYTES = 1 << 23


@dataclass(frozen=True)
class Options:
    """What a user says of a file. Each overrules what the reader would assume."""

    rate_hz: float | None = None
    date_order: str | None = None
    time_zone: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    missing: float | None = None
    time_column: str | None = None
    time_unit: str | None = None
    sensor_column: str | None = None
    columns: str | None = None
    """A title for each column, with commas between them. `-` leaves a column out."""

    def __post_init__(self) -> None:
        if self.rate_hz is not None and not 0 < self.rate_hz < math.inf:
            raise BadInput(f"--rate must be a positive number of hertz, not {self.rate_hz}")
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise BadInput(f"--date-order must be dmy, mdy or ymd, not {self.date_order!r}")
        if self.time_unit not in (None, *TIME_UNITS):
            raise BadInput(
                f"--time-unit must be one of {', '.join(TIME_UNITS)}, not {self.time_unit!r}"
            )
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


@dataclass(frozen=True)
class Stated:
    """What a file says of itself. The user's options come first."""

    rate_hz: float | None = None
    date_order: str | None = None
    time_zone: str | None = None
    start: str = ""
    missing: float | None = None
    encoding: str = "utf-8-sig"


@dataclass
class Source:
    """A file to read, with its options and where to send notices about it."""

    path: Path
    options: Options = field(default_factory=Options)
    notify: Notify = log_notice
    stated: Stated = field(default_factory=Stated)
    packed: Path | None = None
    """The user's own file, where `path` is an unpacked copy of it."""
    _notified: set[str] = field(default_factory=set)

    def notice(self, message: str, kind: str | None = None) -> None:
        """Say what was assumed or left out, once for each kind of thing."""
        if (kind or message) not in self._notified:
            self._notified.add(kind or message)
            self.notify(f"{(self.packed or self.path).name}: {message}")

    def error(self, message: str) -> BadInput:
        return BadInput(f"{self.packed or self.path}: {message}")

    def library(self, name: str) -> ModuleType:
        """Import one of the optional readers."""
        try:
            return importlib.import_module(name)
        except ImportError:
            raise self.error(f"reading it needs {name}: pip install 'spanwise[formats]'") from None

    @property
    def known_hz(self) -> float | None:
        """The rate that the user gives or, failing that, the one that a table's header states."""
        return self.options.rate_hz or self.stated.rate_hz

    def rate(self, own_hz: float | None) -> float:
        """Return the rate of the file's own clock or, failing that, the known one."""
        given_hz = self.options.rate_hz
        if own_hz is None or not 0 < own_hz < math.inf or self.options.time_column == NONE:
            if self.known_hz is None:
                raise self.error(
                    "it has no time column and states no rate: give --rate HZ, "
                    "or name its clock with --time-column or --columns"
                )
            return float(self.known_hz)
        if given_hz is not None and not math.isclose(given_hz, own_hz, rel_tol=0.01):
            raise self.error(
                f"its own clock gives {own_hz:.6g} Hz, not {given_hz:g} Hz: leave out --rate or, "
                "if that clock is wrong, add --time-column none"
            )
        return float(given_hz or own_hz)

    def rate_of_step(self, step_s: float | None) -> float:
        """Return the rate of a LabVIEW waveform, whose step is 1 s where nobody set it."""
        if step_s == 1 and self.options.rate_hz:
            return float(self.options.rate_hz)
        if step_s == 1:
            self.notice("its step of 1 s is also LabVIEW's default; --rate says otherwise")
        return self.rate(float(f"{1 / step_s:.13g}") if step_s else None)


@contextmanager
def open_text(source: Source) -> Iterator[TextIO]:
    encoding = source.options.encoding or source.stated.encoding
    try:
        with source.path.open(encoding=encoding) as file:
            yield file
    except UnicodeError:
        raise source.error(
            f"it is not {encoding.removesuffix('-sig').upper()} text. Save it as UTF-8, or give "
            "--encoding: cp1252 for Western Windows, utf-16 for Excel's Unicode text, "
            "gbk for Chinese"
        ) from None


def head_lines(source: Source) -> list[str]:
    with open_text(source) as file:
        lines = list(islice(iter(lambda: file.readline(MAX_LINE_BYTES), ""), HEAD_LINES))
    if not any(line.strip() for line in lines):
        raise source.error("it is empty")
    if any(len(line) == MAX_LINE_BYTES for line in lines):
        raise source.error(f"it has a line of over {MAX_LINE_BYTES} characters")
    return [line.replace("\0", "") for line in lines]


def chunks(source: Source, skip_lines: int) -> Iterator[bytes]:
    """Yield UTF-8 in pieces that end with a line, after the first `skip_lines`."""
    rest = b""
    with open_text(source) as file:
        for _ in range(skip_lines):
            file.readline()
        while piece := file.read(CHUNK_BYTES):
            data = rest + piece.replace("\0", "").encode()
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
