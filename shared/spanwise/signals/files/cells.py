"""What a cell of a table holds: a number, a time, text, or a mark for no value."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Literal

from spanwise.signals.files.source import Source

Kind = Literal["number", "stamp", "text", "missing"]

MISSING = {
    *("", "-", "--", "---", "—", "–", "?", "nan", "-nan", "na", "n/a", "n.a.", "null", "none"),
    *("nat", "inf", "+inf", "-inf", "infinity", "-infinity", "∞", "err", "error", "overflow"),
    *("#n/a", "#nv", "#div/0!", "#value!", "#wert!", "#ref!", "#num!", "#name?", "#null!"),
}
_PLAIN = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?", re.ASCII)  # most cells, which need no tidying
_GROUPED = r"\d{1,3}(?:[ ,.'’]\d{3})+"
_NUMBER = re.compile(rf"[-+]?(?:(?:{_GROUPED}|\d+)(?:[.,]\d*)?|[.,]\d+)(?:[eEdD][-+]?\d+)?")
_GROUPS = {".": re.compile(r"[-+]?[1-9]\d{0,2}(?:[ ,'’]\d{3})+(?:\.\d*)?")}
_GROUPS[","] = re.compile(r"[-+]?[1-9]\d{0,2}(?:[ .'’]\d{3})+(?:,\d*)?")
_DECISIVE_VOTES = 50
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)|\d{4}年\d\d?月\d\d?日"
    r"|\d\d?\.?[- /][^\W\d]{3,9}\.?[- /,]+(?:\d{4}|\d\d)|[^\W\d]{3,9}\.? \d\d?,? \d{4}"
)
_CLOCK = r"\d\d?:\d\d(?::\d\d)?(?:[.,]\d+)?(?: ?[AaPp][Mm])? ?(?:[A-Z]{1,4})?(?:[-+]\d\d:?\d*)?"
_STAMP = re.compile(rf"(?:{_DATE})(?:[ T_,-]+{_CLOCK})?|{_CLOCK}")


def tidy(cell: str) -> str:
    """Plain digits and signs: full-width forms, a typeset minus, and accountants' negatives."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
    cell = cell.strip(" \t\r\n\0\x1a")
    if cell.endswith((")", "-")) and (match := re.fullmatch(r"\(([\d., ]+)\)|([\d., ]+)-", cell)):
        return f"-{match[1] or match[2]}"
    return cell


def kind_of(cell: str) -> Kind:
    if _PLAIN.fullmatch(cell):
        return "number"
    cell = tidy(cell)
    if cell.lower() in MISSING:
        return "missing"
    if _NUMBER.fullmatch(cell):
        return "number"
    return "stamp" if _STAMP.fullmatch(cell) else "text"


def to_number(cell: str, decimal: str) -> float:
    """NaN for a mark of no value, and ValueError for anything else that is no number."""
    if decimal == "." and _PLAIN.fullmatch(cell):
        return float(cell)
    cell = tidy(cell)
    if cell.lower() in MISSING:
        return float("nan")
    if _GROUPS[decimal].fullmatch(cell):
        cell = re.sub(rf"[^-+\d{decimal}]", "", cell)
    if not _NUMBER.fullmatch(cell) or (decimal == "," and "." in cell and "e" not in cell):
        raise ValueError(cell)
    return float(cell.replace(decimal, ".").lower().replace("d", "e"))


def decimal_mark(cells: Iterable[str], delimiter: str, source: Source) -> str | None:
    """The mark that the numbers prove, or None if all are whole. A sheet has no delimiter."""
    if source.options.decimal:
        return source.options.decimal
    votes = {".": 0, ",": 0}
    unsure = ""
    # A sheet's own numbers come with an exponent, and say nothing of those that were typed as text.
    typed = (cell for cell in cells if not cell.isdigit() and (delimiter or "e" not in cell))
    for cell in map(tidy, typed):
        marks = [mark for mark in cell if mark in votes]
        if not marks or not _NUMBER.fullmatch(cell):
            continue
        if _EITHER.fullmatch(cell):
            unsure = cell
        elif marks.count(marks[-1]) > 1:
            votes["." if marks[-1] == "," else ","] += 1
        else:
            votes[marks[-1]] += 1
        if abs(votes["."] - votes[","]) > _DECISIVE_VOTES:
            break
    if any(votes.values()):
        return max(votes, key=lambda mark: votes[mark])
    if "," in unsure and delimiter != ";":
        raise source.error(
            f"the comma in {unsure!r} may mark decimals or thousands: "
            "give --decimal , or --decimal ."
        )
    return ("," if "," in unsure else ".") if unsure else None
