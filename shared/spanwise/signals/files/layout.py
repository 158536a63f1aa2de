"""Finds the table in a file's first rows: what its cells hold, its header, units and values."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from spanwise.signals.files.block import distinct
from spanwise.signals.files.source import Source

Kind = Literal["number", "stamp", "text", "missing"]
Rows = list[list[str]]

MAX_COLUMNS = 10_000
UNNAMED = "its columns have no names, and may be one channel's values, several to a line"
_UNANIMOUS = 25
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
_CLOCK = (
    r"\d\d?:(?:\d\d?:\d\d?|\d\d)(?:[.,]\d+)?(?: ?[AaPp][Mm])? ?(?:[A-Z]{1,4})?(?:[-+]\d\d:?\d*)?"
)
_STAMP = re.compile(rf"(?:{_DATE})(?:[ T_,-]+{_CLOCK})?|{_CLOCK}")
_TITLE = re.compile(r"(.*?)\s*(?:[(（]((?:[^()]|\([^()]*\))*)[)）]|\[([^\[\]]*)\])")
_BASE_UNIT = (
    r"(?:[kMmcµμun]?(?:m|s|g|V|A|N|Pa|Hz|rad|ε|e|strain|l|L|W|bar)|sec|min|h|d|gal|in|ft|psi|kips?"
    r"|°\s?[CF]?|deg\s?[CF]?|[CFK%‰1-]|%?RH|counts?|microstrain|volts?|UTC|TS|RN)"
)
_UNIT = re.compile(rf"{_BASE_UNIT}(?:[/*·]{_BASE_UNIT}|\^?-?[23²³])*", re.IGNORECASE)
_ROW_LABEL = re.compile(r"(?i)^[;#%]+\s*(?:headers?$)?|(?<!\w)(?:headers?|columns?|fields?): *")
_HAS_AXES = re.compile(r"(?i)tilt|incl|acc|veloc|displ|ground")


@dataclass
class TableLayout:
    """Where a table's values start, and each column's name, unit and kind of cell."""

    first_row: int
    names: list[str]
    units: list[str]
    kinds: list[Kind]
    header: Rows = field(default_factory=list)
    """The rows above the values, which recur where files were joined."""
    sentinels: tuple[float, ...] = ()
    """Numbers that the logger writes for no value."""
    only: range = range(MAX_COLUMNS)
    """The columns to read, where a file holds several tables side by side."""
    doubt: str = ""
    """Why the titles may not belong to the columns, if they may not."""


def column_kinds(rows: Rows, width: int) -> list[Kind]:
    return [_kind_of_most(row[at] for row in rows if at < len(row)) for at in range(width)]


def _kind_of_most(cells: Iterable[str]) -> Kind:
    """Return the commonest kind, a value on a tie. A long run of one kind settles it early."""
    counts: dict[Kind, int] = {"stamp": 0, "number": 0, "text": 0}
    for kind in map(kind_of, cells):
        if kind != "missing":
            counts[kind] += 1
            if kind != "text" and counts[kind] == _UNANIMOUS == sum(counts.values()):
                return kind
    return max(counts, key=counts.__getitem__) if any(counts.values()) else "missing"


def find_layout(rows: Rows, source: Source) -> TableLayout:
    """Return the layout of a file's first rows. The later ones show what a row of values holds."""
    filled = [index for index, row in enumerate(rows) if any(map(str.strip, row))]
    if not filled:
        raise source.error("it is empty")
    lower = [rows[index] for index in filled[len(filled) // 2 :][-40:]]
    lower = [row for row in lower if _values(row)] or lower
    width = Counter(map(len, lower)).most_common(1)[0][0]
    if width > MAX_COLUMNS:
        raise source.error(f"it has over {MAX_COLUMNS} columns: each channel must be a column")
    kinds = column_kinds(lower, width)
    first = next((i for i in filled if _is_data(rows[i], kinds)), None)
    if first is None:
        raise source.error("it has no rows of numbers")
    first = _with_flawed_rows(rows, first, width)
    above = [rows[index] for index in filled if index < first]
    _refuse_another_table(above, first, source)
    names, units = _titles(above, kinds)
    doubt = _doubt(above, names, rows[first:], kinds)
    kinds = column_kinds(rows[first : first + max(20, 4000 // width)], len(names))
    return TableLayout(first, names, units, kinds, above, doubt=doubt)


def _refuse_another_table(above: Rows, first: int, source: Source) -> None:
    """Dated rows of numbers are no header: a logger wrote them before its columns changed."""
    dated = (row for row in above if kind_of(row[0]) == "stamp")
    if sum("number" in map(kind_of, row) for row in dated) > 1:
        raise source.error(
            f"its columns change at line {first + 1}: save each table as a file of its own"
        )


def _doubt(above: Rows, names: list[str], body: Rows, kinds: list[Kind]) -> str:
    """Return why the titles may not belong to the columns, or "" if they fit."""
    used = max(index + 1 for index, kind in enumerate(kinds) if kind in ("number", "stamp"))
    if not any(names):
        wraps = bool(above) and used > 1 and "stamp" not in kinds
        return UNNAMED if wraps else ""
    named = max(index + 1 for index, name in enumerate(names) if name)
    if named < used and len(above[-1]) < used:
        return f"its rows have {used} values under {named} names"
    widest = max(map(len, body))
    if kinds[0] != "stamp" and named > widest + (len(above) <= 2):
        return f"its rows have {widest} values under {named} names"
    return ""


def names_and_units(titles: list[str]) -> tuple[list[str], list[str]]:
    """Split each title. A capital in brackets may be an axis, as in `tilt (A)` and `tilt (B)`."""
    pairs = [split_title(title) for title in titles]
    letters: dict[str, set[str]] = {}
    for name, unit in pairs:
        if re.fullmatch("[A-Z]", unit):
            letters.setdefault(name, set()).add(unit)
    for index, (name, unit) in enumerate(pairs):
        if unit in (own := letters.get(name, set())):
            several = len(own) > 1 and not (own <= set("VAW") or own <= set("CFK"))
            if several or unit in "BDEOPQRU" or (unit in "ALNT" and _HAS_AXES.search(name)):
                pairs[index] = (" ".join(titles[index].split()), "")
    return [name for name, _ in pairs], [unit for _, unit in pairs]


def split_title(title: str) -> tuple[str, str]:
    """Return `deck (cm/s2)` or `deck [cm/s2]` as a name and a unit."""
    title = re.sub(r"^'(?=[-=+@])", "", " ".join(title.split()))
    match = _TITLE.fullmatch(title) if len(title) < 500 else None
    if not match or not match[1]:
        return title, ""
    unit = (match[2] or match[3] or "").strip()
    if ":" in unit and (remarked := re.fullmatch(r"(.+), (\S+)", match[1])):
        return remarked[1], remarked[2]  # the brackets hold a remark: Temp, °C (S/N: 12)
    is_part_of_name = re.fullmatch(r"(?!1$)\d+|[XYZxyz]", unit)  # temp(2), accel (X)
    return (title, "") if is_part_of_name else (match[1], unit)


def _values(row: list[str]) -> int:
    return sum(kind_of(cell) in ("number", "stamp") for cell in row)


def _is_data(row: list[str], kinds: list[Kind]) -> bool:
    wanted = [index for index, kind in enumerate(kinds) if kind in ("number", "stamp")]
    if not wanted or len(row) <= wanted[-1]:
        return False
    found = [kind_of(row[index]) for index in wanted]
    fits = all(kind in (kinds[i], "missing") for i, kind in zip(wanted, found, strict=True))
    return fits and any(kind != "missing" for kind in found)


def _with_flawed_rows(rows: Rows, first: int, width: int) -> int:
    """Step back to the header over rows that are short, hold no values, or hold a bad one."""
    for index in range(first - 1, -1, -1):
        row = rows[index]
        kinds = [kind_of(cell) for cell in row]
        above = rows[index - 1] if index else []
        under_names = not _values(above) and sum(map(bool, above)) >= width
        if "text" not in kinds:
            if any(cell.strip(" -") for cell in row):
                first = index
        elif kinds[0] in ("number", "stamp") or (under_names and _values(row)):
            first = index
        else:
            break
    return first


def _titles(above: Rows, kinds: list[Kind]) -> tuple[list[str], list[str]]:
    width = len(kinds)
    needed = max(1, sum(kind in ("number", "stamp") for kind in kinds) / 2 + 0.1 * (width > 1))
    rows = [[cell.strip() for cell in row] for row in above[-3:]]
    unit_row: list[str] = []
    if len(rows) == 3 and rows[1][0] and not rows[2][0] and _is_units(rows[1]):
        rows.pop()  # a row of details under the units, such as Campbell's `Avg` and `Smp`
    if len(rows) > 1 and _is_units(rows[-1]) and sum(map(bool, rows[-2])) >= needed:
        unit_row = rows.pop()
    while rows and sum(map(bool, rows[-1])) < needed:  # a remark, or a rule, under the names
        rows.pop()
    if not rows:
        return [""] * width, [""] * width
    first, *titles = rows[-1]
    # A comment mark, or a label such as `;Headers`, is not a column's name.
    if (name := _ROW_LABEL.sub("", first)) or len(titles) < width or not first:
        titles.insert(0, name or first)
    is_key = [bool(re.search(r":$" if titles[1:] else r":( |$)", title)) for title in titles]
    if is_key and is_key[0] and not (titles[1:] and is_key[-1]):
        return [""] * width, [""] * width  # a statement, such as `Rate: 10 Hz`
    titles += [""] * (width - len(titles))
    if len(rows) > 1 and len(rows[-2]) >= width:
        titles = _with_groups(rows[-2], titles)
    names, units = names_and_units(titles)
    for index, unit in enumerate(unit_row[: len(units)]):
        units[index] = units[index] or unit.strip("()[] ").removeprefix("-")
    return names, units


def _is_units(row: list[str]) -> bool:
    cells = [cell for cell in row if cell]
    if all(cell[0] in "([" and cell[-1] in ")]" for cell in cells):
        return True
    bare = [cell.strip("()[]") for cell in cells]
    known = [(bool(_UNIT.fullmatch(c)) and c not in "acefknvw") or ":mm" in c.lower() for c in bare]
    most = sum(known) + known[0] / 2 > len(cells) / 2  # on a tie, the clock's column decides
    return most and (len(set(cells)) < len(cells) or not _are_axes(cells))


def _are_axes(cells: list[str]) -> bool:
    """Whether the cells are names such as A, E and N, which are spelt like units."""
    return len(cells) > 1 and sum(len(c) == 1 and c.isupper() for c in cells) >= len(cells) - 1 > 1


def _with_groups(groups: list[str], titles: list[str]) -> list[str]:
    """Return the titles, with repeated ones prefixed by the merged cell above them."""
    counts = Counter(titles)
    group, joined = "", []
    for above, title in zip(groups + [""] * len(titles), titles, strict=False):
        group = above or group
        joined.append(f"{group} {title}".strip() if title and counts[title] > 1 else title)
    return joined


def channel_names(layout: TableLayout, columns: list[int]) -> tuple[str, ...]:
    return tuple(distinct([layout.names[i] or f"column {i + 1}" for i in columns]))


def tidy(cell: str) -> str:
    """Return a cell with plain digits and signs, for full-width, typeset or accountants' forms."""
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
    """Return a cell's number, NaN for a mark of no value, or else raise ValueError."""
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
    """Return the numbers' decimal mark, or None if all are whole. A sheet has no delimiter."""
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
    if not unsure:
        return None
    mark = "," if "," in unsure else "."
    if delimiter == ";":  # as spreadsheets save where a point marks thousands
        source.notice(f"the {mark!r} in {unsure!r} is read as decimal; --decimal says otherwise")
    elif mark == ",":
        raise source.error(
            f"the comma in {unsure!r} may mark decimals or thousands: "
            "give --decimal , or --decimal ."
        )
    return mark
