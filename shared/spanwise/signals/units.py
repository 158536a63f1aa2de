"""Units as devices and loggers spell them, and their conversion to SI.

Temperatures stay in degC. A unit that needs a calibration to mean more, such as V, stays as it is.
"""

import math
import re
import unicodedata
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, TypeVar, overload

import numpy as np
from pydantic import AfterValidator

from spanwise.errors import BadInput
from spanwise.signals.types import Reading, Record
from spanwise.signals.values import as_validator

Values = TypeVar("Values", float, np.ndarray)

GRAVITY = 9.80665
_DEGREE = math.pi / 180


@dataclass(frozen=True)
class Unit:
    """A unit's quantity and conversion: a value, times `scale`, plus `offset`, is in `si`."""

    quantity: str | None
    si: str
    scale: float = 1.0
    offset: float = 0.0


# The first spelling of each row is the unit that is stored.
_SCALES: list[tuple[str | None, dict[str, float]]] = [
    ("acceleration", {"m/s2": 1, "cm/s2 gal": 1e-2, "mm/s2": 1e-3, "um/s2": 1e-6, "nm/s2": 1e-9}),
    ("acceleration", {"m/s2": 1, "g gn g's": GRAVITY, "mg": GRAVITY / 1e3, "ug": GRAVITY / 1e6}),
    ("acceleration", {"m/s2": 1, "in/s2": 0.0254, "ft/s2": 0.3048, "mgal": 1e-5}),
    ("velocity", {"m/s": 1, "cm/s": 1e-2, "mm/s": 1e-3, "um/s": 1e-6, "nm/s": 1e-9}),
    ("velocity", {"m/s": 1, "in/s ips": 0.0254, "ft/s": 0.3048, "km/h": 1 / 3.6, "mph": 0.44704}),
    ("displacement", {"m": 1, "cm": 1e-2, "mm": 1e-3, "um micron": 1e-6, "nm": 1e-9}),
    ("displacement", {"m": 1, "in inch": 0.0254, "ft": 0.3048}),
    ("strain", {"m/m strain ε": 1, "mm/m": 1e-3, "um/m ue uε ustrain microstrain": 1e-6}),
    ("angle", {"rad": 1, "mrad": 1e-3, "urad": 1e-6, "deg ° degree degrees": _DEGREE}),
    ("angle", {"rad": 1, "mdeg": _DEGREE / 1e3, "arcmin": _DEGREE / 60, "arcsec": _DEGREE / 3600}),
    ("angular rate", {"rad/s": 1, "deg/s °/s dps": _DEGREE}),
    ("temperature", {"degC °C C Cel celsius": 1}),
    ("frequency", {"Hz": 1, "kHz": 1e3, "rpm": 1 / 60}),
    ("force", {"N": 1, "kN": 1e3, "MN": 1e6, "lbf": 4.4482216152605, "kip": 4448.2216152605}),
    ("moment", {"N.m Nm": 1, "kN.m kNm": 1e3}),
    ("pressure", {"Pa": 1, "hPa mbar": 1e2, "kPa": 1e3, "MPa N/mm2": 1e6, "GPa": 1e9}),
    ("pressure", {"Pa": 1, "bar": 1e5, "psi": 6894.757293168, "mH2O": 9806.65}),
    ("flow", {"m3/s": 1, "m3/h": 1 / 3600, "l/s": 1e-3, "l/min": 1e-3 / 60, "l/h": 1e-3 / 3600}),
    ("flow", {"m3/s": 1, "ml/min": 1e-6 / 60, "l/d": 1e-3 / 86400, "m3/d": 1 / 86400}),
    ("volume", {"m3": 1, "l": 1e-3, "ml": 1e-6}),
    ("mass", {"kg": 1, "t": 1e3}),
    ("time", {"s": 1, "ms": 1e-3, "min": 60, "h": 3600}),
    ("humidity", {"%RH": 1}),
    ("irradiance", {"W/m2": 1}),
    (None, {"V volt volts": 1, "mV": 1e-3, "uV": 1e-6}),
    (None, {"V/V": 1, "mV/V": 1e-3}),
    (None, {"A": 1, "mA": 1e-3}),
    (None, {"Ohm ohms Ω": 1, "kOhm kΩ": 1e3}),
    (None, {"counts count": 1}),
    (None, {"% percent": 1}),
    (None, {"dB": 1}),
    (None, {"raw 1 - / unitless": 1}),
]
_UNITS = {
    spelling: Unit(quantity, next(iter(scales)).split()[0], scale)
    for quantity, scales in _SCALES
    for spellings, scale in scales.items()
    for spelling in spellings.split()
}
_UNITS |= dict.fromkeys(["K", "kelvin"], Unit("temperature", "degC", 1, -273.15))
_UNITS |= dict.fromkeys(["degF", "°F", "fahrenheit"], Unit("temperature", "degC", 5 / 9, -160 / 9))

