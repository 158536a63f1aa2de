"""The cloud's REST routes that queue orders. They have the paths and bodies of a gateway's own."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Path, Query, Response

from spanwise.durations import DAY_S
from spanwise.errors import BadInput
from spanwise.federation.orders import bodies
from spanwise.federation.orders.messages import REJECTIONS
from spanwise.federation.orders.site import SITE, LimitPreview, SiteChange, SiteRollback
from spanwise.node.access.accounts import Account
from spanwise.node.web.auth import Orderer, Viewer
from spanwise.settings import Name, Settings, Text
from spanwise.signals.values import Label
from spanwise_cloud import incidents, orders, site_settings
from spanwise_cloud.orders import Json, Orders


@dataclass
class Asking:
    """Who gives an order, how long it may wait, and its gateway if several could be meant."""

    who: Orderer
    gateway: str | None = None
    expires_s: Annotated[float, Query(gt=0, le=90 * DAY_S)] = orders.EXPIRES_S


Asked = Annotated[Asking, Depends()]


def router(queue: Orders) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["orders"])
    for part in (_reading, _incidents, _structures, _site):
        routes.include_router(part(queue))
    return routes


def _reading(queue: Orders) -> APIRouter:
    routes = APIRouter(prefix="/orders")

    @routes.get("")
    def list_orders(
        who: Viewer,
        status: Literal["waiting", "done", "refused", "expired"] | None = None,
        gateway: str | None = None,
        subject: str | None = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        offset: Annotated[int, Query(ge=0, le=2**31)] = 0,
    ) -> Json:
        """List orders, newest first. A `subject` is an incident's id or a structure's name."""
        where = {"status": status, "gateway": gateway, "subject": subject}
        with queue.database.read() as db:
            return {"orders": orders.listed(db, who, limit, offset, **where)}

    @routes.get("/{order}")
    def get_order(who: Viewer, order: str) -> Json:
        with queue.database.read() as db:
            return orders.get(db, who, order)

    @routes.get("/{order}/record", response_class=Response)
    def get_record(who: Viewer, order: str) -> Response:
        """Return the waveform, as CSV, or the frame, as JPEG, that an order brought."""
        with queue.database.read() as db:
            data, media_type = orders.record(db, who, order)
        return Response(data, media_type=media_type, headers={"X-Content-Type-Options": "nosniff"})

    return routes


def _incidents(queue: Orders) -> APIRouter:
    routes = APIRouter(prefix="/incidents/{incident}")

    def place(asked: Asking, action: str, incident: str, body: Settings | None) -> Json:
        who, now = asked.who, queue.clock()
        with queue.database.read() as db:
            gateway = orders.gateway_of_incident(db, who, now, incident, asked.gateway)
        return queue.place(who, gateway, action, incident, body or bodies.Remark(), asked.expires_s)

    @routes.post("/acknowledge", status_code=202)
    def acknowledge(asked: Asked, incident: Text, remark: bodies.Remark | None = None) -> Json:
        return place(asked, "acknowledge", incident, remark)

    @routes.post("/close", status_code=202)
    def close(asked: Asked, incident: Text, verdict: bodies.Verdict) -> Json:
        """Order a verdict on the evidence that is `seen`: by default, what the cloud shows now."""
        with queue.database.read() as db:
            gateway = orders.gateway_of_incident(
                db, asked.who, queue.clock(), incident, asked.gateway
            )
            [shown] = incidents.incidents(db, incident, gateway.__eq__)
        revision = shown.get("revision")
        if verdict.seen is None and isinstance(revision, int):
            verdict = verdict.model_copy(update={"seen": revision})
        return queue.place(asked.who, gateway, "close", incident, verdict, asked.expires_s)

    @routes.post("/withdraw", status_code=202)
    def withdraw(asked: Asked, incident: Text, remark: bodies.Remark | None = None) -> Json:
        return place(asked, "withdraw", incident, remark)

    return routes


def _structures(queue: Orders) -> APIRouter:
    routes = APIRouter(prefix="/structures/{structure}")

    def place(asked: Asking, action: str, structure: str, body: Settings) -> Json:
        who, now = asked.who, queue.clock()
        with queue.database.read() as db:
            gateway = orders.gateway_of_structure(db, who, now, structure, asked.gateway)
        return queue.place(who, gateway, action, structure, body, asked.expires_s)

    @routes.post("/labels", status_code=202)
    def add_label(asked: Asked, structure: Name, label: Label) -> Json:
        return place(asked, "label", structure, label)

    @routes.post("/baselines", status_code=202)
    def add_baseline(asked: Asked, structure: Name, body: bodies.Rebaseline) -> Json:
        return place(asked, "rebaseline", structure, body)

    @routes.post("/conditions", status_code=202)
    def add_condition(asked: Asked, structure: Name, body: bodies.Condition) -> Json:
        return place(asked, "condition", structure, body)

    @routes.post("/retire", status_code=202)
    def retire(asked: Asked, structure: Name, body: bodies.Reasoned, reply: Response) -> Json:
        """Order a retirement. If the gateway has been silent for two days, retire it here."""
        act: dict[str, Any] = {"reason": body.reason, "by": asked.who.name, "at": queue.clock()}
        with queue.database.write() as db:
            is_retired = incidents.retire_if_gone(db, asked.who, structure, act)
        if not is_retired:
            return place(asked, "retire", structure, body)
        reply.status_code = 200
        return act

    @routes.delete("/sensors/{sensor}", status_code=202)
    def remove_sensor(asked: Asked, structure: Name, sensor: Name) -> Json:
        return place(asked, "remove sensor", structure, bodies.SensorChoice(sensor=sensor))

    @routes.post("/waveform", status_code=202)
    def ask_for_waveform(asked: Asked, structure: Name, body: bodies.WaveformRequest) -> Json:
        """Ask for samples. Once the order is done, they are at `/v1/orders/{id}/record`."""
        return place(asked, "waveform", structure, body)

    @routes.post("/frame", status_code=202)
    def ask_for_frame(asked: Asked, structure: Name, body: bodies.FrameRequest) -> Json:
        """Ask for a frame. Once the order is done, it is at `/v1/orders/{id}/record`."""
        return place(asked, "frame", structure, body)

    @routes.post("/rejections", status_code=202)
    def ask_for_rejections(asked: Asked, structure: Name) -> Json:
        """Ask why sensors' data is being rejected. The order's `result` then lists the reasons."""
        return place(asked, REJECTIONS, structure, bodies.Nothing())

    return routes


def _site(queue: Orders) -> APIRouter:
    """Return the routes for a gateway as a whole. It is named, or one of its structures is."""
    routes = APIRouter()

    def locate(who: Account, gateway: str | None, structure: str | None) -> str:
        with queue.database.read() as db:
            if structure:
                return orders.gateway_of_structure(db, who, queue.clock(), structure, gateway)
            if gateway:
                return orders.gateway_named(db, who, gateway)
        raise BadInput("at the cloud, give `gateway` or `structure`")

    def place(asked: Asking, action: str, structure: str | None, body: Settings) -> Json:
        gateway = locate(asked.who, asked.gateway, structure)
        return queue.place(asked.who, gateway, action, SITE, body, asked.expires_s)

    @routes.get("/site")
    def get_settings(who: Viewer, gateway: str | None = None, structure: str | None = None) -> Json:
        """Return a gateway's site settings and their latest versions, as it last reported them."""
        gateway = locate(who, gateway, structure)
        with queue.database.read() as db:
            return {"gateway": gateway} | site_settings.reported(db, gateway).to_json()

    @routes.get("/site/versions")
    def list_versions(
        who: Viewer, gateway: str | None = None, structure: str | None = None
    ) -> Json:
        return {"versions": get_settings(who, gateway, structure)["versions"]}

    @routes.patch("/site", status_code=202)
    def change_settings(asked: Asked, change: SiteChange, structure: str | None = None) -> Json:
        return place(asked, "change settings", structure, change)

    @routes.post("/site/rollback", status_code=202)
    def roll_back(asked: Asked, body: SiteRollback, structure: str | None = None) -> Json:
        return place(asked, "roll back settings", structure, body)

    @routes.post("/site/preview", status_code=202)
    def preview_limits(asked: Asked, body: LimitPreview, structure: str | None = None) -> Json:
        return place(asked, "preview limits", structure, body)

    @routes.delete("/labels/{label_id}", status_code=202)
    def withdraw_label(
        asked: Asked, label_id: Annotated[int, Path(ge=0, lt=2**63)], structure: str | None = None
    ) -> Json:
        return place(asked, "withdraw label", structure, bodies.LabelChoice(id=label_id))

    return routes
