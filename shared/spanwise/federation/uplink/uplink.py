"""One exchange with the parent: reports up, then updates up, then versions down."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from typing import Literal

from spanwise.errors import NotFound, SpanwiseError
from spanwise.federation import bulletins, reports, task_store, versions
from spanwise.federation.heartbeats import Tallier
from spanwise.federation.sync import Answer, Call, ChildState, EnclosedUpdate, Offer
from spanwise.federation.task_store import TaskState
from spanwise.federation.uplink import download, following, member, pending, sending
from spanwise.federation.uplink.outbox import Outbox
from spanwise.federation.uplink.pace import Pace, Pacing, Traffic
from spanwise.federation.uplink.parent import BudgetSpent, Parent
from spanwise.federation.uplink.sending import Sender
from spanwise.node.store.database import Clock, Connection, Database

_MODELS_NAMED = 16

News = Literal["tasks", "reports"]


class Uplink:
    """A child's exchanges with its parent.

    `adopted` runs in the transaction in which a new version from the parent becomes the head. It
    is told the head that went before, and prunes what this node no longer needs. `allowance_below`
    gives the largest step that this node's children want, if it has any.
    """

    def __init__(
        self,
        database: Database,
        parent: Parent,
        adopted: following.Adopted,
        allowance_below: Callable[[Connection, str], float | None] | None = None,
    ) -> None:
        self.database = database
        self.parent = parent
        self.failure: str | None = None
        """Why the last exchange failed, if it did."""
        self.revision = 0
        self.heartbeat: reports.Posted | None = None
        """The unsent status. It stays off the disk, which may be flash, or full."""
        self.tallier: Tallier | None = None
        """At a region, it tells of the heartbeats that are not forwarded."""
        self.told_idle: set[str] = set()
        """The tasks in which the parent knows that this node takes no part."""
        self.hurries_trends = True
        """Whether waiting trends are reason enough for a call. If not, they go with the next."""
        self._sending_trends = threading.Lock()
        self._adopted = adopted
        self._allowance_below = allowance_below
        self._may_enclose = False
        """Whether the parent takes updates within a sync call."""
        self._closed: set[str] = set()
        """Tasks that the parent has stopped or lost. Their updates wait."""
        self._put_off: dict[str, bool] = {}
        """Tasks with a version still to fetch, and whether it is awaited."""
        self.keep_pace(Pacing(every_s=0))

    def keep_pace(self, settings: Pacing, monotonic: Clock = time.monotonic) -> None:
        with self.database.read() as db:
            self.pace = Pace(db, settings, self.parent.meter, monotonic)

    @property
    def traffic(self) -> Traffic:
        return self.pace.traffic

    def exchange(self, is_current: bool = False) -> None:
        """Send reports and updates, and fetch versions.

        If the parent's last answer `is_current`, an update goes first, and the sync call waits a
        moment for the version that it may bring. A small update goes within that call.
        """
        try:
            has_sent, enclosing = self._send_unasked() if is_current else (False, {})
            enclosed = [sender.enclosed for sender in enclosing.values() if sender.enclosed]
            answer = self._sync(has_sent=has_sent, enclosed=enclosed)
            following.erase_deleted(self.database, self._closed - answer.offers.keys())
            for name, offer in answer.offers.items():
                state, sender = following.define(self.database, name, offer), enclosing.get(name)
                if sender and sender.is_answered_by(offer):
                    self._take(state, offer, sender)
                else:
                    self._transfer(state, offer, len(answer.offers), was_enclosed=bool(sender))
        except SpanwiseError as error:
            self.failure = str(error)
            raise
        self.failure, self.revision = None, answer.revision

    def _transfer(
        self, state: TaskState, offer: Offer, task_count: int, was_enclosed: bool
    ) -> None:
        """Send and fetch what one task's offer calls for, in calls of their own."""
        sending.send_first_model(self.database, self.parent, state, offer)
        is_open = state.name not in self._closed and not following.is_rolled_back(state, offer)
        if is_open or was_enclosed:  # an enclosed update may be the one that finished its task
            with self.database.read() as db:
                sender = self._sender(db, state)
            sender.observe(offer.slot)
            if is_open:
                sender.send(self.pace.allowance_bytes(upward=True, tasks=task_count))
        member.take_part(self.database, self.parent, self.pace, state)
        with suppress(BudgetSpent):
            self._receive(state, offer)

    def report(self) -> None:
        """Send only reports. Another thread may be in the middle of an exchange."""
        self._sync(reports_only=True)

    def news(self) -> News | None:
        """Return what a call is due for, on this node's account. Tasks need a whole exchange."""
        with self.database.read() as db:
            kinds = reports.unsent_kinds(db)
            if reports.VOTE in kinds or self._has_task_news(db):
                return "tasks"
        if not (self.hurries_trends and self.pace.trend_bytes() > 0):
            kinds.discard(reports.TREND)
        return "reports" if kinds or self.has_heartbeats() else None

    def has_news(self) -> bool:
        return self.news() is not None

    def has_heartbeats(self) -> bool:
        """Return whether this node's heartbeat, or a tally of its children's, is due."""
        return self.heartbeat is not None or bool(self.tallier and self.tallier.is_due)

    def _has_task_news(self, db: Connection) -> bool:
        if any(self.pace.may_fetch(*put_off) for put_off in self._put_off.items()):
            return True
        states = task_store.every(db)
        return {s.name for s in states if s.progress.idle} != self.told_idle or any(
            self._is_due(Outbox(db, state), state.name)
            or sending.first_model_is_waiting(db, state)
            or pending.has_news(db, state)
            for state in states
            if state.name not in self._closed
        )

    def refusals(self) -> dict[str, str]:
        """Return, by task, why the parent would not take the last update."""
        with self.database.read() as db:
            boxes = {state.name: Outbox(db, state).state for state in task_store.every(db)}
        return {name: box.refusal for name, box in boxes.items() if box.refusal}

    def _is_due(self, box: Outbox, task: str) -> bool:
        return bool(box.unsent) and self.pace.may_send(task, box.is_urgent)

    def _sender(self, db: Connection, state: TaskState) -> Sender:
        return Sender(self.database, self.parent, self.pace, state, Outbox(db, state))

    def _send_unasked(self) -> tuple[bool, dict[str, Sender]]:
        """Send the updates that are due, but for those that the next call can enclose.

        Return whether any was due, and the senders of those that are to be enclosed, by task.
        """
        with self.database.read() as db:
            if reports.unsent_kinds(db) - {reports.TREND}:  # reports go first
                return False, {}
            states = task_store.every(db)
            senders = [self._sender(db, s) for s in states if s.name not in self._closed]
        allowance = self.pace.allowance_bytes(upward=True, tasks=len(states))
        room_bytes = self.pace.enclose_bytes() if self._may_enclose else 0
        was_due, enclosing = False, {}
        for sender in senders:
            was_due |= sender.send(allowance, room_bytes)
            if update := sender.enclosed:
                enclosing[update.task] = sender
                room_bytes -= len(update.payload)
        return was_due, enclosing

    def _sync(
        self,
        reports_only: bool = False,
        has_sent: bool = False,
        enclosed: Sequence[EnclosedUpdate] = (),
    ) -> Answer:
        with_trends = self._sending_trends.acquire(blocking=False)  # or another thread has them
        if tallier := self.tallier if self.has_heartbeats() else None:
            tallier.begin()
        try:
            return self._call(reports_only, has_sent, enclosed, with_trends, tallier)
        except Exception:
            if tallier:
                tallier.retry()
            raise
        finally:
            if with_trends:
                self._sending_trends.release()

    def _call(
        self,
        reports_only: bool,
        has_sent: bool,
        enclosed: Sequence[EnclosedUpdate],
        with_trends: bool,
        tallier: Tallier | None,
    ) -> Answer:
        while True:
            with self.database.read() as db:
                states = [] if reports_only else task_store.every(db)
                queued = reports.unsent(db)
                # Heartbeats go last, since they say that all which came before is the present.
                is_last = len(queued) < reports.BATCH
                heartbeat = self.heartbeat if is_last else None
                trend_bytes, room = 0, reports.BATCH - len(queued) - 1
                if with_trends and room > 0 and all(r.kind != reports.URGENT for r in queued):
                    trends, trend_bytes = reports.unsent_trends(db, room, self.pace.trend_bytes())
                    queued += trends
                call = Call(
                    holdings={s.name: self._child_state(db, s, len(states)) for s in states},
                    bulletins=bulletins.fingerprint(db),
                    reports=[*queued, heartbeat] if heartbeat else queued,
                    tally=tallier.untold(db) if tallier and is_last else {},
                    reports_only=reports_only,
                    after=self.revision if has_sent else None,
                    enclose_bytes=self.pace.enclose_bytes() if has_sent else 0,
                )
            answer = self.parent.sync_with(call, enclosed) if enclosed else self.parent.sync(call)
            enclosed, self._may_enclose = (), answer.takes_updates
            answer.offers |= answer.newer_offers
            self.pace.carried_trends(trend_bytes)
            self.pace.called(answer.now)
            if not reports_only:
                self._check_for_restore(answer)
                self._closed = following.closed(call, answer)
                self.told_idle = {name for name, held in call.holdings.items() if held.idle}
                self._put_off = {}
            if self.heartbeat is heartbeat:
                self.heartbeat = None
            if tallier:
                tallier.told(call.tally)
            if queued or answer.bulletins is not None:
                with self.database.write() as db:
                    reports.mark_sent(db, queued)
                    if answer.bulletins is not None:
                        bulletins.replace(db, answer.bulletins)
                        task_store.advance_revision(db)
            if is_last:
                return answer

    def _check_for_restore(self, answer: Answer) -> None:
        """Send every report again if the parent has been restored, since it may lack them.

        A restore by another tool shows only as a revision that has fallen.
        """
        ledger = self.pace.ledger
        if answer.restored != ledger.parent_restored or answer.revision < ledger.parent_revision:
            with self.database.write() as db:
                reports.mark_all_unsent(db)
        ledger.parent_restored, ledger.parent_revision = answer.restored, answer.revision

    def _child_state(self, db: Connection, state: TaskState, task_count: int) -> ChildState:
        progress = state.progress
        bases = [update.base for update in Outbox(db, state).unsent] + [progress.anchor]
        if cut := download.interrupted(db, state.name):
            bases += cut.standing.versions()
        # Those that the parent may name again, or step from, come before this node's own.
        wanted = [version.hash for version in (*progress.versions(), progress.anchor) if version]
        models = dict.fromkeys(wanted + versions.stored_hashes(db, state.name))
        own = self.pace.allowance_bytes(upward=False, tasks=task_count)
        below = self._allowance_below(db, state.name) if self._allowance_below else None
        allowance = min(filter(None, (own, below)), default=None)
        return ChildState(
            definition=state.definition.hash,
            models=list(models)[:_MODELS_NAMED],
            bases=sorted({base.hash for base in bases if base}),
            idle=progress.idle,
            # Coarse, so that the parent need not store a new figure after every transfer.
            allowance_bytes=allowance and 2 ** (math.floor(4 * math.log2(allowance) + 1e-9) / 4),
        )

    def _receive(self, state: TaskState, offer: Offer) -> None:
        name, progress, heads = state.name, state.progress, offer.standing
        with self.database.read() as db:
            answered = Outbox(db, state).answered(offer.slot)
            cut = download.interrupted(db, name)
        if not (answered or following.news(progress, offer)):
            return
        urgent = progress.anchor is None or heads.orders != progress.orders
        is_first = not progress.rounds or bool(heads.stable and not progress.stable)
        is_news = heads.urgent > (progress.stable.number if progress.stable else 0)
        if offer.routes:
            awaited = self._put_off[name] = answered or is_first or is_news or cut is not None
            if not (urgent or self.pace.may_fetch(name, awaited)):
                return
        with nullcontext() if urgent else self.pace.budgeted():
            if cut and cut.standing.orders == heads.orders and cut.standing != heads:
                with suppress(NotFound):  # unless the parent has lost it
                    self._take(state, cut)
                    return  # the next call names the way on from there
            self._take(state, offer)
        self._put_off.pop(name, None)

    def _take(self, state: TaskState, offer: Offer, answered: Sender | None = None) -> None:
        """Fetch and adopt an offer's versions. The receipt for `answered` shares the commit."""
        downloader = download.Downloader(self.database, self.parent, self.pace, state, offer)
        if offer.standing.head:
            downloader.fetch()
        # A version can be fetched again, but children must not be served one that may vanish.
        with self.database.write(durable=self._allowance_below is not None) as db:
            if answered and offer.slot:
                answered.acknowledge(db, offer.slot)
            downloader.store(db)
            download.forget_interrupted(db, state.name)
            following.adopt(db, task_store.lock(db, state.name), offer, self._adopted)
            if offer.routes:
                # The first model comes once, and says nothing of what a round costs.
                routes = offer.routes.values() if state.progress.anchor else ()
                self.pace.fetched(state.name, sum(sum(route.values()) for route in routes))
                self.pace.save(db)
