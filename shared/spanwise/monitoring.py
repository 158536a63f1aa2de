"""The words that a gateway's monitoring and the cloud share."""

from dataclasses import dataclass
from typing import Literal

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
