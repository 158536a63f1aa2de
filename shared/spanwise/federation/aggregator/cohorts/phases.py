"""A cohort's course: deal → upload → reveal → open → merge. Only masks deal and reveal."""

import logging
import math

import numpy as np

from spanwise.federation.aggregator.cohorts import selection
from spanwise.federation.aggregator.cohorts.cohort import (
    Cohort,
    CohortLog,
    Phase,
    dissolve,
    is_outdated,
    step_s,
)
from spanwise.federation.task_store import TaskState
from spanwise.node.store import blobs
from spanwise.node.store.database import Connection

log = logging.getLogger(__name__)


def due(db: Connection, state: TaskState, record: CohortLog, now: float) -> float:
    cohort = record.cohort
    if cohort is None:
        return max(selection.due(db, state, record, now), record.retry_at)
    if is_outdated(state, cohort):
        return now
    match cohort.phase:
        case "merge":
            return math.inf
        case "open":
            return record.retry_at
        case "reveal":
            # Shares are no longer asked for after the deadline, but those on their way are waited
            # for: they could open a sum whose updates had gone into another.
            enough = len(cohort.present) - len(cohort.awaited) >= _needed(state, cohort)
            return now if enough else cohort.deadline + step_s(state)
    return cohort.deadline if cohort.awaited else now


def advance(db: Connection, state: TaskState, record: CohortLog, now: float) -> None:
    """End the phase that is due, with those who have done their part."""
    cohort = record.cohort
    assert cohort is not None
    if is_outdated(state, cohort):
        dissolve(db, record)
        return
    allowed = selection.eligible(db) if cohort.phase != "reveal" else set(cohort.present)
    left = [name for name in cohort.present if cohort.seats[name].done and name in allowed]
    if len(left) < _needed(state, cohort):
        missing = ", ".join(sorted(cohort.seats.keys() - set(left)))
        give_up(db, state, record, now, f"too many dropped out: {missing}")
    elif cohort.phase == "deal":
        cohort.roster = cohort.roster.model_copy(update={"dealers": left})
        _begin(state, cohort, "upload", now)
    elif cohort.phase == "reveal":
        _spend(record, cohort)
    elif not _is_safe_to_open(state, cohort, left):
        give_up(db, state, record, now, "too few of those with new statistics were left")
    else:
        cohort.roster = cohort.roster.model_copy(update={"survivors": left})
        if cohort.roster.holders:
            _spend(record, cohort)
        else:
            _begin(state, cohort, "reveal", now)


def keep_mean(
    db: Connection, state: TaskState, record: CohortLog, now: float, mean: np.ndarray
) -> None:
    assert record.cohort is not None
    blobs.put(db, record.cohort.mean_blob, mean)
    record.cohort.phase, record.problem = "merge", ""


def give_up(db: Connection, state: TaskState, record: CohortLog, now: float, reason: str) -> None:
    """Abandon the cohort. Members whose updates are not spent offer them again, under new keys."""
    log.warning("a cohort of %s was given up: %s", state.name, reason)
    dissolve(db, record)
    record.problem = f"the last cohort was given up: {reason}"[:500]
    record.deadline = now + step_s(state)


def _begin(state: TaskState, cohort: Cohort, phase: Phase, now: float) -> None:
    cohort.phase, cohort.deadline = phase, now + step_s(state)
    for member in cohort.seats.values():
        member.done = False


def _spend(record: CohortLog, cohort: Cohort) -> None:
    """Mark the updates as spent. Their sum can now be learned, so no other may hold them."""
    cohort.phase = "open"
    for name in cohort.roster.survivors:
        entry, past = cohort.seats[name].entry, record.past[name]
        past.spent, past.sums = entry.ticket, past.sums + 1
        past.stamps |= {n: stamp for n, stamp in enumerate(entry.stamps) if cohort.units[n + 1]}


def _is_safe_to_open(state: TaskState, cohort: Cohort, left: list[str]) -> bool:
    members = {name: cohort.seats[name] for name in left}
    included = (span for span, unit in enumerate(cohort.units) if unit)
    return all(selection.is_safe_to_open(state, members, span) for span in included)


def _needed(state: TaskState, cohort: Cohort) -> int:
    return state.task.secure.survivors_needed(len(cohort.seats))
