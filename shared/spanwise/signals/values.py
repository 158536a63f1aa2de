"""Numbers and times, as devices and people write them."""

import math
import re
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from typing import Any, TypeVar

from spanwise.errors import BadInput

T = TypeVar("T")

_YEAR_5000 = 95_617_584_000
_SECONDS = re.compile(r"(?!\d{8}$)\d+\.?\d*")
"""Eight digits are a date, such as 20270115."""


def number(value: Any, what: str) -> float:
    try:
        if math.isfinite(result := float(value)):
            return result
    except (ValueError, TypeError, OverflowError):
        pass
    raise BadInput(f"`{what}` must be a finite number, not {value!r:.40}")


def unix_seconds(value: Any, zone: tzinfo = UTC) -> float:
    """From Unix seconds, or ISO 8601 that is in `zone` unless it names its own."""
    if isinstance(value, str) and not _SECONDS.fullmatch(value):
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            raise BadInput(f"the time {value!r:.40} is neither Unix seconds nor ISO 8601") from None
        value = moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
    seconds = number(value, "t")
    if abs(seconds) > _YEAR_5000:
        raise BadInput(f"the time {seconds:.0f} is not in Unix seconds: is it in milliseconds?")
    return seconds


def as_validator(check: Callable[[Any], T]) -> Callable[[Any], T]:
    """Pydantic adds the field's name to a ValueError, and lets any other error pass."""

    def validate(value: Any) -> T:
        try:
            return check(value)
        except BadInput as error:
            raise ValueError(str(error)) from None

    return validate
