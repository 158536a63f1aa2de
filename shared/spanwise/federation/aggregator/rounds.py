"""Who is asked to train, and when a merge is due."""

import math
from dataclasses import dataclass

import sqlalchemy as sa

from spanwise.federation.aggregator import quarantine, slots
from spanwise.federation.aggregator.slots import participations
from spanwise.federation.layout import digest
from spanwise.federation.task_store import TaskState
from spanwise.federation.tasks.merge import Merge
from spanwise.node.access.accounts import NODE_ROLES, Account, accounts
from spanwise.node.store.database import Connection, upsert
from spanwise.node.store.prepared import Prepared

_CHILDREN = Prepared(
    sa.select(accounts.c.name, accounts.c.role, accounts.c.seen, participations.c.idle)
    .outerjoin(
        participations,
        (participations.c.child == accounts.c.name) & (participations.c.task == sa.bindparam("of")),
    )
    .where(accounts.c.revoked == sa.false(), sa.or_(*(accounts.c.role == r for r in NODE_ROLES)))
    .order_by(accounts.c.name)
)
_PARTICIPATIONS = Prepared(
    sa.select(participations).where(participations.c.child == sa.bindparam("child"))
)
_ALLOWANCE = Prepared(
    sa.select(sa.func.min(participations.c.allowance_bytes)).where(
        participations.c.task == sa.bindparam("of")
    )
)
_BASES = Prepared(
    sa.select(participations.c.bases).where(participations.c.task == sa.bindparam("of"))
)
_CLOCK_SLACK_S = 60.0


@dataclass(frozen=True)
class Participation:
    """What a child last said of a task."""

    idle: bool = False
    bases: frozenset[str] = frozenset()
    """The versions that must be kept for it."""
    allowance_bytes: float | None = None


@dataclass(frozen=True)
class Round:
    """The children that a task's next merge waits for, and its deadline."""

    settings: Merge
    arrived: list[str]
    awaited: list[str]
    """Invited children whose update would count towards the quorum."""
    missing: int
    deadline: float
    """Infinite until something is fresh."""
    too_few: bool = False
    """The rule needs more children than have ever sent an update."""

    def is_due(self, now: float) -> bool:
        return (
            bool(self.arrived) and not self.too_few and (self.missing <= 0 or now >= self.deadline)
        )

    def describe(self, now: float) -> str:
        if self.is_due(now):
            return "the merge that is due"
        if self.too_few:
            merge = self.settings
            return (
                f"updates from {merge.algorithm.least(merge)} children, which {merge.rule} needs "
                f"to withstand {merge.attackers or 0} attackers"
            )
        if not self.awaited:
            return "a connected site with labelled data"
        wanted = (
            f"{self.missing} more update{'s' * (self.missing > 1)} from {first_names(self.awaited)}"
        )
        if not self.arrived:
            return wanted
        return f"{wanted}, or the deadline in {self.deadline - now:.0f} s"


def first_names(names: list[str]) -> str:
    """Return the first few names, for a sentence."""
    return ", ".join(names[:8]) + (", …" if len(names) > 8 else "")


def current(db: Connection, state: TaskState, now: float) -> Round:
    settings, invited = _invitations(db, state, now)
    fresh = slots.fresh(db, state.name)
    if state.task.model.is_solved:
        # Sums come only with new labels, so nobody is waited for once there is a model.
        awaited = sorted(set(invited) - slots.children(db, state.name))
        missing = 0 if state.progress.rounds else len(awaited)
        if settings.quorum != "all":
            missing = min(missing, settings.quorum - len(fresh))
    elif settings.quorum == "all":
        # Counting a late update would leave its sender one version behind for good.
        counted = {slot.child for slot in fresh if slot.base_hash == state.head.hash}
        awaited = [child for child in invited if child not in counted]
        missing = len(awaited)
    else:
        counted = {slot.child for slot in fresh}
        awaited = [child for child in invited if child not in counted]
        missing = min(settings.quorum - len(counted), len(awaited))
    since = min((slot.fresh_since for slot in fresh), default=math.inf)
    # An arrival that lies ahead means that this clock was put back.
    deadline = now if now + _CLOCK_SLACK_S < since < math.inf else since + settings.deadline_s
    arrived, least = sorted(slot.child for slot in fresh), settings.algorithm.least(settings)
    if least > 1 and slots.count(db, state.name) < least:
        return Round(settings, arrived, awaited, missing, math.inf, too_few=True)
    return Round(settings, arrived, awaited, missing, deadline)


def is_invited(db: Connection, state: TaskState, child: Account, now: float) -> bool:
    if child.name in quarantine.held(db):
        return False
    if state.task.merge.sample == 1 or child.role == "region" or state.progress.head is None:
        return True
    return child.name in _invitations(db, state, now)[1]


def has_trainers(db: Connection, state: TaskState, now: float) -> bool:
    return len(_invitations(db, state, now)[1]) >= state.task.secure.least_trainers


def participation_of(db: Connection, child: str) -> dict[str, Participation]:
    return {
        row.task: Participation(row.idle, frozenset(row.bases.split()), row.allowance_bytes)
        for row in _PARTICIPATIONS.rows(db, {"child": child})
    }


def note_participation(db: Connection, task: str, child: str, participation: Participation) -> None:
    row = vars(participation) | {
        "task": task,
        "child": child,
        "bases": " ".join(participation.bases),
    }
    upsert(db, participations, row)


def least_allowance_bytes(db: Connection, task: str) -> float | None:
    """Return the worst link's allowance, since every child takes the same step to a version."""
    return _ALLOWANCE.scalar(db, {"of": task})


def forget(db: Connection, child: str) -> None:
    """Forget a child's part in tasks, after any call of its that is being stored."""
    db.execute(sa.select(accounts.c.name).where(accounts.c.name == child).with_for_update())
    db.execute(participations.delete().where(participations.c.child == child))


def bases_in_use(db: Connection, task: str) -> set[str]:
    """Return the hashes of the versions that children train on, however long they stay away."""
    served = " ".join(_BASES.scalars(db, {"of": task}))
    return set(served.split()) | slots.bases(db, task)


def _invitations(db: Connection, state: TaskState, now: float) -> tuple[Merge, list[str]]:
    children = _CHILDREN.rows(db, {"of": state.name})
    settings = state.task.merge_of(regions=any(child.role == "region" for child in children))
    held, absent_s = quarantine.held(db), settings.absent_after_s
    able = [c for c in children if not (c.idle or c.name in held or now - c.seen > absent_s)]
    if state.task.model.trained_by_gateways:  # a user's own client never says that it takes part
        able = [child for child in able if child.idle is not None]
    gateways = [child.name for child in able if child.role == "gateway"]
    if (sample := state.task.merge.sample) < 1 and state.progress.head:
        draw = f"{state.task.seed}/{state.head.publisher}/{state.head.number}"
        gateways.sort(key=lambda name: digest(f"{draw}/{name}".encode()))
        gateways = gateways[: max(1, round(sample * len(gateways)))]
    return settings, sorted(gateways + [child.name for child in able if child.role == "region"])
