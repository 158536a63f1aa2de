"""A first model that a gateway has made, or a region was given, on its way up."""

import logging

from spanwise.errors import BadInput, Conflict, Forbidden, Restart, TooLarge
from spanwise.federation.layout import digest
from spanwise.federation.sync import Offer
from spanwise.federation.tasks import TaskState
from spanwise.store import blobs
from spanwise.store.database import Connection, Database
from spanwise.uplink.parent import Parent

log = logging.getLogger(__name__)


def seed_blob(task: str) -> str:
    return f"seed/{task}"


def is_waiting(db: Connection, state: TaskState) -> bool:
    return state.progress.head is None and blobs.size(db, seed_blob(state.name)) > 0


def hand_over(database: Database, parent: Parent, state: TaskState, offer: Offer) -> None:
    if state.progress.head:
        return
    with database.read() as db:
        first_model = blobs.read(db, seed_blob(state.name))
    if not first_model:
        return
    if offer.standing.head is None:
        model_id = digest(first_model)
        try:
            parent.seed(state.name, model_id, first_model, parent.uploaded(state.name, model_id))
        except Restart:
            raise
        except (BadInput, Conflict, Forbidden, TooLarge) as refusal:
            log.info("the first model of %s was not taken: %s", state.name, refusal)
    with database.write() as db:
        blobs.delete(db, seed_blob(state.name))
