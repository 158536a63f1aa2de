"""What a report is to be about: its structures, its period or event, and its language."""

from datetime import datetime, timedelta, tzinfo
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from spanwise.durations import DAY_S
from spanwise.errors import BadInput
from spanwise.federation.orders.site import known_zone
from spanwise.node.pages.language import Language
from spanwise.settings import Settings, Text
from spanwise.signals.values import unix_seconds

Zone = Annotated[Text, AfterValidator(known_zone)]
Month = Annotated[str, Field(pattern=r"^(19[7-9]\d|2\d{3})-(0[1-9]|1[0-2])$")]
_USUAL_PERIOD_S = 30 * DAY_S


class ReportRequest(Settings):
    """A request for a report. With no `structure`, it is on all that the asker may see."""

    structure: Text | None = None
    gateway: Text | None = None
    """Needed only where several gateways report a structure of that name."""
    event: Text | None = None
    month: Month | None = None
    start: Text | None = Field(None, alias="from")
    end: Text | None = Field(None, alias="to")
    language: Language | None = None
    time_zone: Zone | None = None
    """In place of each structure's own."""

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, values: Any) -> Any:
        """A form sends its empty fields too."""
        return {key: value for key, value in values.items() if value != ""}

    @model_validator(mode="after")
    def _has_one_period(self) -> Self:
        if sum(map(bool, (self.event, self.month, self.start or self.end))) > 1:
            raise ValueError("give only one of `event`, `month`, and `from` with `to`")
        return self

    def period(self, zone: tzinfo, now: float) -> tuple[float, float]:
        """Return the start and end, by default of the last 30 days. It ends no later than now."""
        if self.month:
            first = datetime.strptime(self.month, "%Y-%m").replace(tzinfo=zone)
            start, end = first.timestamp(), (first + timedelta(31)).replace(day=1).timestamp()
        else:
            end = min(unix_seconds(self.end, zone), now) if self.end else now
            start = unix_seconds(self.start, zone) if self.start else end - _USUAL_PERIOD_S
        if start >= min(end, now):
            raise BadInput("the period must begin in the past, and before it ends")
        return start, min(end, now)


def month_before(t: float, zone: tzinfo) -> str:
    """Return the last month that had ended at a time.

    >>> from datetime import UTC
    >>> month_before(0, UTC)
    '1969-12'
    """
    return f"{datetime.fromtimestamp(t, zone).replace(day=1) - timedelta(1):%Y-%m}"
