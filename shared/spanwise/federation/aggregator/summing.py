"""The sums that an aggregator holds for a solved task, and when they are due to be added up.

Each slot holds a child's newest sums, which never fade. Under secure aggregation, cohorts add to
one total, and a gateway's slot only says which of its sums that total holds.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from statistics import median_low
from typing import Any

import numpy as np
import sqlalchemy as sa

from spanwise.errors import Retrain
from spanwise.federation import sums
from spanwise.federation.aggregator import quarantine, rounds, slots
from spanwise.federation.aggregator.slots import Arrival
from spanwise.federation.layout import Layout, digest
from spanwise.federation.sums import Sums
from spanwise.federation.task_store import TaskState
from spanwise.federation.update import Update
from spanwise.node.store import blobs
from spanwise.node.store import state as stored
from spanwise.node.store.database import Connection

_WIDEST = 10.0
"""The most that a child's examples may vary, as a multiple of the median child's variance."""
_FEWEST_TO_COMPARE = 3


@dataclass(frozen=True)
class Summed:
    """All the sums below an aggregator."""

    sums: Sums
    parts: list[list[str]]
    """The sites behind each part, as `gateway` or `region/gateway`."""
    urgent: bool
    contributors: list[dict[str, Any]]

    def record(self, left_out: Sequence[int]) -> dict[str, Any]:
        """Return what a version that is solved without those parts says of its making."""
        counts = self.sums.counts.sum(1)
        counts[list(left_out)] = 0
        shares = {
            site: float(count / max(counts.sum(), 1) / len(part))
            for part, count in zip(self.parts, counts, strict=True)
            for site in part
        }
        by_child: Counter[str] = Counter()
        for site, share in shares.items():
            by_child.update({site.partition("/")[0]: share})
        contributors = [each | {"share": by_child[each["name"]]} for each in self.contributors]
        return {"contributors": contributors, "shares": shares, "metrics": {}}


def due(db: Connection, state: TaskState, now: float) -> float:
    """Return when the slots should next be added up. Taking a site out waits for nothing."""
    if _removed(db, state):
        return now
    current = rounds.current(db, state, now)
    return now if current.is_due(now) else current.deadline


def add_up(db: Connection, state: TaskState) -> Summed:
    """Add up the slots, and mark them as merged. The caller holds the task's lock.

    A region's sums are left out for as long as they hold a site that is in quarantine.
    """
    urgent, classes = bool(_removed(db, state)), state.layout.shapes[sums.BIAS][0]
    _drop_broken_total(db, state)
    rows, held = slots.every(db, state.name), quarantine.held(db)
    total, parts = Sums.zeros(0, *state.layout.shapes[sums.WEIGHT]), []
    members = _members(db, state)
    if members:
        total, parts = total.beside(_masked_total(db, state).about_means()), [members]
    plain = [row for row in rows if row.child not in members]
    plain = [row for row in plain if held.isdisjoint(chain(*_parts(row)))]
    variances = [
        _variance(_read(db, state, row)) for row in plain if len(plain) >= _FEWEST_TO_COMPARE
    ]
    widest = _WIDEST * median_low([v for v in variances if v] or [np.inf])
    for row in plain:
        own = _read(db, state, row).widened(classes)
        if (variance := _variance(own)) > widest:
            own = replace(own, scatter=own.scatter * widest / variance)
        total, parts = total.beside(own), parts + _parts(row)
    fresh = [_header(row).sums for row in rows if row.fresh_since is not None]
    contributors = [
        {"name": row.child, "update": row.id, "bytes": row.size_bytes}
        | {"fresh": row.fresh_since is not None, "staleness": 0, "clipped_to": 1.0}
        for row in rows
        if row in plain or row.child in members
    ]
    state.progress.merges += 1
    slots.mark_merged(db, state, rows)
    stored.put(db, f"summed/{state.name}", [state.head.epoch, [row.child for row in rows]])
    return Summed(total, parts, urgent or any(h and h.urgent for h in fresh), contributors)


def keep_scatter(db: Connection, state: TaskState, slot: sa.Row | None, arrival: Arrival) -> None:
    """Give sums that came with no scatter the one in their slot, scaled to their examples."""
    if slot is None:
        raise Retrain("no scatter of this child's is held here: send the sums whole")
    vector = blobs.floats(db, slots.blob(state.name, slot.child))
    old = _header(slot).layout(state.layout).split(vector)
    new = arrival.update.layout(state.layout).split(arrival.vector)
    growth = new[sums.COUNTS].sum() / max(old[sums.COUNTS].sum(), 1)
    new[sums.SCATTER][:] = growth * old[sums.SCATTER]
    state.layout.checked_norm(arrival.vector)


def is_next(db: Connection, state: TaskState, child: str, update: Update) -> bool:
    """Return whether a gateway's masked sums follow on from those that are counted."""
    header, slot = update.sums, slots.find(db, state.name, child)
    if header is None or header.classes != state.layout.shapes[sums.BIAS][0]:
        return False
    return update.sequence is not None and (header.since or 0) == (slot.sequence if slot else 0)


