"""A region's copy of the orders that wait for its gateways, which outlasts the cloud's absence."""

from spanwise.federation import reports
from spanwise.federation.aggregator.order_notifier import OrderNotifier
from spanwise.federation.orders import store
from spanwise.federation.orders.messages import RecordPiece, Waiting
from spanwise.node.store.database import Database


class OrderRelay:
    """Takes orders from the cloud, and tells the gateways that they are for."""

    is_eager = True

    def __init__(self, database: Database) -> None:
        self.notifier = OrderNotifier(database)
        self._database = database

    def held(self) -> list[str]:
        with self._database.read() as db:
            return store.waiting_ids(db)

    def take(self, waiting: Waiting) -> None:
        with self._database.write() as db:
            store.copy(db, waiting)
        self.notifier.refresh()

    def tidy(self) -> None:
        reports.drop_sent(self._database, RecordPiece.KIND)
