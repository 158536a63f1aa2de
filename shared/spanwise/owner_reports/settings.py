"""The `[[reports]]` tables of a gateway's or the cloud's config: the reports of each month."""

from typing import Annotated

from pydantic import AfterValidator, Field

from spanwise.node.pages.language import Language
from spanwise.notifications.settings import AppriseUrl
from spanwise.owner_reports.request import Zone
from spanwise.settings import Name, Settings, Text


class MonthlyReport(Settings):
    """One report that is made each month. With no `structure`, it is on a fleet."""

    name: str = Field(pattern=r"^\w[\w-]*$", max_length=64)  # {0,63} would compile to 6 MB
    """The start of its files' names."""
    owner: Name | None = None
    structure: Name | None = None
    gateway: Text | None = None
    language: Language = "en"
    time_zone: Zone | None = None
    send_to: AppriseUrl | None = None


def _names_differ(reports: tuple[MonthlyReport, ...]) -> tuple[MonthlyReport, ...]:
    if len({each.name.lower() for each in reports}) < len(reports):
        raise ValueError("give each report a `name` of its own")
    return reports


MonthlyReports = Annotated[tuple[MonthlyReport, ...], AfterValidator(_names_differ)]
