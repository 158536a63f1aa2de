"""Applies the cloud's orders at a gateway: in order, each once, and only as `[office]` allows.

An order's result is a report, which the gateway keeps. An order that comes again, as after a lost
reply or a restore of the cloud, finds its result there, and only that is sent again.
"""

import base64
import logging
from collections.abc import Mapping

from spanwise.errors import BadInput, Forbidden, SpanwiseError, TooLarge, Unavailable
from spanwise.federation import reports
from spanwise.federation.office import OfficeSettings, how_to_turn_on
from spanwise.federation.orders import site
from spanwise.federation.orders.messages import Order, OrderResult, RecordPiece, Waiting, switch_for
from spanwise.node.access import audit
from spanwise.node.store import state
from spanwise.node.store.database import Database
from spanwise.settings import parse
from spanwise_edge.office.actions import Action, Result
from spanwise_edge.office.records import RecordFile

log = logging.getLogger(__name__)
_BEGUN = "orders/begun"
_PIECE_BYTES = 45_000
"""In base64, this fits in one report."""


class Orders:
    """Applies a gateway's orders. It keeps no queue, so the parent's clock decides expiry."""

    def __init__(
        self, database: Database, office: OfficeSettings, actions: Mapping[str, Action]
    ) -> None:
        self.is_eager = office.orders or office.records
        self._database = database
        self._office = office
        self._actions = actions
        self._recover()

    def held(self) -> list[str]:
        return []

    def take(self, waiting: Waiting) -> None:
        self._recover()
        for order in waiting.orders:
            with self._database.read() as db:
                known = reports.body_of(db, OrderResult.KIND, "", order.id)
            if known is None:
                self._apply(order)
            else:
                with self._database.write() as db:
                    reports.post(db, OrderResult.KIND, order.id, known)

    def tidy(self) -> None:
        reports.drop_sent(self._database, RecordPiece.KIND)

    def _apply(self, order: Order) -> None:
        try:
            action = self._allowed(order)
            body = parse(action.body, order.body, "the order")
            begun = {"order": order.model_dump(), "trace": action.trace(order)}
            with self._database.write() as db:
                state.put(db, _BEGUN, begun)
            result = action.apply(order, body)
            if isinstance(result, dict) and site.size_bytes(result) > site.MOST_BYTES:
                raise TooLarge("the answer is too large to send: ask about fewer channels")
        except Unavailable:  # such as a full disk: it is tried again, and later orders wait
            raise
        except SpanwiseError as refusal:
            self._refuse(order, refusal)
        except Exception:
            log.exception("the order %s failed", order.id)
            self._refuse(order, SpanwiseError("the gateway failed to apply it: see its log"))
        else:
            self._complete(order, result)

    def _allowed(self, order: Order) -> Action:
        if (switch := switch_for(order.action)) not in self._office.on:
            raise Forbidden(how_to_turn_on(order.gateway, switch))
        if order.action not in self._actions:
            raise BadInput(f"this gateway knows no order {order.action!r}: upgrade it")
        return self._actions[order.action]

    def _recover(self) -> None:
        """Complete an order that took effect, if its result was then lost in a crash."""
        with self._database.read() as db:
            begun = state.get(db, _BEGUN)
        if begun:
            order = Order(**begun["order"])
            if self._actions[order.action].trace(order) != begun["trace"]:
                self._complete(order, None)

    def _complete(self, order: Order, result: Result) -> None:
        pieces = []
        if isinstance(result, RecordFile):
            data = result.data
            pieces = [data[at : at + _PIECE_BYTES] for at in range(0, len(data), _PIECE_BYTES)]
            result = result.about | {"pieces": len(pieces), "bytes": len(data)}
        self._answer(order, OrderResult(status="done", result=result or {}), pieces)

    def _refuse(self, order: Order, refusal: SpanwiseError) -> None:
        detail = str(refusal)[:1000].encode(errors="replace").decode()
        self._answer(order, OrderResult(status="refused", error=refusal.code, detail=detail), [])

    def _answer(self, order: Order, result: OrderResult, pieces: list[bytes]) -> None:
        with self._database.write() as db:
            for number, piece in enumerate(pieces):
                encoded = RecordPiece(data=base64.b64encode(piece).decode())
                reports.send(db, f"{order.id}/{number}", encoded)
            reports.send(db, order.id, result)
            outcome = {"order": order.id, "status": result.status, "reason": result.detail}
            audit.record(db, order.by, f"order: {order.action}", order.subject, **outcome)
            state.put(db, _BEGUN, {})
