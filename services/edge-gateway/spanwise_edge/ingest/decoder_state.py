"""What decoders remember between messages: clocks, metadata and receipts."""

from typing import Any

from spanwise.node.store import state
from spanwise.node.store.database import Connection, Database


class DecoderState:
    """JSON values that are saved in the same transaction as the data that changed them."""

    def __init__(self, database: Database | None = None) -> None:
        self._database = database
        self._values: dict[str, Any] = {}
        self._unsaved: set[str] = set()

    def get(self, key: str) -> Any:
        if key not in self._values and self._database is not None:
            with self._database.read() as db:
                return state.get(db, f"ingest/{key}")
        return self._values.get(key)

    def put(self, key: str, value: Any) -> None:
        self._values[key] = value
        self._unsaved.add(key)

    def save(self, db: Connection) -> None:
        for key in self._unsaved:
            state.put(db, f"ingest/{key}", self._values[key])

    def forget_unsaved(self) -> None:
        """Messages that were not stored will come again, and must not look like repeats."""
        while self._unsaved:
            del self._values[self._unsaved.pop()]

    def committed(self) -> None:
        self._unsaved.clear()
