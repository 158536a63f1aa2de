"""A cohort's sum as a merge: the weighted mean of the survivors' updates."""

from statistics import median_low

import numpy as np

from spanwise.federation import versions
from spanwise.federation.aggregator import summing
from spanwise.federation.aggregator.cohorts import cohort as cohorts
from spanwise.federation.aggregator.cohorts import selection
from spanwise.federation.aggregator.cohorts.cohort import Cohort, Member
from spanwise.federation.aggregator.merging import Merged
from spanwise.federation.aggregator.rounds import first_names
from spanwise.federation.secure import ring
from spanwise.federation.task_store import TaskState
from spanwise.node.store import blobs
from spanwise.node.store.database import Connection


def mean(state: TaskState, cohort: Cohort, total: np.ndarray) -> np.ndarray:
    """Return the mean, from the sum of the survivors' integers.

    Refuse one that no model can take.
    """
    ring.check_sum(total)
    members, values = [cohort.seats[name] for name in cohort.present], np.empty(len(total), "<f4")
    layout = cohorts.layout(state)
    for number, (span, unit) in enumerate(zip(ring.spans(layout), cohort.units, strict=True)):
        weight = sum(selection.weight_in(member, number) for member in members)
        np.multiply(total[span], unit / weight, out=values[span], casting="same_kind")
    layout.checked_norm(values)
    return values


def is_ready(db: Connection, state: TaskState) -> bool:
    cohort = cohorts.load(db, state.name).cohort if state.task.secure.scheme else None
    return cohort is not None and cohort.phase == "merge" and not cohorts.is_outdated(state, cohort)


def merge(db: Connection, state: TaskState, model: np.ndarray) -> Merged:
    """Turn the cohort's sum, which must be ready, into a merge.

    The caller holds the task's lock.
    """
    record = cohorts.load(db, state.name)
    cohort = record.cohort
    assert cohort is not None
    members = {name: cohort.seats[name] for name in cohort.roster.survivors}
    updates = [member.entry.update for member in members.values()]
    total = sum(member.weight for member in members.values())
    merged = Merged(
        change=_with_statistics(db, state, cohort),
        trained=bool(updates[0].rounds),
        population=sum(member.population for member in members.values()),
        rounds=median_low(update.rounds for update in updates),
    )
    merged.sites = {name: member.weight for name, member in members.items()}
    merged.shares = {name: member.weight / total for name, member in members.items()}
    merged.steps = float(np.dot([u.steps for u in updates], list(merged.shares.values())))
    for name, member in members.items():
        share = merged.shares[name]
        staleness = _correct(db, state, model, merged.change, member, share)
        merged.contributors.append(
            {"name": name, "update": member.entry.ticket, "fresh": True, "staleness": staleness}
            | {"share": share, "clipped_to": member.clipped_to}
        )
    state.progress.merges += 1
    cohorts.dissolve(db, record)
    cohorts.save(db, state.name, record)
    return merged


def add_sums(db: Connection, state: TaskState, now: float) -> None:
    """Add the cohort's sum, which must be ready, to a solved task's total."""
    record = cohorts.load(db, state.name)
    cohort = record.cohort
    assert cohort is not None
    updates = {name: cohort.seats[name].entry.update for name in cohort.roster.survivors}
    added = blobs.floats(db, cohort.mean_blob).astype(float) * len(updates)
    summing.add_masked(db, state, updates, added, now)
    cohorts.dissolve(db, record)
    cohorts.save(db, state.name, record)


def waiting_for(db: Connection, state: TaskState, now: float) -> str | None:
    """Say what the task's cohort waits for, or return None if it forms no cohorts here."""
    settings = state.task.secure
    if not settings.scheme or selection.merges_regions(db):
        return None
    record = cohorts.load(db, state.name)
    note = f" ({record.problem})" if record.problem else ""
    if cohort := record.cohort:
        if cohort.phase in ("open", "merge"):
            return f"a cohort's sum to {cohort.phase}{note}"
        return (
            f"{first_names(cohort.awaited)} to {cohort.phase}, in a cohort of {len(cohort.seats)}"
        )
    joined = len(selection.candidates(db, state, record))
    wanted = f"a cohort of {settings.least} or more: {joined} have an update"
    if not (awaited := selection.awaited(db, state, record, now)):
        return wanted + note
    if joined >= settings.least and record.deadline:
        note = f", or the deadline in {max(0, record.deadline - now):.0f} s{note}"
    return f"{wanted}; waiting for {first_names(awaited)}{note}"


def _with_statistics(db: Connection, state: TaskState, cohort: Cohort) -> np.ndarray:
    """Return the cohort's mean. A statistic that it left out keeps its value in the last."""
    layout, kept = state.layout, f"secure/statistics/{state.name}"
    change, before = blobs.floats(db, cohort.mean_blob).copy(), blobs.floats(db, kept)
    for span, unit in zip(ring.spans(layout), cohort.units, strict=True):
        if before.size and not unit:
            change[span] = before[span.start - layout.trained : span.stop - layout.trained]
    blobs.put(db, kept, change[layout.trained :])
    return change


def _correct(
    db: Connection,
    state: TaskState,
    model: np.ndarray,
    step: np.ndarray,
    member: Member,
    share: float,
) -> int:
    """Add a stale update's pull to `step`, and return its staleness. Its base is public."""
    update, settings, size = member.entry.update, state.task.merge, state.layout.trained
    row = versions.find(db, state.name, update.base.publisher, update.base.number)
    if row is None or update.base == state.head:
        return 0
    if row.stored and update.rounds:
        pull = settings.pull if settings.algorithm.keeps_slots and update.rounds == 1 else 1.0
        base = versions.vector(db, state.name, row.hash)
        step[:size] += np.float32(share * pull) * (base[:size] - model[:size])
    return int(state.progress.position - row.position)
