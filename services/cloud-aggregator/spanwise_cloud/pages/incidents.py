"""The cloud's pages of incidents. Each act on one is an order to its gateway."""

import time
from contextlib import suppress
from typing import Literal

from fastapi import Request, Response

from spanwise.errors import NotFound
from spanwise.federation import office
from spanwise.federation.orders import bodies
from spanwise.federation.orders.messages import REJECTIONS, FrameResult
from spanwise.monitoring.findings import SET_ASIDE, Cause
from spanwise.node.access import accounts
from spanwise.node.access.accounts import Account
from spanwise.node.pages.formatting import in_zone
from spanwise.node.pages.logins import Fields, Orderer, Visitor
from spanwise.node.pages.page_set import PAGE_ROWS, Offset, PageSet, go_to
from spanwise.node.store.database import Connection
from spanwise.settings import Name, Settings, Text
from spanwise.structure_pages import drawing
from spanwise_cloud import orders, reported
from spanwise_cloud.pages.source import Fleet, places, rejected
from spanwise_cloud.reported import ReportedIncident

_WAVEFORM_S = 60
_FRAMES_AT_ONCE, _ORDERS = 4, 10


def add_pages(site: PageSet, fleet: Fleet) -> None:
    routes, queue = site.routes, fleet.queue
    database = queue.database

    def one(who: Account, key: str) -> ReportedIncident:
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
            own = _records(db, who, found)
            refused = rejected(db, who, found.gateway, found.structure)
        frames = _frames(own)
        with in_zone(place.time_zone):
            with suppress(NotFound):
                [source] = fleet.find(who, found.structure, found.gateway)
                drawn = list(drawing.around(source, found, queue.clock()))
            unshown = [o for o in own if o["action"] != "frame" or o["status"] != "done"]
            values = {
                "place": place,
                "drawn": drawn,
                "off": off,
                "orders": given + unshown[:_ORDERS],
            }
            values |= refused | {"frames": frames, "more_frames": _more_frames(found, own)}
            values |= {"is_refusal": _is_refusal(found)}
            return site.page(request, "incident.html", incident=found, **values)

    @routes.post("/incidents/{key}/record")
    def ask_for_record(who: Orderer, fields: Fields, key: Text) -> Response:
        found = one(who, key)
        with database.read() as db:
            own = _records(db, who, found)
        for action, body in _requests(found, own):
            queue.place(who, found.gateway, action, found.structure, body)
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

    @routes.post("/rejections")
    def ask_why(who: Orderer, fields: Fields, structure: Name, gateway: Text) -> Response:
        queue.place(who, gateway, REJECTIONS, structure, bodies.Nothing())
        return go_to("/structures/{}", structure, gateway=gateway)

    @routes.get("/records/{order_id}")
    def record(who: Visitor, order_id: Text) -> Response:
        with database.read() as db:
            data, media_type = orders.record(db, who, order_id)
        return Response(data, media_type=media_type)


def _is_refusal(found: ReportedIncident) -> bool:
    return Cause(found.cause).type in SET_ASIDE


def _around(found: ReportedIncident) -> orders.Json:
    return {"from": found.opened // 1 - _WAVEFORM_S, "to": found.opened // 1 + _WAVEFORM_S}


def _records(db: Connection, who: Account, found: ReportedIncident) -> list[orders.Json]:
    """Return the orders for an incident's frames, samples or reasons whose answers are kept."""
    return [
        each
        for each in orders.listed(db, who, 1000, gateway=found.gateway, subject=found.structure)
        if each["body"].get("incident") == found.id
        or each["body"] == _around(found)
        or (each["action"] == REJECTIONS and _is_refusal(found))
        if time.time() - (each["settled"] or each["created"]) < orders.RECORDS_KEPT_S
    ]


def _frames(records: list[orders.Json]) -> list[tuple[str, FrameResult]]:
    """Return each frame that has come, with its order's id, the worst first."""
    results = ((each["id"], FrameResult.read(each["result"])) for each in records)
    unique = {result.frame: (order, result) for order, result in results if result}
    return sorted(unique.values(), key=lambda each: -(each[1].score or 0))


def _more_frames(found: ReportedIncident, records: list[orders.Json]) -> int:
    """Return how many frames to ask for next: none while some are on their way."""
    if found.source != "camera" or any(each["status"] == "waiting" for each in records):
        return 0
    left = max(found.frame_count, 1) - len(_frames(records))
    return min(max(left, 0), _FRAMES_AT_ONCE if _frames(records) else 1)


def _requests(found: ReportedIncident, records: list[orders.Json]) -> list[tuple[str, Settings]]:
    """Return the orders for what the cloud lacks of an incident."""
    if _is_refusal(found):
        return [(REJECTIONS, bodies.Nothing())]
    if found.source != "camera":
        return [("waveform", bodies.WaveformRequest.model_validate(_around(found)))]
    held = tuple(result.frame[:8] for _, result in _frames(records))
    return [
        ("frame", bodies.FrameRequest(incident=found.id, held=held, rank=rank))
        for rank in range(_more_frames(found, records))
    ]
