"""Values and durations as people read them: in the unit that the sensor sent, with few digits."""

import math

from spanwise.signals import units

_SYMBOLS = {"degC": "°C", "m/s2": "m/s²", "um/m": "µm/m", "ue": "µε", "um": "µm", "raw": ""}
_SPANS = ((2 * 86_400, 86_400, "days"), (7200, 3600, "h"), (120, 60, "min"))
_DIGITS = 4


def convert(value: float, unit: str, sent: str | None) -> tuple[float, str]:
    """Return a value in the unit `sent`, or as it is if that is no unit of the same quantity.

    >>> convert(0.002, "m", "mm")
    (2.0, 'mm')
    """
    wanted = units.find(sent) if sent else None
    if not sent or wanted is None or wanted.si != units.si_unit(unit):
        return value, unit
    return units.from_si(units.to_si(value, unit)[0], sent), sent


def number(value: float) -> str:
    """Return a number to four digits, with an exponent only if it is tiny or huge."""
    if 10**_DIGITS - 1 <= abs(value) < 1e9:
        return f"{value:.0f}"
    return f"{value + 0.0:.{_DIGITS}g}"  # adding zero turns -0 into 0


def amount(value: float, unit: str, sent: str | None = None) -> str:
    """Return a value with its unit, converted to `sent` if that is given.

    >>> amount(0.000552, "m", "mm")
    '0.552 mm'
    """
    value, unit = convert(value, unit, sent)
    return f"{number(value)} {symbol(unit)}".rstrip()


def symbol(unit: str) -> str:
    return _SYMBOLS.get(unit, unit)


def difference(change: float, unit: str, sent: str | None = None) -> str:
    """Return a change of value as `amount` does, but with no offset: 1 degC more is 1 K more."""
    (end, shown), (start, _) = convert(change, unit, sent), convert(0.0, unit, sent)
    return amount(end - start, shown)


def duration(seconds: float) -> str:
    """Return a length of time in the largest unit of which it holds at least two.

    >>> duration(77760 * 60)
    '54 days'
    """
    for least_s, unit_s, unit in _SPANS:
        if least_s <= seconds < math.inf:
            return f"{seconds // unit_s:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
