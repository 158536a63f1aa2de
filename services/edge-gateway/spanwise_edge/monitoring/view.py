"""What the routes show of a structure, kept so that they never wait for a turn to end."""

from typing import Any, NamedTuple, Self

from spanwise_edge.monitoring.memory import Memory
from spanwise_edge.monitoring.recent import State
from spanwise_edge.monitoring.reporting import summary
from spanwise_edge.monitoring.sentry import Vigil
from spanwise_edge.monitoring.silence import Silence
from spanwise_edge.monitoring.site import Site


class View(NamedTuple):
    parts: dict[str, State]
    baseline: dict[str, Any]
    summary: dict[str, Any]

    @classmethod
    def of(cls, site: Site, vigil: Vigil) -> Self:
        figures = summary(site.watch.memory, vigil.silence)
        return cls(site.states(vigil.reached), site.baseline(), figures)


UNSEEN = View({}, {}, summary(Memory(), Silence()))
