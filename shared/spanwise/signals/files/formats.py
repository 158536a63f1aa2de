"""The table of formats. Each module has `blocks(source)`, and is imported when it is needed."""

import codecs
import gzip
import importlib
import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from spanwise.errors import SpanwiseError
from spanwise.signals.files.block import Block
from spanwise.signals.files.source import Source
from spanwise.signals.files.unread_formats import refuse_by_name

MAX_UNPACKED_BYTES = 8 << 30
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_TABLE_OPTIONS = ("columns", "sensor_column")


class Format(NamedTuple):
    name: str
    module: str
    suffixes: tuple[str, ...]
    signature: bytes = rb"(?!)"
    is_table: bool = False


CSV = Format("CSV", "delimited", (".csv", ".tsv", ".txt", ".dat", ".asc", ".xls"), is_table=True)
GZIP = Format("gzip", "", (".gz",), rb"\x1f\x8b")
FORMATS = (
    GZIP,
    Format("TDMS", "tdms", (".tdms",), rb"TDSm"),
    Format("MAT", "mat", (".mat",), rb"MATLAB \d"),
    Format(
        "miniSEED", "miniseed", (".mseed", ".miniseed"), rb"MS\x03|[\d \0]{6}[DRQM][ \0].{0,56}\0"
    ),
    Format(
        "Excel", "excel", (".xlsx", ".xlsm", ".xlsb", ".ods"), rb"PK\x03\x04|\xd0\xcf\x11\xe0", True
    ),
    Format("Parquet", "parquet", (".parquet",), rb"PAR1[\x00-\x1f]", True),
    Format("WAV", "wav", (".wav",), rb"(RIF[FX]|RF64)....WAVE"),
    Format("catman ASCII", "catman", (), rb"HBM_CATMAN_DATAFILE"),
    Format("TOA5", "toa5", (), rb'(.*[\r\n])?"?TOA5"?[,;\t]', True),
    Format("LVM", "lvm", (".lvm",), rb"LabVIEW Measurement"),
    Format("UFF", "uff", (".uff", ".unv"), rb"\s*    -1 *[\r\n]+ +\d+b?\s"),
    Format("PEER AT2", "at2", (".at2", ".vt2", ".dt2"), rb"(PEER |PACIFIC ENGINEERING).*\bNPTS\b"),
    Format(
        "K-NET",
        "knet",
        tuple(f".{axis}{sensor}" for axis in ("ew", "ns", "ud") for sensor in ("", "1", "2")),
        rb"\s*Origin Time .*Scale Factor",
    ),
    Format("SAC", "sac", (".sac",), rb"(?=.{304}(\x06\0\0\0|\0\0\0\x06)).*-12345"),
    Format("TSPAIR or SLIST", "timeseries", (), rb"TIMESERIES \S+, \d+ samples"),
    Format("CSMIP V2", "csmip", (".v2",), rb"(?i)\s*corrected accelerogram\s.*\bchan\b"),
    Format("SMC", "smc", (".smc",), rb"\d ((UN)?CORRECTED ACCELEROGRAM|VELOCITY|DISPLACEMENT)\s"),
    Format("ESM", "esm", (), rb"\s*EVENT_NAME:"),
    CSV,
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
    heads = [head.removeprefix(b"\xef\xbb\xbf")]
    if source.options.encoding:
        heads.append(head.decode(source.options.encoding, "ignore").lstrip("\ufeff").encode())
    refuse_by_name(source, heads[0])
    matches = [f for f in FORMATS if any(re.match(f.signature, h, re.DOTALL) for h in heads)]
    suffix = source.path.suffix.lower()
    # A browser may unpack a download and leave its name.
    matches += [format for format in FORMATS if suffix in format.suffixes and format != GZIP]
    if matches and matches[0] != CSV:
        return matches[0]
    # A power cut leaves a run of NULs in text, but only binary data has them all through.
    if len(re.findall(rb"[\0-\x08]+", heads[-1][:256])) > 3 and head[:2] not in _UTF16_MARKS:
        raise source.error(
            "it is neither text nor a logger format that Spanwise reads: export it as CSV or, "
            "if it is UTF-16, give --encoding utf-16-le"
        )
    return CSV


def blocks(source: Source) -> Iterator[Block]:
    format = format_of(source)
    if format == GZIP:
        yield from _unpacked_blocks(source)
        return
    for option in () if format.is_table else _TABLE_OPTIONS:
        if getattr(source.options, option):
            source.notice(f"--{option.replace('_', '-')} does not apply to {format.name} files")
    reader = importlib.import_module(f"{__package__}.{format.module}")
    try:
        yield from reader.blocks(source)
    except (SpanwiseError, MemoryError):
        raise
    except Exception as error:  # the formats' libraries raise anything on a damaged file
        raise source.error(f"cannot read it as {format.name}: {error}") from error


def _unpacked_blocks(source: Source) -> Iterator[Block]:
    """Read a gzip file from a temporary copy, since several formats' libraries need to seek."""
    if source.packed:
        raise source.error("it is gzip inside gzip: unpack it")
    with TemporaryDirectory() as folder:
        copy = Path(folder, f"unpacked{Path(source.path.stem).suffix}")
        try:
            with gzip.open(source.path) as packed, copy.open("wb") as file:
                while piece := packed.read(1 << 20):
                    if file.tell() + file.write(piece) > MAX_UNPACKED_BYTES:
                        raise source.error("it unpacks to over 8 GiB: unpack it first")
        except (OSError, EOFError, zlib.error) as error:
            raise source.error(f"cannot unpack it as gzip: {error}") from None
        yield from blocks(replace(source, path=copy, packed=source.path))
