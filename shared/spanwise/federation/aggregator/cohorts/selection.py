"""Who is in the next cohort, and on what terms."""

import math
import secrets
from collections.abc import Mapping

from spanwise.federation import versions
from spanwise.federation.aggregator import defences, quarantine, rounds, summing
from spanwise.federation.aggregator.cohorts import cohort as cohorts
from spanwise.federation.aggregator.cohorts.cohort import Cohort, CohortLog, Member, MemberHistory
from spanwise.federation.secure import ring, schemes
from spanwise.federation.secure.messages import Entry, Roster
from spanwise.federation.task_store import TaskState
from spanwise.node.access import accounts
from spanwise.node.store.database import Connection


def merges_regions(db: Connection) -> bool:
    return any(account.role == "region" and not account.revoked for account in accounts.every(db))


def eligible(db: Connection) -> set[str]:
    return {a.name for a in accounts.every(db) if not a.revoked} - quarantine.held(db)


def candidates(db: Connection, state: TaskState, record: CohortLog) -> dict[str, Entry]:
    """Return those who have trained or, if they are too few, those who bring only statistics."""
    allowed = eligible(db)
    usable = {
        name: entry
        for name, entry in sorted(record.entries.items())
        if name in allowed and _is_usable(db, state, name, entry)
    }
    trained = {name: entry for name, entry in usable.items() if entry.update.rounds}
    untrained = {name: entry for name, entry in usable.items() if name not in trained}
    enough = len(trained) >= min(state.task.secure.least, len(untrained))
    return trained if enough else untrained


def awaited(db: Connection, state: TaskState, record: CohortLog, now: float) -> list[str]:
    """Return the gateways to wait for. One with an outdated update is about to bring a newer."""
    ready = {name for name, entry in record.entries.items() if entry.update.base == state.head}
    if state.task.model.is_solved:
        ready = set(candidates(db, state, record))
    return [name for name in rounds.current(db, state, now).awaited if name not in ready]


def due(db: Connection, state: TaskState, record: CohortLog, now: float) -> float:
    if state.progress.finished or record.deadline is None:
        return math.inf
    if len(candidates(db, state, record)) < state.task.secure.least:
        return math.inf
    return record.deadline if awaited(db, state, record, now) else now


def convene(
    db: Connection, state: TaskState, record: CohortLog, now: float, holder_keys: list[bytes]
) -> None:
    holders = [schemes.keep_holder_key(db, key) for key in holder_keys]
    entries = candidates(db, state, record)
    members = _members(state, record, entries)
    deals = not holders
    record.entries, record.deadline = {}, None
    record.cohort = Cohort(
        task=state.name,
        roster=Roster(
            id=secrets.token_hex(16),
            members={name: entry.keys for name, entry in entries.items()},
            holders=holders,
            dealers=[] if deals else list(entries),
        ),
        seats=members,
        units=[
            _scale(state, members, span) for span in range(len(ring.spans(cohorts.layout(state))))
        ],
        epoch=state.head.epoch,
        phase="deal" if deals else "upload",
        deadline=now + cohorts.step_s(state),
    )


def is_safe_to_open(state: TaskState, members: Mapping[str, Member], span: int) -> bool:
    """Return whether a span's sum can be opened without giving one site away.

    A site's statistics seldom change, so two sums could differ by just one site's. If each sum
    holds `least` values that no earlier one held, every difference of sums holds as many.
    """
    return span == 0 or sum(s.news[span - 1] for s in members.values()) >= state.task.secure.least


def weight_in(member: Member, span: int) -> float:
    """Return a member's weight in a span. Statistics are weighed by the data's size alone."""
    return member.population if span else member.weight


def _members(
    state: TaskState, record: CohortLog, entries: Mapping[str, Entry]
) -> dict[str, Member]:
    """Return the members, weighed and clipped as in a plain merge, from what they state."""
    settings, members = state.task.merge, {}
    pasts = {name: record.past.setdefault(name, MemberHistory()) for name in entries}
    if state.task.model.is_solved:  # each brings only what the total lacks, and it is added whole
        return {
            name: Member(entry=e, weight=1, population=1, clipped_to=1, news=[True] * len(e.stamps))
            for name, e in entries.items()
        }
    for name, entry in entries.items():
        pasts[name].peak_norm = max(pasts[name].peak_norm, entry.norm)
    updates = {name: entry.update for name, entry in entries.items()}
    weights = defences.site_weights(updates, settings)
    populations = defences.populations(updates, settings)
    peak = defences.typical_length([past.peak_norm for past in pasts.values()], updates.values())
    longest, allowances = defences.longest_update(peak, settings), defences.allowances(updates)
    for name, entry in entries.items():
        members[name] = Member(
            entry=entry,
            weight=weights[name][name],
            population=populations[name],
            clipped_to=defences.clip_scale(entry.norm, longest * allowances[name]),
            news=[pasts[name].stamps.get(n) != stamp for n, stamp in enumerate(entry.stamps)],
        )
    return members


def _scale(state: TaskState, members: Mapping[str, Member], span: int) -> float:
    """Give each member its scale for the span, and return the unit of the sum."""
    factors = [weight_in(s, span) * (1 if span else s.clipped_to) for s in members.values()]
    unit = ring.unit(factors, [member.entry.peaks[span] for member in members.values()])
    included = is_safe_to_open(state, members, span)
    for member, factor in zip(members.values(), factors, strict=True):
        member.scales.append(factor / unit if included else 0.0)
    return unit if included else 0.0


def _is_usable(db: Connection, state: TaskState, name: str, entry: Entry) -> bool:
    base = entry.update.base
    if state.task.model.is_solved:
        return base.epoch == state.head.epoch and summing.is_next(db, state, name, entry.update)
    if base == state.head:
        return True
    row = versions.find(db, state.name, base.publisher, base.number)
    if row is None or not row.stored or versions.base_of(row) != base:
        return False
    limit = state.task.merge.max_staleness
    is_recent = limit is None or state.progress.position - row.position <= limit
    return is_recent and base.epoch == state.head.epoch
