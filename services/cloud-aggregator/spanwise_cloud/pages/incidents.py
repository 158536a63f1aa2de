"""The cloud's pages of incidents. Each act on one is an order to its gateway."""

from contextlib import suppress
from typing import Literal

from fastapi import Request, Response

from spanwise.errors import NotFound
from spanwise.federation import office
from spanwise.federation.orders import bodies
from spanwise.node.access import accounts
from spanwise.node.access.accounts import Account
from spanwise.node.pages.formatting import in_zone
from spanwise.node.pages.logins import Fields, Orderer, Visitor
from spanwise.node.pages.page_set import PAGE_ROWS, Offset, PageSet, go_to
from spanwise.settings import Name, Settings, Text
from spanwise.structure_pages import drawing
from spanwise_cloud import orders, reported
from spanwise_cloud.pages.source import Fleet, places

_WAVEFORM_S = 60


def add_pages(site: PageSet, fleet: Fleet) -> None:
    routes, queue = site.routes, fleet.queue
    database = queue.database

    def one(who: Account, key: str) -> reported.ReportedIncident:
        with database.read() as db:
            found = reported.incidents(db, accounts.visible_to(db, who), key)
        if not found:
            raise NotFound(f"no gateway has reported an incident {key!r}")
        return found[0]

    @routes.get("/incidents")
    def incidents(
        request: Request,
        who: Visitor,
        show: Literal["current", "all"] = "current",
        offset: Offset = 0,
    ) -> Response:
        with database.read() as db:
            sees, place_of = accounts.visible_to(db, who), places(db)
            found = reported.incidents(db, sees, current=show == "current" or None)
        rows = found[offset : offset + PAGE_ROWS + 1]
        values = {"rows": rows, "show": show, "offset": offset, "place_of": place_of}
        return site.page(request, "incidents.html", **values)

    @routes.get("/incidents/{key:path}")
    def incident(request: Request, who: Visitor, key: Text) -> Response:
        found, drawn = one(who, key), []
        with database.read() as db:
            place = places(db)(found)
            off = {name: office.why_off(db, found.gateway, name) for name in office.SWITCHES}
            given = orders.listed(db, who, gateway=found.gateway, subject=key)
            records = orders.listed(db, who, gateway=found.gateway, subject=found.structure)
        own = [each for each in records if each["body"] == _record_request(found)[2]]
        with in_zone(place.time_zone):
            with suppress(NotFound):
                [source] = fleet.find(who, found.structure, found.gateway)
                drawn = list(drawing.around(source, found, queue.clock()))
            values = {"place": place, "drawn": drawn, "off": off, "orders": given + own}
            return site.page(request, "incident.html", incident=found, **values)

    @routes.post("/incidents/{key}/record")
    def ask_for_record(who: Orderer, fields: Fields, key: Text) -> Response:
        found = one(who, key)
        action, kind, body = _record_request(found)
        queue.place(who, found.gateway, action, found.structure, kind.model_validate(body))
        return go_to("/incidents/{}", key)

    @routes.post("/incidents/{key}/{act}")
    def order(
        who: Orderer, fields: Fields, key: Text, act: Literal["acknowledge", "close", "withdraw"]
    ) -> Response:
        remark = bodies.Remark(note=fields.get("note", ""))
        body = bodies.Verdict.model_validate(fields) if act == "close" else remark
        queue.place(who, one(who, key).gateway, act, key, body)
        return go_to("/incidents/{}", key)

    @routes.post("/latest-frame")
    def ask_for_frame(who: Orderer, fields: Fields, structure: Name, gateway: Text) -> Response:
        queue.place(who, gateway, "frame", structure, bodies.FrameRequest.model_validate(fields))
        return go_to("/structures/{}", structure, gateway=gateway)

    @routes.get("/records/{order_id}")
    def record(who: Visitor, order_id: Text) -> Response:
        with database.read() as db:
            data, media_type = orders.record(db, who, order_id)
        return Response(data, media_type=media_type)


def _record_request(found: reported.ReportedIncident) -> tuple[str, type[Settings], orders.Json]:
    """Return the order for an incident's worst frame, or for the samples around its opening."""
    if found.source == "camera":
        return "frame", bodies.FrameRequest, {"incident": found.id}
    around = {"from": found.opened // 1 - _WAVEFORM_S, "to": found.opened // 1 + _WAVEFORM_S}
    return "waveform", bodies.WaveformRequest, around
