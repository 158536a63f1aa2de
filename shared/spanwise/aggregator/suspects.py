"""Children whose updates look wrong, with the reason. A region's findings reach the cloud.

Suspicion alone shuts nobody out: a site whose structure has really changed looks the same.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, FiniteFloat, ValidationError

from spanwise.access import accounts
from spanwise.aggregator import setbacks
from spanwise.aggregator.weighting import typical_length
from spanwise.federation import reports
from spanwise.federation.tasks import TaskState
from spanwise.federation.update import Update
from spanwise.rules.robust import FEWEST
from spanwise.rules.rule import Slot
from spanwise.store import state as stored
from spanwise.store.database import Connection

SUSPECTS = "suspects"

_CLIPPED_HARD = 0.5
_FORGIVEN_AFTER = 20
"""Merges in which a child was not suspected."""
_MOST_LISTED = 100


class _Finding(BaseModel):
    reason: str
    times: int
    last: FiniteFloat
    merge: int


def restrain(
    db: Connection,
    state: TaskState,
    slots: Sequence[Slot],
    norms: Sequence[float],
    updates: Mapping[str, Update],
) -> list[Slot]:
    """Cuts a suspect's update to the length that is typical now.

    Clipping allows twice the longest updates so far, which would let one site outweigh many as
    they converge. A child that has been caught loses that allowance, but not its say.
    """
    if state.task.method.scaffold:  # its corrections are long by design, and cancel only if whole
        return list(slots)
    setbacks.watch(db, state, slots, norms, updates)
    caught = {*stored.get(db, _key(state), {}), *_caught(db, state, slots)}
    trusted = [0.0 if slot.child in caught else n for slot, n in zip(slots, norms, strict=True)]
    typical = typical_length(trusted, [updates[slot.child] for slot in slots]) or math.inf
    return [
        replace(slot, scale=min(slot.scale, typical / norm))
        if slot.child in caught and norm
        else slot
        for slot, norm in zip(slots, norms, strict=True)
    ]


def note(
    db: Connection, state: TaskState, slots: Sequence[Slot], by_rule: dict[str, str], now: float
) -> dict[str, str]:
    """Adds those caught by their lengths to the rule's suspects, and keeps the record."""
    found = by_rule | _caught(db, state, slots)
    key, merge = _key(state), state.progress.merges
    before = stored.get(db, key, {})
    after = {child: old for child, old in before.items() if merge - old["merge"] < _FORGIVEN_AFTER}
    for slot in slots:
        if slot.fresh and slot.child in found:
            times = before.get(slot.child, {}).get("times", 0) + 1
            finding = _Finding(reason=found[slot.child], times=times, last=now, merge=merge)
            after[slot.child] = finding.model_dump()
    if after != before:
        worst = dict(sorted(after.items(), key=lambda item: -item[1]["times"])[:_MOST_LISTED])
        stored.put(db, key, worst)
        reports.post(db, SUSPECTS, state.name, worst)
    return found


def every(db: Connection) -> list[dict[str, Any]]:
    """Here and in the regions below, the most often suspected first."""
    # Any node can post a report, but only an aggregator's accusations count.
    judges = {"", *_regions(db)}
    listed = []
    for report in reports.latest(db, SUSPECTS):
        if report.origin not in judges:
            continue
        for child, body in report.body.items():
            try:
                finding = _Finding.model_validate(body).model_dump(exclude={"merge"})
            except ValidationError:
                continue
            site = f"{report.origin}/{child}" if report.origin else child
            listed.append({"site": site, "task": report.key} | finding)
    return sorted(listed, key=lambda finding: (-finding["times"], finding["site"]))


def _caught(db: Connection, state: TaskState, slots: Sequence[Slot]) -> dict[str, str]:
    """Of two regions, neither is blamed: the shorter may be the one that holds an attacker."""
    culprits = setbacks.culprits(db, state) & {slot.child for slot in slots}
    clipped = [slot for slot in slots if slot.scale < _CLIPPED_HARD]
    exempt = _regions(db) if clipped and len(slots) < FEWEST else set()
    return {
        slot.child: f"its update is {1 / max(slot.scale, 1e-30):.3g} times the longest allowed"
        for slot in clipped
        if slot.child not in exempt
    } | dict.fromkeys(sorted(culprits), "its long updates keep setting the others back")


def _regions(db: Connection) -> set[str]:
    return {account.name for account in accounts.every(db) if account.role == "region"}


def _key(state: TaskState) -> str:
    return f"suspects/{state.name}"