def add_masked(
    db: Connection, state: TaskState, updates: Mapping[str, Update], added: np.ndarray, now: float
) -> None:
    """Add a cohort's sum to the total, unless it no longer follows on. Its members then resend."""
    _drop_broken_total(db, state)
    allowed = quarantine.held(db).isdisjoint(updates)
    if not allowed or not all(is_next(db, state, *each) for each in updates.items()):
        return
    total = _masked_total(db, state).plus(Sums.of_vector(added, masked_layout(state)))
    counts = total.counts.round()
    total = Sums(counts, total.totals * (counts > 0)[..., None], total.scatter)
    blobs.put(db, f"masked/{state.name}", total.vector())
    about = {"members": sorted({*_members(db, state), *updates}), "classes": counts.shape[1]}
    stored.put(db, f"masked/{state.name}", about)
    for child, update in updates.items():
        arrival = Arrival(digest(update.model_dump_json().encode()), update, np.zeros(1, "f4"), 0)
        previous, position = slots.find(db, state.name, child), state.progress.position
        slots.fill(db, state, child, previous, arrival, update.sequence or 0, position, now)


def masked_layout(state: TaskState) -> Layout:
    return sums.layout(1, *state.layout.shapes[sums.WEIGHT])


def _drop_broken_total(db: Connection, state: TaskState) -> None:
    """Drop a masked total that has lost a member. One site cannot be taken out of it, so the
    others must send theirs again."""
    members = _members(db, state)
    if set(members) - {row.child for row in slots.every(db, state.name)}:
        for member in members:
            slots.clear(db, state, member)
        stored.put(db, f"masked/{state.name}", {})
        blobs.delete(db, f"masked/{state.name}")


def _members(db: Connection, state: TaskState) -> list[str]:
    return list(stored.get(db, f"masked/{state.name}", {}).get("members", ()))


def _masked_total(db: Connection, state: TaskState) -> Sums:
    classes, features = state.layout.shapes[sums.WEIGHT]
    if not (about := stored.get(db, f"masked/{state.name}")):
        return Sums.zeros(1, classes, features)
    layout = sums.layout(1, about["classes"], features)
    return Sums.of_vector(blobs.floats(db, f"masked/{state.name}"), layout).widened(classes)


def _removed(db: Connection, state: TaskState) -> set[str]:
    """Return the children that were in the last sum, and whose slots have since been emptied."""
    epoch, children = stored.get(db, f"summed/{state.name}", [None, []])
    return set(children) - slots.children(db, state.name) if epoch == state.head.epoch else set()


def _header(row: sa.Row) -> Update:
    return Update.model_validate_json(row.header)


def _parts(row: sa.Row) -> list[list[str]]:
    header = _header(row).sums
    if header is None or header.parts is None:
        return [[row.child]]
    return [[f"{row.child}/{site}" for site in part] or [row.child] for part in header.parts]


def _read(db: Connection, state: TaskState, row: sa.Row) -> Sums:
    vector = blobs.floats(db, slots.blob(state.name, row.child))
    return Sums.of_vector(vector, _header(row).layout(state.layout))


def _variance(own: Sums) -> float:
    return float(own.scatter.trace() / max(own.counts.sum(), 1))
