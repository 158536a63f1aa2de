"""One structure as its pages see it. A gateway reads its archive, and the cloud its copies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from spanwise.federation.orders.site import PlaceReport, SiteChange, SiteReport, SiteRollback
from spanwise.federation.report_types import Body
from spanwise.monitoring.settings import Limit
from spanwise.node.access.accounts import Account
from spanwise.structure_pages.channel_chart import Band, History

RETIRED = "it was retired, and is monitored again if one of its sensors is heard"


@dataclass(frozen=True)
class Channel:
    """A channel's latest value, in the unit that was sent, and whether it is judged or why not."""

    name: str
    role: str
    unit: str = ""
    value: float | None = None
    t: float | None = None
    judged: bool = False
    reason: str | None = None


class Firings(Body):
    """How often one rule of a limit would have fired on one channel."""

    channel: str
    rule: str
    episodes: int
    last: float | None = None


class Trial(Body):
    """What came of trying a limit on the stored history."""

    channels: list[Firings]


class Source(ABC):
    """A structure, as one person may see it. What is not shared raises Conflict with the remedy."""

    name: str
    gateway: str | None
    """The gateway that reports it, or None at that gateway itself."""
    place: PlaceReport
    status: Any
    """Its state, grade and reasons, with the fields of a StructureReport."""

    @abstractmethod
    def channels(self) -> list[Channel]: ...

    def modes(self) -> dict[str, float]:
        """Return each tracked frequency's latest value. At a gateway, each has a `history`."""
        return {}

    @abstractmethod
    def history(self, channel: str, start: float, end: float, most: int) -> History:
        """Return at most `most` steps, or raise NotFound if the channel has no history."""

    def outlook(self, channel: str, history: History) -> tuple[Band | None, list[str]]:
        """Return the band that was expected over a history, and notes on the gauge."""
        return None, []

    @abstractmethod
    def incidents(self, limit: int | None = None, offset: int = 0) -> Sequence[Any]:
        """Return its incidents, newest first, with the fields of an IncidentReport."""

    @abstractmethod
    def events(self, limit: int | None = 100) -> Sequence[Any]:
        """Return its latest events, newest first, with the fields of an EventReport."""

    @abstractmethod
    def site(self) -> SiteReport:
        """Return its gateway's site settings."""

    @abstractmethod
    def change_site(self, change: SiteChange | SiteRollback) -> None:
        """Change its gateway's site settings, or order that."""

    def ask_for_trial(self, limit: Limit) -> None:  # noqa: B027
        """Ask for a limit to be tried on the stored history, if `trial` cannot do that itself."""

    @abstractmethod
    def trial(self, limit: Limit) -> Trial | None:
        """Return how often a limit would have fired, or None if that is not known yet."""

    @abstractmethod
    def details(self, part: str, channel: str | None) -> dict[str, Any]:
        """Return what the service's own template adds to `now`, `page` or `settings`."""


Find = Callable[[Account, str, str | None], Sequence[Source]]
"""Return the structures of a name that a person may see, at one gateway or at any."""


@dataclass(frozen=True, eq=False)
class Values:
    """A history in which each step is a single value."""

    unit: str
    t: np.ndarray
    mean: np.ndarray

    @property
    def min(self) -> np.ndarray:
        return self.mean

    @property
    def max(self) -> np.ndarray:
        return self.mean
