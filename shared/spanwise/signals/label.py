"""A label: what a person knows of a time range or a frame."""

from typing import Annotated, Self

from pydantic import BeforeValidator, ConfigDict, Field, StringConstraints, model_validator

from spanwise.settings import Name, Settings, Text
from spanwise.signals.values import as_validator, unix_seconds

Time = Annotated[float, BeforeValidator(as_validator(unix_seconds))]
"""Unix seconds or ISO 8601; UTC unless it names a zone."""

Sha256 = Annotated[str, StringConstraints(pattern="^[0-9a-fA-F]{64}$", to_lower=True)]


class Label(Settings):
    """Labels of one `group` (an event, a photo) are held out or trained on together."""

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
