"""The table of formats. Each module has `blocks(source)`, and is imported when it is needed."""

import importlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from spanwise.errors import SpanwiseError
from spanwise.signals.files.block import Block
from spanwise.signals.files.source import Source


class Format(NamedTuple):
    name: str
    module: str
    suffixes: tuple[str, ...]
    signature: bytes


FORMATS = (
    Format("TDMS", "tdms", (".tdms",), rb"TDSm"),
    Format("MAT", "mat", (".mat",), rb"MATLAB \d"),
    Format(
        "miniSEED", "miniseed", (".mseed", ".miniseed"), rb"MS\x03|[\d \0]{6}[DRQM][ \0].{0,56}\0"
    ),
    Format("Excel", "excel", (".xlsx", ".xlsm", ".xlsb", ".ods"), rb"PK\x03\x04|\xd0\xcf\x11\xe0"),
    Format("catman ASCII", "catman", (), rb"HBM_CATMAN_DATAFILE"),
    Format("TOA5", "toa5", (), rb'(.*[\r\n])?"?TOA5"?[,;\t]'),
    Format("LVM", "lvm", (".lvm",), rb"LabVIEW Measurement"),
    Format("UFF", "uff", (".uff", ".unv"), rb"\s*    -1 *[\r\n]+ +\d+b?\s"),
    Format("PEER AT2", "at2", (".at2", ".vt2", ".dt2"), rb"PEER |PACIFIC ENGINEERING"),
    Format("CSV", "delimited", (".csv", ".tsv", ".txt", ".dat", ".asc", ".xls"), rb"(?!)"),
)
SUFFIXES = {suffix for format in FORMATS for suffix in format.suffixes}


def format_of(source: Source) -> Format:
    """Return a file's format by its first bytes, then by its suffix, which loggers may share."""
    try:
        with source.path.open("rb") as file:
            head = file.read(1024)
    except OSError as error:
        raise source.error(f"cannot read it: {error.strerror}") from None
    if not head:
        raise source.error("it is empty")
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        head = head[2:].replace(b"\0", b"")
    head, suffix = head.removeprefix(b"\xef\xbb\xbf"), source.path.suffix.lower()
    matches = [format for format in FORMATS if re.match(format.signature, head, re.DOTALL)]
    matches += [format for format in FORMATS if suffix in format.suffixes]
    if matches and matches[0].module == "at2" and suffix == ".csv":  # a title that begins "PEER"
        return FORMATS[-1]
    return matches[0] if matches else FORMATS[-1]


def blocks(source: Source) -> Iterator[Block]:
    format = format_of(source)
    reader = importlib.import_module(f"{__package__}.{format.module}")
    try:
        yield from reader.blocks(source)
    except (SpanwiseError, MemoryError):
        raise
    except Exception as error:  # the formats' libraries raise anything on a damaged file
        raise source.error(f"cannot read it as {format.name}: {error}") from error
