"""A gateway's part in its cohorts. It can stop at any moment, and go on from its database."""

import logging
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from spanwise.errors import BadInput, Conflict, Forbidden, NotFound, TooLarge
from spanwise.federation.layout import digest
from spanwise.federation.payload import Bytes
from spanwise.federation.secure import messages, ring
from spanwise.federation.secure.messages import CohortView, Move, Roster
from spanwise.federation.task_store import TaskState
from spanwise.federation.uplink import pending
from spanwise.federation.uplink.pace import Pace
from spanwise.federation.uplink.parent import BudgetSpent, Parent
from spanwise.federation.uplink.pending import Attempt, PendingUpdates
from spanwise.node.store import blobs
from spanwise.node.store.database import Connection, Database

if TYPE_CHECKING:  # The schemes are imported when a task uses one, since they take 8 MB.
    from spanwise.federation.secure.schemes.scheme import Scheme

log = logging.getLogger(__name__)


def take_part(database: Database, parent: Parent, pace: Pace, state: TaskState) -> None:
    """Do all that the aggregator wants just now. Only a failed link is raised."""
    if state.task.secure.scheme:
        member = _Member(database, parent, pace, state)
        try:
            member.act()
        except (BadInput, Conflict, Forbidden, NotFound, TooLarge) as refusal:
            log.warning("an update of %s cannot be aggregated: %s", state.name, refusal)
            member.give_up()


