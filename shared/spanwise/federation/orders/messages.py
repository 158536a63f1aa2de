"""An order, the call in which a child fetches orders, and the reports that answer one."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from spanwise.federation.office import Switch
from spanwise.federation.report_types import Body, Time
from spanwise.settings import Name, Settings, Text

MOST_WAITING = 100
"""For one gateway. It is also the most that one answer holds."""
MARK_HEADER = "Spanwise-Orders"
"""In the answer to a sync call or a long poll, while orders wait: it changes whenever they do."""
RECORD_ACTIONS = ("waveform", "frame")
REJECTIONS = "list rejections"
"""Its answer may quote what a sensor sent, so it needs the same switch as a record."""

OrderId = Annotated[str, Field(pattern="^[0-9a-f]{24}$")]


def switch_for(action: str) -> Switch:
    """Return the `[office]` switch that an action needs."""
    return "records" if action in (*RECORD_ACTIONS, REJECTIONS) else "orders"


class Order(BaseModel):
    """One thing for one gateway to do. Its id is random, so no restore can reuse it."""

    id: OrderId
    number: int
    """Orders are applied from the lowest number up."""
    gateway: str
    """`region/gateway` or `gateway`, as the node that holds the order would name it."""
    action: Name
    subject: Text
    """The incident's id, the structure's name, or `site` for the gateway as a whole."""
    body: dict[str, Any]
    by: Name
    created: Time
    expires: Time


class Held(Settings):
    """A child's call for orders, with those that it need not be sent again."""

    held: list[OrderId] = []


class Waiting(BaseModel):
    """The ids of all that waits for a child, and the first orders that it lacks."""

    ids: list[OrderId]
    orders: list[Order]


class OrderResult(Body):
    """What became of an order, keyed by its id."""

    KIND = "order"
    status: Literal["done", "refused"]
    error: Text | None = None
    """The kind of refusal, as the gateway's own route would name it."""
    detail: str = ""
    result: dict[str, Any] = {}


class Rejection(Body):
    """Why a sensor's latest messages were set aside, and how many in a row."""

    topic: str
    sensor: str | None
    reason: str
    partly: bool
    latest: Time
    messages: int


class Rejections(Body):
    """The result of the order that lists a structure's rejected data, the newest first."""

    refusals: list[Rejection]


class FrameResult(Body):
    """The result of an order for a frame. An incident's frame has its model's label and score."""

    frame: str
    sensor: str
    t: Time
    label: str | None = None
    score: float | None = None


class RecordPiece(Body):
    """Part of a waveform or frame, in base64, keyed by `ORDER/NUMBER`."""

    KIND = "record"
    data: str
