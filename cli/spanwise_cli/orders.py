"""What a command does when the cloud answers it with an order: it waits a while for the result."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spanwise.errors import BY_CODE, Conflict
from spanwise_cli.output import emit

if TYPE_CHECKING:
    from spanwise.client import Client

Json = dict[str, Any]
Gateway = Annotated[
    str | None, typer.Option(help="At the cloud: the gateway, if several could be meant.")
]

_PATIENCE_S = 10.0
_POLL_S = 0.1


def is_order(answer: Json) -> bool:
    return "expires" in answer


def awaited(client: "Client", order: Json, patience_s: float = _PATIENCE_S) -> Json:
    """Return an order once it is done, or while it still waits. A refusal is raised."""
    deadline = time.monotonic() + patience_s
    while order["status"] == "waiting" and time.monotonic() < deadline:
        time.sleep(_POLL_S)
        order = client.request("GET", "/v1/orders/{}", order["id"])
    if order["status"] in ("refused", "expired"):
        error = BY_CODE.get(order["error"], Conflict)
        raise error(f"order {order['id']} {order['status']}: {order['detail']}")
    return order


def described(order: Json) -> str:
    what = f"Order {order['id']} ({order['action']}, {order['subject']})"
    if order["status"] == "waiting":
        return f"{what} waits for {order['gateway']}. See: spanwise order show {order['id']}"
    why = f": {order['detail']}" if order["detail"] else ""
    result = "".join(f" {k}: {v}." for k, v in order["result"].items() if isinstance(v, int))
    return f"{what} is {order['status']} at {order['gateway']}{why}.{result}"


def emit_outcome(
    client: "Client", answer: Json, as_json: bool, text: Callable[[Json], str]
) -> None:
    """Print what became of an order or, if a gateway answered by itself, that answer's `text`."""
    if is_order(answer):
        answer, text = awaited(client, answer), described
    emit(answer, as_json, text(answer))
