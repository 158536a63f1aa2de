"""Finds a child that undoes the others' work with updates that clipping lets through.

Clipping leaves room for a first round's length, since a site with news needs it. Nothing here can
tell one such update from an attack. But news is soon learned, while an attack goes on, and the
other children's updates grow again to repair it.
"""

from collections.abc import Mapping, Sequence

from pydantic import BaseModel

from spanwise.aggregator.weighting import allowances, typical_length
from spanwise.federation.tasks import TaskState
from spanwise.federation.update import Update
from spanwise.rules.robust import FEWEST
from spanwise.rules.rule import Slot
from spanwise.store import state as stored
from spanwise.store.database import Connection

_SETBACK = 0.25
"""The typical update is back at this share of its longest…"""
_REGROWTH = 3.0
"""…and at this many times its shortest."""
_LONG = 2.0
_STRIKES = 2


class _Record(BaseModel):
    """Since the last rollback."""

    epoch: int
    shortest: float | None = None
    strikes: dict[str, int] = {}
    """Successive long updates, the first two of them in a setback."""


def watch(
    db: Connection,
    state: TaskState,
    slots: Sequence[Slot],
    norms: Sequence[float],
    updates: Mapping[str, Update],
) -> None:
    typical = typical_length(norms, [updates[slot.child] for slot in slots])
    if len(slots) < FEWEST or not typical:
        return
    before = _load(db, state)
    shortest = typical if before.shortest is None else min(typical, before.shortest)
    bar = _SETBACK * state.progress.typical_norm
    is_setback = typical > max(bar, _REGROWTH * shortest)
    strikes, allowed = dict(before.strikes), allowances(updates)
    for slot, norm in zip(slots, norms, strict=True):
        if slot.fresh:
            count = strikes.pop(slot.child, 0)
            is_long = norm > _LONG * max(typical, bar) * allowed[slot.child]
            if is_long and (is_setback or count == _STRIKES):
                strikes[slot.child] = min(count + 1, _STRIKES)
    after = _Record(epoch=before.epoch, shortest=shortest, strikes=strikes)
    if after != before:
        stored.put(db, f"setbacks/{state.name}", after.model_dump())


def culprits(db: Connection, state: TaskState) -> set[str]:
    return {child for child, count in _load(db, state).strikes.items() if count == _STRIKES}


def _load(db: Connection, state: TaskState) -> _Record:
    kept, epoch = stored.get(db, f"setbacks/{state.name}"), state.head.epoch
    return _Record(**kept) if kept and kept["epoch"] == epoch else _Record(epoch=epoch)