class _Member:
    def __init__(self, database: Database, parent: Parent, pace: Pace, state: TaskState) -> None:
        self._database = database
        self._parent = parent
        self._pace = pace
        self._state = state
        self._settings = state.task.secure

    def act(self) -> None:
        with self._database.read() as db:
            held = pending.load(db, self._state.name)
        attempt, view = held.attempt, CohortView(wanted="nothing")
        if attempt is None and held.newest is None:
            return
        if attempt:
            view = self._ask(Move(ticket=attempt.entry.ticket, withdraw=bool(held.newest)))[0]
        if attempt and view.wanted in ("deal", "upload", "reveal"):
            self._answer(attempt, held.vector, view)
        elif view.wanted != "patience" and (attempt := self._renew(view.wanted == "join")):
            sums = self._ask(Move(ticket=attempt.entry.ticket, join=attempt.entry))[0].sums
            with self._pending_updates() as (_, now):
                now.offered = max(now.offered, sums + 1)
        if held.is_news:
            with self._pending_updates() as (_, now):
                now.is_news = now.newest not in (None, held.newest)

    def give_up(self) -> None:
        with self._pending_updates() as (db, held):
            blobs.delete(db, held.vector)
            held.attempt, held.is_news = None, held.newest is not None

    def _renew(self, unspent: bool) -> Attempt | None:
        """Make fresh keys for the newest update, or for the last if no sum has counted it."""
        from spanwise.federation.secure.schemes.masks import Masks

        with self._pending_updates() as (db, held):
            entry = held.attempt.entry if held.attempt and unspent else None
            if held.newest or not entry:
                blobs.delete(db, held.vector)
                entry = held.newest
                held.vector = pending.blob(self._state.name, entry) if entry else ""
            held.attempt = held.newest = None
            if entry:
                secret = secrets.token_bytes(32)
                announced = Masks.announce(secret) if self._settings.scheme == "masks" else b""
                fresh = {"ticket": secrets.token_hex(16), "keys": announced}
                held.attempt = Attempt(entry=entry.model_copy(update=fresh), secret=secret.hex())
        return held.attempt

    def _answer(self, attempt: Attempt, vector: str, view: CohortView) -> None:
        from spanwise.federation.secure.schemes.masks import Masks

        ticket, secret = attempt.entry.ticket, bytes.fromhex(attempt.secret)
        roster = self._accept(attempt, view)
        scheme = self._scheme(ticket, roster)
        if view.wanted == "upload":
            ring.check_headroom(view.scales, attempt.entry.peaks)
            with self._pace.budgeted(), suppress(BudgetSpent):
                self._upload(attempt, vector, scheme, view)
        elif not isinstance(scheme, Masks):
            raise BadInput(f"the scheme {self._settings.scheme} has no step {view.wanted!r}")
        elif view.wanted == "deal":
            self._ask(Move(ticket=ticket, letters=scheme.deal(view.name, secret)))
        else:
            self._ask(Move(ticket=ticket, shares=scheme.reveal(view.name, secret, view.letters)))

    def _upload(self, attempt: Attempt, vector: str, scheme: "Scheme", view: CohortView) -> None:
        ticket, layout = attempt.entry.ticket, attempt.entry.update.layout(self._state.layout)
        hide = scheme.hider(view.name, bytes.fromhex(attempt.secret))
        unsent = ring.pieces(layout.size, scheme.window)[view.pieces :]
        for number, piece in enumerate(unsent, view.pieces):
            self._parent.meter.room(1)
            with self._database.read() as db:
                values = blobs.floats(db, vector, piece.start, piece.stop)
            hidden = hide(number, ring.quantise(values, piece, layout, view.scales))
            if self._ask(Move(ticket=ticket, piece=number), [hidden])[0].wanted != "upload":
                return

    def _accept(self, attempt: Attempt, view: CohortView) -> Roster:
        """Refuse a roster that would expose anyone, and be bound to this one from now on."""
        roster = view.roster
        if roster is None or roster.members.get(view.name) != attempt.entry.keys:
            raise BadInput("the cohort's roster does not hold this gateway's keys")
        left = {"deal": roster.members, "upload": roster.dealers, "reveal": roster.survivors}
        present, needed = set(left[view.wanted]), self._settings.survivors_needed(len(left["deal"]))
        nested = set(roster.survivors) <= set(roster.dealers) <= set(roster.members)
        if not nested or view.name not in present or len(present) < needed:
            raise BadInput(f"the cohort has {len(present)} members left, and needs {needed}")
        terms = digest(f"{roster.model_dump_json()}{view.scales}".encode())
        with self._pending_updates() as (_, held):
            assert held.attempt is not None
            if held.attempt.answered.setdefault(view.wanted, terms) != terms:
                raise BadInput(f"the aggregator asked twice to {view.wanted}, on different terms")
        return roster

    def _scheme(self, ticket: str, roster: Roster) -> "Scheme":
        from spanwise.federation.secure import schemes

        if kind := schemes.HELD.get(self._settings.scheme):
            needed, most = kind.holders_needed(self._settings)
            if not needed <= len(set(roster.holders)) == len(roster.holders) <= most:
                raise BadInput(f"the cohort needs from {needed} to {most} different holders")
        for fingerprint in roster.holders:
            with self._database.read() as db:
                if schemes.holder_key(db, fingerprint):
                    continue
            key = b"".join(self._ask(Move(ticket=ticket, wanted_key=fingerprint))[1])
            if digest(key) != fingerprint:
                raise BadInput("a holder's key does not match its fingerprint")
            with self._database.write() as db:
                schemes.keep_holder_key(db, key)
        with self._database.read() as db:
            return schemes.scheme_for(db, self._settings, roster)

    @contextmanager
    def _pending_updates(self) -> Iterator[tuple[Connection, PendingUpdates]]:
        """Yield a transaction and the pending updates, which are saved as the block ends."""
        with self._database.write() as db:
            held = pending.load(db, self._state.name)
            yield db, held
            pending.save(db, self._state.name, held)

    def _ask(self, move: Move, parts: Sequence[Bytes] = ()) -> tuple[CohortView, list[bytes]]:
        message = messages.pack(move, parts)
        answer = self._parent.confer(self._state.name, message)
        self._pace.traffic.up += len(message)
        self._pace.traffic.down += len(answer)
        return messages.unpack(CohortView, answer)
