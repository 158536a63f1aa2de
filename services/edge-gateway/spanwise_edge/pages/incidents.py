"""The pages on which an incident is looked into, acknowledged and given its verdict."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from fastapi import Request, Response

from spanwise.errors import Conflict, NotFound
from spanwise.federation.orders.bodies import Remark, Verdict
from spanwise.node.pages.formatting import in_zone
from spanwise.node.pages.logins import Fields, Operator, Visitor
from spanwise.node.pages.page_set import PAGE_ROWS, Offset, PageSet, go_to
from spanwise.structure_pages import drawing
from spanwise_edge.pages.frames import labels_by_task
from spanwise_edge.pages.source import Gateway


def add_pages(site: PageSet, gateway: Gateway) -> None:
    routes, incidents = site.routes, gateway.monitor.incidents

    @contextmanager
    def keeping_note(request: Request, key: str, by: str, fields: Fields) -> Iterator[str]:
        """Yield a form's note. If someone else acted first, the note still joins the history."""
        note = Remark(note=fields.get("note", "")).note
        try:
            yield note
        except Conflict:
            if note:
                incidents.add_note(key, by, note)
                request.state.is_note_kept = True
            raise

    @routes.get("/incidents")
    def listed(
        request: Request,
        who: Visitor,
        show: Literal["current", "all"] = "current",
        offset: Offset = 0,
    ) -> Response:
        rows = incidents.listed(PAGE_ROWS + 1, offset, current=show == "current" or None)
        values = {"rows": rows, "show": show, "offset": offset, "place_of": gateway.place_of}
        return site.page(request, "incidents.html", **values)

    @routes.get("/incidents/{key}")
    def incident(request: Request, who: Visitor, key: str) -> Response:
        found, drawn = incidents.get(key), []
        place = gateway.place_of(found)
        with in_zone(place.time_zone):
            with suppress(NotFound):
                [source] = gateway.find(who, found.structure)
                drawn = list(drawing.around(source, found, time.time()))
            return site.page(
                request,
                "incident.html",
                incident=found,
                place=place,
                drawn=drawn,
                frames=found.worst_frames(),
                labels=labels_by_task(gateway.monitor.archive, frames=bool(found.frame)),
            )

    @routes.post("/incidents/{key}/acknowledge")
    def acknowledge(request: Request, who: Operator, fields: Fields, key: str) -> Response:
        with keeping_note(request, key, who.name, fields) as note:
            incidents.acknowledge(key, who.name, note)
        return go_to("/incidents/{}", key)

    @routes.post("/incidents/{key}/close")
    def close(request: Request, who: Operator, fields: Fields, key: str) -> Response:
        if "label" in fields:  # one list offers both; a task's name has no slash
            fields["task"], _, fields["label"] = fields["label"].partition("/")
        with keeping_note(request, key, who.name, fields):
            incidents.close(key, who.name, Verdict.model_validate(fields))
        return go_to("/incidents/{}", key)

    @routes.post("/incidents/{key}/withdraw")
    def withdraw(request: Request, who: Operator, fields: Fields, key: str) -> Response:
        with keeping_note(request, key, who.name, fields) as note:
            incidents.withdraw(key, who.name, note)
        return go_to("/incidents/{}", key)
