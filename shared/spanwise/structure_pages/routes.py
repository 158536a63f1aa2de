"""A structure's page, the part of it that is redrawn, and a channel's history as CSV."""

import time
from collections.abc import Iterable, Sequence
from typing import Annotated, Any
from urllib.parse import quote

import numpy as np
from fastapi import Depends, Query, Request, Response

from spanwise.errors import BadInput, NotFound
from spanwise.monitoring.channels import JUDGED_ROLES
from spanwise.node.access.accounts import Account
from spanwise.node.pages.formatting import in_zone
from spanwise.node.pages.logins import Visitor
from spanwise.node.pages.page_set import Offset, PageSet
from spanwise.settings import Text
from spanwise.signals.csv_titles import column_title, csv_header
from spanwise.structure_pages import drawing, sketch
from spanwise.structure_pages.channel_chart import limit_text, limits_on
from spanwise.structure_pages.source import Channel, Find, Source

_INCIDENT_ROWS, _EVENT_ROWS = 10, 10
_CSV_ROWS = 100_000
_DRAWN_FIRST = ("gauge", "mode", "vibration", "member")


class Asked:
    """What the address of a structure's page chooses."""

    def __init__(
        self,
        gateway: Text | None = None,
        channel: str | None = None,
        last: drawing.Period = "month",
        start: Annotated[str | None, Query(alias="from")] = None,
        end: Annotated[str | None, Query(alias="to")] = None,
        offset: Offset = 0,
    ) -> None:
        self.gateway, self.channel, self.offset = gateway, channel, offset
        self.last, self.start, self.end = last, start or None, end or None

    @property
    def range(self) -> dict[str, str | None]:
        """The part of the query that a link to another channel keeps."""
        if self.start or self.end:
            return {"from": self.start, "to": self.end}
        return {"last": self.last}


Choice = Annotated[Asked, Depends()]


def only(find: Find, who: Account, name: str, gateway: str | None) -> Source:
    """Return the one structure of this name, or raise BadInput if several gateways report it."""
    first, *others = find(who, name, gateway)
    if others:
        raise BadInput(f"several gateways report {name}: choose one on its page")
    return first


def add_pages(site: PageSet, find: Find) -> None:
    routes = site.routes

    @routes.get("/structures/{name:path}")
    def structure(request: Request, who: Visitor, name: Text, asked: Choice) -> Response:
        source, *others = found = find(who, name, asked.gateway)
        if others:
            return site.page(request, "which.html", sources=found)
        with in_zone(source.place.time_zone):
            values = _present(source, asked)
            values |= _history(source, asked, values["chosen"], values["channels"])
            values |= source.details("page", values["chosen"] and values["chosen"].name)
            values |= {"sketch": sketch.sensors(source, values["channels"])}
            return site.page(request, "structure.html", **values)

    @routes.get("/now/{name:path}")
    def now(request: Request, who: Visitor, name: Text, asked: Choice) -> Response:
        source = only(find, who, name, asked.gateway)
        with in_zone(source.place.time_zone):
            return site.page(request, "now.html", **_present(source, asked))

    @routes.get("/csv/{name:path}")
    def csv(who: Visitor, name: Text, asked: Choice) -> Response:
        source = only(find, who, name, asked.gateway)
        if (channel := _chosen(source, source.channels(), asked.channel)) is None:
            raise NotFound(f"{name} has no channel yet")
        with in_zone(source.place.time_zone):
            start, end = drawing.span(channel, asked.last, asked.start, asked.end, time.time())
        history = source.history(channel.name, start, end, _CSV_ROWS)
        columns = {channel.name: history.mean}
        if np.any(history.min < history.max):
            steps = {"min": history.min, "mean": history.mean, "max": history.max}
            columns = {f"{channel.name} {which}": values for which, values in steps.items()}
        header = csv_header(["time", *(column_title(each, history.unit) for each in columns)])
        file = quote(f"{name} {channel.name}.csv".replace("/", " "))
        return Response(
            # Without the byte order mark, Excel misreads names that are not in ASCII.
            b"\xef\xbb\xbf" + header + _csv_rows(history.t, columns.values()),
            headers={"Content-Disposition": f"attachment; filename*=UTF-8''{file}"},
            media_type="text/csv",
        )


def _csv_rows(t: np.ndarray, columns: Iterable[np.ndarray]) -> bytes:
    """Return rows of a time in UTC and numbers, with no need of Arrow. NaN is an empty cell."""
    times = np.rint(t * 1e6).astype(np.int64).astype("datetime64[us]")
    cells = [np.where(np.isnan(values), "", values.astype(str)).tolist() for values in columns]
    rows = zip(np.datetime_as_string(times, timezone="UTC").tolist(), *cells, strict=True)
    return "".join(",".join(row) + "\n" for row in rows).encode()


def _present(source: Source, asked: Asked) -> dict[str, Any]:
    """Return what the redrawn parts show. Channels that should be judged and are not come first."""
    channels = sorted(source.channels(), key=lambda c: (c.role not in JUDGED_ROLES, c.judged))
    limits = drawing.limits(source)
    return source.details("now", None) | {
        "source": source,
        "asked": asked,
        "channels": channels,
        "chosen": _chosen(source, channels, asked.channel),
        "judged_roles": JUDGED_ROLES,
        "limits": {
            each.name: list(map(limit_text, limits_on(limits, source.name, each.name, each.unit)))
            for each in channels
        },
        "incidents": source.incidents(_INCIDENT_ROWS + 1, asked.offset),
        "incident_rows": _INCIDENT_ROWS,
        "place_of": lambda incident: source.place,
        "events": source.events()[:_EVENT_ROWS],
        "event_margin_s": drawing.event_margin_s(source.gateway),
    }


def _chosen(source: Source, channels: Sequence[Channel], name: str | None) -> Channel | None:
    """Return the channel that was asked for, or else one in a current incident, or a gauge."""
    if name:
        return next((each for each in channels if each.name == name), Channel(name, "other"))
    latest = source.incidents(_INCIDENT_ROWS)
    troubled = {n for i in latest if i.active and i.kind == "structure" for n in i.channels}

    def rank(channel: Channel) -> tuple[bool, int, str]:
        roles = (*_DRAWN_FIRST, channel.role)
        return channel.name not in troubled, roles.index(channel.role), channel.name

    return min((each for each in channels if each.role != "camera"), key=rank, default=None)


def _history(
    source: Source, asked: Asked, chosen: Channel | None, channels: Sequence[Channel]
) -> dict[str, drawing.Drawn | None]:
    if chosen is None:
        return {"drawn": None, "temperature": None}
    start, end = drawing.span(chosen, asked.last, asked.start, asked.end, time.time())
    drawn, temperature = drawing.draw(source, chosen.name, start, end, not asked.start), None
    thermometers = [each.name for each in channels if each.role == "temperature"]
    if drawn.chart and thermometers and chosen.role != "temperature":
        temperature = drawing.draw(source, thermometers[0], drawn.start, drawn.end)
    return {"drawn": drawn, "temperature": temperature}
