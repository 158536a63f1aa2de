"""Parses numbers, times and labels as devices and people write them."""

import math
import re
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from typing import Annotated, Any, Self, TypeVar

from pydantic import BeforeValidator, ConfigDict, Field, StringConstraints, model_validator

from spanwise.errors import BadInput
from spanwise.settings import Name, Settings, Text

T = TypeVar("T")

_YEAR_5000 = 95_617_584_000
_SECONDS = re.compile(r"(?!\d{8}$)\d+\.?\d*")
"""Eight digits are a date, such as 20270115."""


def number(value: Any, what: str) -> float:
    try:
        if not isinstance(value, bool) and math.isfinite(result := float(value)):
            return result
    except (ValueError, TypeError, OverflowError):
        pass
    raise BadInput(f"`{what}` must be a finite number, not {value!r:.40}")


def unix_seconds(value: Any, zone: tzinfo = UTC, fold: int = 0) -> float:
    """Return Unix seconds from a number, or from ISO 8601 in `zone` unless it names its own.

    A `fold` of 1 takes the later of a local time that comes twice.
    """
    if isinstance(value, str) and not _SECONDS.fullmatch(value):
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            raise BadInput(f"the time {value!r:.40} is neither Unix seconds nor ISO 8601") from None
        value = moment.replace(tzinfo=moment.tzinfo or zone, fold=fold).timestamp()
    seconds = number(value, "t")
    if abs(seconds) > _YEAR_5000:
        raise BadInput(f"the time {seconds:.0f} is not in Unix seconds: is it in milliseconds?")
    return seconds


def time_span(start: str | None, end: str | None) -> tuple[float, float]:
    """Return the range between two times as a user writes them; either may be left open."""
    low = -math.inf if start is None else unix_seconds(start)
    high = math.inf if end is None else unix_seconds(end)
    if low >= high:
        raise BadInput("`from` must come before `to`")
    return low, high


def as_validator(check: Callable[[Any], T]) -> Callable[[Any], T]:
    """Return `check` as a Pydantic validator, which raises ValueError to get the field named."""

    def validate(value: Any) -> T:
        try:
            return check(value)
        except BadInput as error:
            raise ValueError(str(error)) from None

    return validate


Time = Annotated[float, BeforeValidator(as_validator(unix_seconds))]
"""Unix seconds or ISO 8601; UTC unless it names a zone."""

Sha256 = Annotated[str, StringConstraints(pattern="^[0-9a-fA-F]{64}$", to_lower=True)]


class Label(Settings):
    """A task's label on a range of time or on a frame.

    Labels of one `group` (an event, a photo) are held out or trained on together.
    """

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    task: Name
    label: Text
    start: Time | None = Field(None, alias="from")
    end: Time | None = Field(None, alias="to")
    frame: Sha256 | None = None
    group: Text | None = None

    @model_validator(mode="after")
    def _has_one_subject(self) -> Self:
        if self.frame is not None:
            if self.start is not None or self.end is not None:
                raise ValueError("give `from` and `to`, or `frame`, but not both")
        elif self.start is None or self.end is None:
            raise ValueError("a label needs `from` and `to` times, or a `frame`")
        elif self.start >= self.end:
            raise ValueError("`from` must come before `to`")
        return self
