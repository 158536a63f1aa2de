"""The `[incidents]` table of a gateway's or the cloud's config: who is told of what, and when."""

from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    Field,
    HttpUrl,
    SecretStr,
    field_validator,
    model_validator,
)

from spanwise.monitoring.findings import IncidentKind
from spanwise.node.pages.language import Language
from spanwise.notifications.events import Event
from spanwise.settings import Name, Secret, Settings, Text

EventName = Literal[
    "opened", "worsened", "recurred", "cleared", "acknowledged", "closed", "withdrawn"
]
Names = Annotated[tuple[Text, ...], Field(min_length=1)]


def _names_a_service(url: SecretStr) -> SecretStr:
    import apprise  # slow to load, and most commands never need it

    if not apprise.Apprise().add(url.get_secret_value()):
        raise ValueError(
            "Apprise cannot use this `url`: write one such as mailtos://USER:PASSWORD@HOST?"
            "to=ADDRESS, and put a plain https:// receiver under `webhooks`"
        )
    return url


AppriseUrl = Annotated[Secret, AfterValidator(_names_a_service)]


class Selection(Settings):
    """A choice of incidents. An incident must fit every list that is given."""

    owners: Names | None = None
    structures: Names | None = None
    """Patterns, with * and ?."""
    kinds: tuple[IncidentKind, ...] = Field(("structure", "sensor", "system"), min_length=1)
    levels: Names | None = None

    def takes(self, event: Event) -> bool:
        return (
            event.incident["kind"] in self.kinds
            and (self.owners is None or event.owner in self.owners)
            and (self.levels is None or event.incident["level"] in self.levels)
            and self._takes_structures(event.structures)
        )

    def _takes_structures(self, names: list[str]) -> bool:
        return any(map(self._matches, names))

    def _matches(self, name: str) -> bool:
        patterns = self.structures or ("*",)
        return any(fnmatchcase(name, pattern.replace("[", "[[]")) for pattern in patterns)


class Webhook(Selection):
    """A program that receives every event of its incidents, signed."""

    name: Name = "default"
    url: HttpUrl
    secret: Secret

    @model_validator(mode="after")
    def _secret_is_long(self) -> Self:
        if len(self.secret.get_secret_value()) < 16:
            raise ValueError("a webhook's `secret` needs 16 characters or more")
        return self


class Route(Selection):
    """People who receive messages, through the service that an Apprise URL names."""

    name: Name = "default"
    url: AppriseUrl
    events: tuple[EventName, ...] = Field(("opened", "worsened", "recurred"), min_length=1)
    after_s: float = Field(0, ge=0)
    """Tell them only of an incident that has been unacknowledged for this long."""
    repeat_s: float | None = Field(None, ge=1)
    """Tell them again this often, until someone acknowledges."""
    language: Language = "en"


class Maintenance(Selection):
    """A time in which messages about these incidents are held back."""

    start: AwareDatetime = Field(alias="from")
    end: AwareDatetime = Field(alias="to")

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.start >= self.end:
            raise ValueError("a maintenance window's `from` must come before its `to`")
        return self

    def lasts(self, now: float) -> bool:
        return self.start.timestamp() <= now < self.end.timestamp()

    def _takes_structures(self, names: list[str]) -> bool:
        """Work on one structure does not excuse the silence of a gateway that watches others."""
        own, *watched = names
        return self._matches(own) or (bool(watched) and all(map(self._matches, watched)))


class NotificationSettings(Settings):
    webhooks: tuple[Webhook, ...] = ()
    notify: tuple[Route, ...] = ()
    maintenance: tuple[Maintenance, ...] = ()
    public_url: HttpUrl | None = None
    """Where people open this service's pages. By default, where it listens."""

    @field_validator("notify", mode="before")
    @classmethod
    def _number_the_unnamed(cls, routes: Any) -> Any:
        """A route may be only its URL."""
        if not isinstance(routes, list | tuple):
            return routes
        tables = ({"url": each} if isinstance(each, str) else each for each in routes)
        return [
            {"name": str(number)} | each if isinstance(each, dict) else each
            for number, each in enumerate(tables, 1)
        ]

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        for what, targets in (("webhook", self.webhooks), ("notify route", self.notify)):
            if len({each.name for each in targets}) < len(targets):
                raise ValueError(f"give each {what} a `name` of its own")
        return self
