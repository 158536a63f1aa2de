"""Moves an aggregator's cohorts on. Holders are called with no transaction open."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from spanwise.errors import BadInput, Forbidden, SpanwiseError, Unavailable
from spanwise.federation import task_store
from spanwise.federation.aggregator.cohorts import cohort as cohorts
from spanwise.federation.aggregator.cohorts import phases, selection, unmask
from spanwise.federation.aggregator.cohorts.cohort import Cohort, CohortLog
from spanwise.federation.aggregator.cohorts.phases import advance, give_up, keep_mean
from spanwise.federation.secure import schemes
from spanwise.federation.secure.messages import Opening
from spanwise.federation.secure.schemes.masks import Masks
from spanwise.federation.secure.schemes.scheme import HeldScheme, Holder, Open
from spanwise.federation.task_store import TaskState
from spanwise.node.store import blobs
from spanwise.node.store.database import Clock, Connection, Database

_RETRY_S = 2.0

Change = Callable[[Connection, TaskState, CohortLog, float], None]


class Coordinator:
    """Takes each task's cohort through its phases.

    `holders` are by scheme. `moved` is called when there is news for members, or a sum.
    """

    def __init__(
        self,
        database: Database,
        clock: Clock,
        holders: Mapping[str | None, Sequence[Holder]],
        moved: Callable[[], None] = lambda: None,
    ) -> None:
        self._database = database
        self._clock = clock
        self._holders = holders
        self._moved = moved

    def tick(self) -> float:
        """Do whatever is due, and return when the next deadline falls."""
        with self._database.read() as db:
            names = [
                s.name for s in task_store.every(db) if s.task.secure.scheme and s.progress.head
            ]
        return min(map(self._tick, names), default=math.inf)

    def _tick(self, task: str) -> float:
        while True:
            with self._database.read() as db:
                state, record, now = (
                    task_store.get(db, task),
                    cohorts.load(db, task),
                    self._clock(),
                )
                if (due := phases.due(db, state, record, now)) > now:
                    return due
            try:
                self._step(state, record.cohort)
            except Unavailable as error:
                with self._database.write() as db:
                    task_store.lock(db, task)
                    record = cohorts.load(db, task)
                    record.problem, record.retry_at = (str(error)[:500], self._clock() + _RETRY_S)
                    cohorts.save(db, task, record)
                return record.retry_at
            self._moved()

    def _step(self, state: TaskState, cohort: Cohort | None) -> None:
        change: Change = advance
        if cohort is None:
            change = partial(selection.convene, holder_keys=list(self._reach(state)))
        elif cohort.phase == "open" and not cohorts.is_outdated(state, cohort):
            change = self._open(state, cohort)
        with self._database.write() as db:
            state, record = task_store.lock(db, state.name), cohorts.load(db, state.name)
            now = self._clock()
            # Asked again under the lock: a member or a replica may have acted meanwhile.
            if (
                _stage(record.cohort) == _stage(cohort)
                and phases.due(db, state, record, now) <= now
            ):
                change(db, state, record, now)
                cohorts.save(db, state.name, record)
                task_store.advance_revision(db)

    def _open(self, state: TaskState, cohort: Cohort) -> Change:
        try:
            mean = unmask.mean(state, cohort, self._total(state, cohort))
        except (BadInput, Forbidden) as error:
            return partial(give_up, reason=f"its sum could not be opened: {error}")
        except SpanwiseError as error:  # a token that a holder does not know can be put right
            raise Unavailable(str(error)) from None
        return partial(keep_mean, mean=mean)

    def _total(self, state: TaskState, cohort: Cohort) -> np.ndarray:
        opener, roster = self._opener(state, cohort), cohort.roster
        total = np.empty(cohorts.layout(state).size, "<i4")
        for number, piece in enumerate(cohorts.pieces(state)):
            size = piece.stop - piece.start
            asked = Opening(cohort=roster.id, survivors=roster.survivors, piece=number, size=size)
            total[piece] = opener(asked, self._pieces(cohort, number))
        return total

    def _opener(self, state: TaskState, cohort: Cohort) -> Open:
        with self._database.read() as db:
            scheme = schemes.scheme_for(db, state.task.secure, cohort.roster)
            if isinstance(scheme, Masks):
                told = [name for name in cohort.present if cohort.seats[name].done]
                return scheme.opener(
                    {n: cohorts.letters(db, cohort.blob(n, "reveal")) for n in told}
                )
        assert isinstance(scheme, HeldScheme)
        reached = self._reach(state)
        holders = {n: reached[key] for n, key in enumerate(scheme.holder_keys) if key in reached}
        needed, most = scheme.holders_needed(state.task.secure)
        if len(holders) < needed:
            kind = BadInput if len(reached) == most else Unavailable
            raise kind(f"{len(holders)} of the cohort's holders answer with the key that it used")
        return scheme.opener(holders)

    def _pieces(self, cohort: Cohort, number: int) -> Iterator[bytes]:
        for name in cohort.roster.survivors:
            with self._database.read() as db:
                piece = blobs.read(db, cohort.blob(name, number))
            if not piece:
                raise BadInput("the cohort has ended")  # at another replica
            yield piece

    def _reach(self, state: TaskState) -> dict[bytes, Holder]:
        """Return the holders that answer, by public key: one that is listed twice counts once."""
        settings = state.task.secure
        if settings.scheme not in schemes.HELD:
            return {}
        needed, most = schemes.HELD[settings.scheme].holders_needed(settings)
        reached, cause = {}, "name them under [secure] in this aggregator's config"
        for holder in self._holders.get(settings.scheme, ())[:most]:
            try:
                reached[holder.public_key()] = holder
            except SpanwiseError as error:
                cause = str(error)
        if len(reached) < needed:
            raise Unavailable(
                f"{settings.scheme} needs {needed} holders, and {len(reached)} answer: {cause}"
            )
        return reached


def _stage(cohort: Cohort | None) -> tuple[str, str] | None:
    return (cohort.roster.id, cohort.phase) if cohort else None