# Case is forgiven, except where it could turn milli into mega, or nanometres into a moment.
_CASE_MATTERS = {"mn", "mpa", "mv", "ma", "ms", "nm", "s", "t", "h"}
_ANY_CASE = {name.lower(): u for name, u in _UNITS.items() if name.lower() not in _CASE_MATTERS}


@lru_cache(maxsize=1024)
def find(unit: str) -> Unit | None:
    """Return the unit with this spelling, or None if it is not known.

    >>> find("cm/s²")
    Unit(quantity='acceleration', si='m/s2', scale=0.01, offset=0.0)
    """
    text = unicodedata.normalize("NFKC", unit.replace("º", "°")).replace("μ", "u")
    text = re.sub(r"[\s^*·]", "", text)
    text = re.sub(r"(?i)/sec(ond)?", "/s", text)
    text = re.sub(r"(?i)/s/s$|s[-−]2$", "/s2", text)
    return _UNITS.get(text) or _ANY_CASE.get(text.lower())


def require(unit: object) -> str:
    """Return `unit` if Spanwise knows it, or else raise BadInput."""
    if not isinstance(unit, str) or not unit:
        raise BadInput("a unit is required, such as m/s2, g, um/m, mm or degC")
    if len(unit) > 40 or find(unit) is None:
        raise BadInput(
            f"unknown unit {unit[:40]!r}: use one such as m/s2, g, um/m, mm or degC, "
            "or `raw` to store the values unconverted"
        )
    return unit


KnownUnit = Annotated[str, AfterValidator(as_validator(require))]


def quantity(unit: str) -> str | None:
    """Return what a unit measures, such as "acceleration"; None for a raw or unknown unit."""
    known = find(unit)
    return known.quantity if known else None


def si_unit(unit: str) -> str:
    known = find(unit)
    return known.si if known else unit


def to_si(values: Values, unit: str) -> tuple[Values, str]:
    """Return the values in SI, and their SI unit. An unknown unit passes through."""
    known = find(unit)
    if known is None:
        return values, unit
    if (known.scale, known.offset) == (1, 0):
        return values, known.si
    return values * known.scale + known.offset, known.si


def from_si(values: Values, unit: str) -> Values:
    """Return SI values in `unit`. An unknown unit passes through.

    >>> from_si(0.002, "mm")
    2.0
    """
    known = find(unit)
    return values if known is None else (values - known.offset) / known.scale


@overload
def in_si(value: Record) -> Record: ...
@overload
def in_si(value: Reading) -> Reading: ...
def in_si(value: Record | Reading) -> Record | Reading:
    if isinstance(value, Reading):
        return Reading(value.t, *to_si(value.value, value.unit))
    if all(unit == si_unit(unit) for unit in value.units):
        return value
    rows, names = zip(*map(to_si, value.samples, value.units), strict=True)
    return replace(value, units=names, samples=np.array(rows))
