"""Formats that Spanwise knows and does not read. Each is refused by name, with what to do."""

import re

from spanwise.signals.files.source import Source

_EXPORT = "export it as CSV"
_UNPACK = "unpack it"
_TO_MINISEED = "convert it to miniSEED, for instance with ObsPy"
_USE_V2 = "use the record's CSMIP V2 or SMC file"

# A name, the remedy, and a pattern of the first bytes.
_BY_SIGNATURE = (
    ("Campbell's binary TOB", "convert it to TOA5 with CardConvert", rb'"TOB[123]",'),
    ("HDF5", _EXPORT, rb"\x89HDF"),
    ("NetCDF", _EXPORT, rb"CDF[\x01\x02\x05]"),
    ("a NumPy array", _EXPORT, rb"\x93NUMPY"),
    ("a Python pickle", _EXPORT, rb"\x80[\x04\x05]\x95"),
    ("Arrow or Feather", "save it as Parquet", rb"ARROW1\0"),
    ("an SQLite database", _EXPORT, rb"SQLite format 3"),
    ("JSON", _EXPORT, rb'\s*(\{\s*"|\[\s*[\[{])'),
    ("XML or HTML", _EXPORT, rb"(?i)\s*<(\?xml|!doctype|html|table)"),
    ("a PDF", _EXPORT, rb"%PDF-"),
    ("an image", "give a logger's file", rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*"),
    ("compressed audio", "save it as WAV", rb"fLaC|OggS|ID3[\x02-\x04]"),
    ("bzip2", _UNPACK, rb"BZh\d1AY"),
    ("xz", _UNPACK, rb"\xfd7zXZ"),
    ("Zstandard", _UNPACK, rb"\x28\xb5\x2f\xfd"),
    ("a 7z archive", _UNPACK, rb"7z\xbc\xaf"),
    ("a RAR archive", _UNPACK, rb"Rar!\x1a"),
    ("a tar archive", _UNPACK, rb".{257}ustar[\0 ]"),
    ("a TDMS index", "give the .tdms file beside it", rb"TDSh"),
    ("Dewesoft's own format", _EXPORT, rb"MULTI_STREAM_FILE"),
    ("ASAM MDF", _EXPORT, rb"(MDF     |UnFinMF )\d"),
    ("imc FAMOS", _EXPORT, rb"\|CF,\d"),
    ("RPC III", _EXPORT, rb"FORMAT\0"),
    ("a full SEED volume", _TO_MINISEED, rb"\d{6}V[ *]0(05|08|10)"),
    ("SEG-2", _TO_MINISEED, rb"\x55\x3a\x01\0"),
    ("Kinemetrics EVT", _TO_MINISEED, rb"KMI?[\0\x01]|K[\0\x01]\x01\x14"),
    ("GSE2", _TO_MINISEED, rb"WID2 \d{4}/"),
    ("a GeoNet record", _TO_MINISEED, rb"(?i)(un)?corrected accelerogram[^\n]*GNS Science"),
    ("a COSMOS record", _USE_V2, rb"[^\n]*\(Format v\d+\.\d+ with"),
    ("a CSMIP V1 record", _USE_V2, rb"(?i)\s*uncorrected accelerogram data"),
    ("a CSMIP V3 response spectrum", _USE_V2, rb"(?i)\s*response and fourier amplitude spectra"),
)
_BY_SUFFIX = {
    ".gcf": ("Güralp GCF", _TO_MINISEED),
    ".sgy": ("SEG-Y", _TO_MINISEED),
    ".segy": ("SEG-Y", _TO_MINISEED),
    ".hobo": ("HOBOware's own format", _EXPORT),
}


def refuse_by_name(source: Source, head: bytes) -> None:
    """Raise BadInput if the file, which begins with `head`, is in one of these formats."""
    found = (row[:2] for row in _BY_SIGNATURE if re.match(row[2], head, re.DOTALL))
    if known := next(found, _BY_SUFFIX.get(source.path.suffix.lower())):
        raise source.error(f"it is {known[0]}, which Spanwise does not read: {known[1]}")
