"""A server that holds a key to cohorts' sums, and the settings that say where it is."""

from collections.abc import Sequence

from pydantic import Field

from spanwise.errors import Forbidden
from spanwise.federation import task_store
from spanwise.federation.layout import digest
from spanwise.federation.secure import messages, schemes
from spanwise.federation.secure.messages import Opening
from spanwise.federation.tasks.privacy import LEAST_SITES, MOST_SERVERS
from spanwise.node.store import blobs, schema, state
from spanwise.node.store.database import Database, insert_new
from spanwise.node.web.address import Address
from spanwise.settings import Settings


class LocalHolder:
    """A key holder in this process. Its keys are made on first use, and stay in its database."""

    def __init__(self, database: Database, scheme: str, least: int = LEAST_SITES) -> None:
        self.scheme = scheme
        self._database = database
        self._least = least
        self._keys: list[bytes] = []

    def public_key(self) -> bytes:
        return self._pair()[1]

    def open(self, request: Opening, parts: Sequence[bytes]) -> bytes:
        """Return this holder's part of a sum.

        It answers for only one list of survivors in each cohort, or two sums could be subtracted.
        """
        survivors = sorted(request.survivors)
        if not self._least <= len(set(survivors)) == len(survivors):
            raise Forbidden(f"this holder opens only sums of {self._least} or more different sites")
        answer = schemes.HELD[self.scheme].answer(self._pair()[0], request, parts)
        key, asked = f"secure/opened/{request.cohort}", digest("/".join(survivors).encode())
        with self._database.write() as db:
            insert_new(db, schema.state, {"key": key, "value": asked})
            if state.get(db, key) != asked:
                raise Forbidden("this cohort's sum was already opened for other survivors")
        return answer

    def _pair(self) -> list[bytes]:
        if not self._keys:
            name = f"secure/holder/{self.scheme}"
            with self._database.write() as db:
                task_store.advance_revision(db)  # the lock among replicas
                if not blobs.size(db, name):
                    blobs.put(db, name, messages.bundle(schemes.HELD[self.scheme].new_keys()))
                self._keys = messages.unbundle(blobs.read(db, name))
        return self._keys


class Holders(Settings):
    """The key holders that an aggregator calls."""

    peers: tuple[Address, ...] = Field((), max_length=MOST_SERVERS - 1)
    """The other aggregators that hold Shamir shares."""
    key_holder: Address | None = None
    """For CKKS."""
