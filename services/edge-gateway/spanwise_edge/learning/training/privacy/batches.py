"""Gives each batch of a site's labels a budget of its own, under ε for a file or a group.

No unit is in two batches, so each unit's ε is that of one batch (parallel composition). A batch
takes in new units until its last update. Those that come later wait until they make the next.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import BaseModel

from spanwise.federation.layout import digest
from spanwise.federation.task_store import TaskState
from spanwise.federation.tasks.privacy import Privacy
from spanwise.node.store import state as stored
from spanwise.node.store.database import Connection, Database
from spanwise_edge.learning.models.examples import Case, SiteData
from spanwise_edge.learning.training.privacy import ledger as ledgers
from spanwise_edge.learning.training.site_model import SiteModel


class _Units(BaseModel):
    spent: set[str] = set()
    """Those of earlier batches."""
    closed: set[str] | None = None
    """Those of the present batch, once it has sent its last update. It may still vote."""


def unit_of(privacy: Privacy, case: Case) -> str:
    return case.recording if privacy.unit == "file" else digest(case.group.encode())[:12]


def turn_over(database: Database, state: TaskState, cases: Sequence[Case]) -> bool:
    """Close a batch that is spent, or open the next if enough is new. Return whether one opened."""
    labels, privacy = getattr(state.task.model, "labels", ()), state.task.privacy
    with database.write() as db:
        ledger, units = ledgers.load(db, state), _load(db, state.name)
        if ledger.updates_left or ledgers.objection(db, state):
            return False
        if not ledger.is_closed:
            present = {unit_of(privacy, case) for case in cases}
            units.closed = (present - units.spent) | (units.closed or set())
            ledger.is_closed = True
        used = units.spent | (units.closed or set())
        new = {unit_of(privacy, case) for case in cases if case.label in labels} - used
        if opens := len(new) >= ledger.units_to_renew:
            ledger, units = ledger.renewed(), _Units(spent=used)
        ledgers.save(db, state.name, ledger)
        stored.put(db, _key(state.name), units.model_dump(mode="json"))
    return opens


def close(db: Connection, task: str, ledger: ledgers.Ledger, used: set[str]) -> None:
    """Close the present batch on the units that its one release used. The caller saves `ledger`."""
    ledger.is_closed = True
    units = _Units(spent=_load(db, task).spent, closed=used)
    stored.put(db, _key(task), units.model_dump(mode="json"))


def present_batch(database: Database, site_model: SiteModel) -> SiteModel:
    """Return the site with only the examples that the present budget covers."""
    with database.read() as db:
        units, data = _load(db, site_model.task.name), site_model.data
    if not units.spent and units.closed is None:
        return site_model

    present = {*data.units[0], *data.units[1]}
    allowed = present - units.spent if units.closed is None else units.closed
    train, held_out = (
        examples.of_cases(np.array([name in allowed for name in names], bool))
        for examples, names in zip((data.train, data.held_out), data.units, strict=True)
    )
    trained, held = ([name for name in names if name in allowed] for names in data.units)
    return replace(site_model, data=SiteData(train, held_out, units=(trained, held)))


def _load(db: Connection, task: str) -> _Units:
    return _Units(**stored.get(db, _key(task), {}))


def _key(task: str) -> str:
    return f"privacy/units/{task}"
