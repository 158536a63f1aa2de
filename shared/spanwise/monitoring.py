"""The words that a gateway's monitoring and the cloud share."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field

Kind = Literal["structure", "sensor", "system"]
Status = Literal["open", "acknowledged", "closed"]

CLIMATE = "climate"
"""The kind of the reports that go up, and the key of the bulletin that comes down."""


@dataclass(frozen=True)
class Evidence:
    """Expected against observed, in `unit`. These are summaries, and they leave the gateway."""

    channel: str
    expected: float | None = None
    observed: float | None = None
    unit: str = ""
    temperature_c: float | None = None
    model: str | None = None


class IncidentQuery(BaseModel):
    """A page of incidents, at a gateway or at the cloud."""

    structure: str | None = None
    kind: Kind | None = None
    status: Status | None = None
    current: bool | None = None
    limit: int = Field(100, ge=1, le=1000)
    offset: int = Field(0, ge=0, lt=2**31)

    @property
    def where(self) -> dict[str, Any]:
        return self.model_dump(exclude={"limit", "offset"})
