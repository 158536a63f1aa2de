"""The settings of monitoring. The defaults need nothing said about any structure."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from spanwise.durations import DAY_S, HOUR_S
from spanwise.monitoring.findings import SOURCES
from spanwise.settings import Settings, Text, parse
from spanwise.signals.units import KnownUnit

Role = Literal["vibration", "member", "mode", "gauge", "temperature", "load", "other"]


class RoleRule(Settings):
    """The role of the channels that match, in place of the one that their unit gives them."""

    structure: Text = "*"
    channel: Text
    role: Role


class Limit(Settings):
    """An engineer's bound on the channels that match, and measure what `unit` measures."""

    structure: Text = "*"
    channel: Text = "*"
    unit: KnownUnit
    above: float | None = None
    below: float | None = None
    peak: float | None = Field(None, gt=0)
    change: float | None = Field(None, gt=0)
    within_s: float = Field(HOUR_S, gt=0, le=366 * DAY_S)
    level: Text | None = None

    @model_validator(mode="after")
    def _bounds_something(self) -> Self:
        if (self.above, self.below, self.peak, self.change) == (None,) * 4:
            raise ValueError("a limit needs `above`, `below`, `peak` or `change`")
        if self.above is not None and self.below is not None and self.above <= self.below:
            raise ValueError("every value would break this limit: `above` must exceed `below`")
        return self


class Grades(Settings):
    """The grade `levels` from best to worst, and the level that each of `sources` gives."""

    levels: Annotated[tuple[Text, ...], Field(min_length=2)] = ("good", "watch", "warning", "alarm")
    sources: dict[str, Text] = {}

    def level(self, source: str) -> str:
        """Return a source's level.

        By default a limit gives the worst level, and other structural findings the one before it.
        Faults of sensors and of the system give the one after the best.
        """
        rank = {"limit": -1, "sensor": 1, "system": 1}.get(source, max(len(self.levels) - 2, 1))
        return self.sources.get(source, self.levels[rank])


class MonitorSettings(Settings):
    record_s: float = Field(60, ge=0.1, le=DAY_S)
    survey_s: float = Field(1200, gt=0, le=2 * HOUR_S)
    learn_s: float = Field(14 * DAY_S, gt=0)
    least_change: float = Field(0.01, gt=0, lt=0.5)
    sigmas: float = Field(4.0, gt=0)
    stale_s: float = Field(600, gt=0)
    clear_s: float = Field(600, ge=0)
    use_fleet: bool = True
    roles: tuple[RoleRule, ...] = ()
    limits: tuple[Limit, ...] = ()
    grades: Grades = Grades()

    @model_validator(mode="after")
    def _levels_exist(self) -> Self:
        levels = self.grades.levels
        for level in (*self.grades.sources.values(), *(limit.level for limit in self.limits)):
            if level is not None and level not in levels[1:]:
                raise ValueError(f"the level {level!r} is not one of {', '.join(levels[1:])}")
        if unknown := set(self.grades.sources) - set(SOURCES):
            raise ValueError(f"no source {min(unknown)!r}: they are {', '.join(SOURCES)}")
        return self


def with_roles(settings: MonitorSettings, roles: Mapping[str, str]) -> MonitorSettings:
    """Return the settings with more roles, by channel or pattern, which override their own."""
    rules = (parse(RoleRule, {"channel": c, "role": r}, f"{c}={r}") for c, r in roles.items())
    return settings.model_copy(update={"roles": (*settings.roles, *rules)})
