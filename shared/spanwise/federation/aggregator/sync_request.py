"""One sync call: the offers that answer it, and what must be stored before they are sent."""

from functools import cache, partial

from spanwise.errors import Forbidden
from spanwise.federation import bulletins, heartbeats, reports, task_store, versions
from spanwise.federation.aggregator import rounds, slots
from spanwise.federation.aggregator.rounds import Participation
from spanwise.federation.sync import Answer, Call, Offer
from spanwise.federation.task_store import TaskHeads, TaskState
from spanwise.node.access import accounts
from spanwise.node.access.accounts import Account
from spanwise.node.store import backup, blobs
from spanwise.node.store.database import Connection

_SEEN_EVERY_S = 30.0


def has_returned(child: Account, now: float) -> bool:
    return abs(now - child.seen) > _SEEN_EVERY_S


class SyncBatch:
    """What the calls of one batch share. Each thing is read once, in the transaction `db`."""

    def __init__(self, db: Connection, now: float) -> None:
        self.db, self.now = db, now
        self.states = task_store.every(db)
        self.revision = task_store.current_revision(db)
        self.restored = backup.restored_at(db)
        self.fingerprint = bulletins.fingerprint(db)
        self.bulletins = cache(partial(bulletins.every, db))
        self.blob = cache(partial(blobs.read, db))
        self._routes: dict[tuple[str, frozenset[str], str], dict[str, int]] = {}

    def route(self, state: TaskState, held: frozenset[str], target: str) -> dict[str, int]:
        if (key := (state.name, held, target)) not in self._routes:
            self._routes[key] = versions.route(self.db, state, held, target)
        return self._routes[key]


class SyncRequest:
    """One sync call from a child.

    Constructing it writes nothing to the database. If it `has_news`, the answer must wait for
    `note` to be committed.
    """

    def __init__(self, batch: SyncBatch, child: Account, call: Call) -> None:
        if child.role != "region" and (call.tally or any(each.origin for each in call.reports)):
            raise Forbidden("only a region may relay the reports of other sites")
        self.child, self._call, self._now = child, call, batch.now
        self._states = [] if call.reports_only else batch.states
        self._room_bytes = call.enclose_bytes
        self._offers = {state.name: self._offer(batch, state) for state in self._states}
        newer = {state.name for state in self._states if state.definition.is_newer_than_0_1}
        self.answer = Answer(
            revision=batch.revision,
            now=batch.now,
            restored=batch.restored,
            offers={name: offer for name, offer in self._offers.items() if name not in newer},
            newer_offers={name: self._offers[name] for name in sorted(newer)},
            bulletins=None if call.bulletins == batch.fingerprint else batch.bulletins(),
            takes_updates=True,
        )
        known = rounds.participation_of(batch.db, child.name) if self._states else {}
        told = {state.name: self._participation(state) for state in self._states}
        self._changed = {task: new for task, new in told.items() if new != known.get(task)}
        self.toggled = any(
            new.idle != known.get(t, Participation()).idle for t, new in told.items()
        )
        """The child has fallen idle or woken, which is news for the others."""

    @property
    def has_news(self) -> bool:
        told = self._call.reports or self._call.tally or self._changed
        return bool(told) or has_returned(self.child, self._now)

    @property
    def may_move_a_round(self) -> bool:
        return self.toggled or any(each.kind != reports.STATUS for each in self._call.reports)

    def note(self, db: Connection) -> None:
        child, now = self.child, self._now
        accounts.mark_seen(db, child.name, now)
        reports.receive(db, child.name, self._call.reports, now)
        heartbeats.take_tally(db, child.name, self._call.tally, now)
        for task, participation in self._changed.items():
            rounds.note_participation(db, task, child.name, participation)
        if self.toggled or has_returned(child, now):  # either changes who a round waits for
            for state in self._states:
                self._offers[state.name].invited = rounds.is_invited(db, state, child, now)

    def _offer(self, batch: SyncBatch, state: TaskState) -> Offer:
        child_state = self._call.holdings.get(state.name)
        heads = TaskHeads(**{key: getattr(state.progress, key) for key in TaskHeads.model_fields})
        held, routes = frozenset(child_state.models if child_state else ()), {}
        for version in heads.versions():
            if version.hash not in held:
                routes[version.hash] = batch.route(state, held, version.hash)
                held |= {version.hash}
        enclosed = {}
        for part, size in (item for route in routes.values() for item in route.items()):
            if child_state and size <= self._room_bytes:
                enclosed[part] = batch.blob(versions.part_blob(state.name, part))
                self._room_bytes -= size
        slot = slots.find(batch.db, state.name, self.child.name)
        knows_definition = child_state and child_state.definition == state.definition.hash
        return Offer(
            definition=None if knows_definition else state.definition,
            standing=heads,
            routes=routes,
            enclosed=enclosed,
            invited=rounds.is_invited(batch.db, state, self.child, self._now),
            slot=slots.receipt_of(slot) if slot else None,
        )

    def _participation(self, state: TaskState) -> Participation:
        child_state = self._call.holdings.get(state.name)
        served = frozenset([state.progress.head.hash] if state.progress.head else [])
        # A node of release 0.1.0 never takes up a newer task, and must not be waited for. It may
        # hold the task as it was before its first model.
        is_newer = state.definition.is_newer_than_0_1
        if child_state is None:
            return Participation(is_newer, served)
        if is_newer and not child_state.bases and child_state.definition != state.definition.hash:
            return Participation(True, served)
        return Participation(
            child_state.idle, served.union(child_state.bases), child_state.allowance_bytes
        )
