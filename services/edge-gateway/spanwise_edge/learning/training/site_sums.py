"""A site's sums for a solved task: which of them may leave, and when they are sent.

Each class is kept as it last left, so one that has changed too little goes out as it was.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import BaseModel

from spanwise.federation import sums, task_store
from spanwise.federation.sums import FEWEST_RECORDINGS, Sums
from spanwise.federation.task_store import TaskState
from spanwise.federation.update import SumsHeader, Update
from spanwise.federation.uplink import pending
from spanwise.federation.uplink.outbox import Outbox
from spanwise.node.store import blobs
from spanwise.node.store import state as stored
from spanwise.node.store.database import Connection, Database
from spanwise_edge.learning.models.examples import Case
from spanwise_edge.learning.training.disclosure import Disclosures
from spanwise_edge.learning.training.sharing import Sharing
from spanwise_edge.learning.training.site_model import SiteModel

Recordings = dict[int, set[str]]
"""Recordings by the number of their class."""


class _Released(BaseModel):
    by_class: dict[int, Disclosures] = {}
    together: Disclosures = Disclosures()
    """Of the scatter, which all classes share."""

    def recordings(self) -> Recordings:
        return {label: each.latest for label, each in self.by_class.items()}


class _Sending(BaseModel):
    sequence: int = 0
    """Rises with each release."""
    urgent: bool = False
    offered: tuple[int, ...] = ()
    """Under secure aggregation: the terms on which sums were last offered."""
    kept: list[int] = []
    """Under secure aggregation: the releases that the aggregator's total may come to hold."""


class SiteSums:
    """Releases one task's sums at one gateway, and keeps its parent supplied with them."""

    def __init__(self, database: Database, sharing: Sharing, task: str) -> None:
        self._database = database
        self._sharing = sharing
        self._key = f"sums/{task}"
        self._released_key = f"statistics/{task}"

    def has_any(self, site_model: SiteModel) -> bool:
        """Return whether the site has sent sums, or has enough recordings to."""
        released = self._released()
        return bool(released.by_class or _changes(released, site_model.recordings_by_class()))

    def could_be_urgent(self, state: TaskState, cases: Sequence[Case]) -> bool:
        """Return whether these cases, before they are read, look as if they could not wait."""
        labels, found = getattr(state.task.model, "labels", ()), defaultdict(set)
        for case in cases:
            if case.label in labels:
                found[labels.index(case.label)].add(case.recording)
        enough = {label: own for label, own in found.items() if len(own) >= FEWEST_RECORDINGS}
        return _is_urgent(self._released().recordings(), enough)

    def release(self, state: TaskState, site_model: SiteModel, only_urgent: bool) -> bool:
        """Release the classes that have changed by enough, and return whether there were any."""
        released = self._released()
        before, changes = (
            released.recordings(),
            _changes(released, site_model.recordings_by_class()),
        )
        urgent = _is_urgent(before, before | changes)
        if not changes or (only_urgent and not urgent):
            return False
        rows, vectors = site_model.summed_rows() if len(site_model.data.train) else None, {}
        for label, recordings in changes.items():
            released.by_class.setdefault(label, Disclosures()).note(recordings)
            if rows and recordings:
                own = site_model.sums(rows.take(np.flatnonzero(rows.targets.numpy() == label)))
                alone = replace(own, counts=own.counts[:, [label]], totals=own.totals[:, [label]])
                vectors[label] = alone.vector()
        released.together.note(set().union(*(before | changes).values()))
        with self._database.write() as db:
            state = task_store.lock(db, state.name)
            for label in changes:
                blobs.delete(db, f"{self._key}/class/{label}")
                if label in vectors:
                    blobs.put(db, f"{self._key}/class/{label}", vectors[label])
            stored.put(db, self._released_key, released.model_dump(mode="json"))
            self._send_release(db, state, urgent)
        return True

    def resend(self, state: TaskState) -> None:
        """Send the last sums again if the parent lacks them. That discloses nothing new."""
        with self._database.read() as db:
            sending, outbox = self._sending(db), Outbox(db, state)
        if state.task.secure.scheme:
            is_lacking = outbox.state.counted != sending.sequence
            is_due = is_lacking and sending.offered != _terms(state, sending, outbox)
        else:
            is_due = outbox.must_resend
        if sending.sequence and is_due:
            with self._database.write() as db:
                state, sending.urgent = task_store.lock(db, state.name), True
                self._note_resent(db, state)
                self._send(db, state, sending)

    def _note_resent(self, db: Connection, state: TaskState) -> None:
        """Do what must be done before the last sums are sent again."""

    def _send_release(self, db: Connection, state: TaskState, urgent: bool) -> None:
        sending = self._sending(db)
        # After a restore from backup, the parent knows of releases that this site does not.
        sending.sequence = max(sending.sequence, Outbox(db, state).state.counted) + 1
        sending.urgent = urgent
        self._send(db, state, sending)

    def _send(self, db: Connection, state: TaskState, sending: _Sending) -> None:
        own = self._latest(db, state)
        header = SumsHeader(classes=own.counts.shape[1], urgent=sending.urgent)
        update = Update(base=state.head, weight=max(own.counts.sum(), 1), sums=header)
        if state.task.secure.scheme:
            own, since = self._addition(db, state, sending, own.about_zero())
            header = header.model_copy(update={"since": since})
            update = Update(base=state.head, weight=1, sums=header, sequence=sending.sequence)
        self._sharing.send(db, state, update, own.vector())
        stored.put(db, self._key, sending.model_dump(mode="json"))

    def _addition(
        self, db: Connection, state: TaskState, sending: _Sending, own: Sums
    ) -> tuple[Sums, int | None]:
        """Return what the aggregator's masked total lacks of `own`, and which sums it holds."""
        outbox, attempt = Outbox(db, state), pending.load(db, state.name).attempt
        counted, (classes, features) = outbox.state.counted, own.totals.shape[1:]
        sending.offered = _terms(state, sending, outbox)
        blobs.put(db, f"{self._key}/{sending.sequence}", own.vector())
        wanted = {counted, sending.sequence, *sending.kept[-1:]}
        wanted |= {attempt.entry.update.sequence or 0} if attempt else set()
        for sequence in set(sending.kept) - wanted:
            blobs.delete(db, f"{self._key}/{sequence}")
        sending.kept = sorted({*sending.kept, sending.sequence} & wanted)
        if not counted or counted not in sending.kept:
            return own, None if counted else 0
        vector = blobs.floats(db, f"{self._key}/{counted}")
        had = (len(vector) - sums.layout(0, classes, features).size) // (features + 1)
        before = Sums.of_vector(vector, sums.layout(1, had, features))
        return own.plus(before.widened(classes), -1), counted

    def _latest(self, db: Connection, state: TaskState) -> Sums:
        classes, features = state.layout.shapes[sums.WEIGHT]
        own = Sums.zeros(1, classes, features)
        for label in range(classes):
            if (vector := blobs.floats(db, f"{self._key}/class/{label}")).size:
                one = Sums.of_vector(vector, sums.layout(1, 1, features))
                own.counts[0, label], own.totals[0, label] = one.counts[0, 0], one.totals[0, 0]
                own.scatter[:] += one.scatter
        return own

    def _released(self) -> _Released:
        with self._database.read() as db:
            return _Released(**stored.get(db, self._released_key, {}))

    def _sending(self, db: Connection) -> _Sending:
        return _Sending(**stored.get(db, self._key, {}))


def _terms(state: TaskState, sending: _Sending, outbox: Outbox) -> tuple[int, ...]:
    """All that an offer of masked sums depends on. When any of it changes, the offer is void."""
    classes = state.layout.shapes[sums.BIAS][0]
    return sending.sequence, outbox.state.counted, outbox.state.recounts, state.head.epoch, classes


def _changes(released: _Released, present: Recordings) -> Recordings:
    """Return the classes that may leave as they now are, and have not yet."""
    before, changes = released.recordings(), {}
    for label in sorted({*before, *present}):
        own = present.get(label, set())
        own = own if len(own) >= FEWEST_RECORDINGS else set()
        earlier = released.by_class.get(label, Disclosures())
        if own != before.get(label, set()) and earlier.allows(own):
            changes[label] = own
    return changes if released.together.allows(set().union(*(before | changes).values())) else {}


def _is_urgent(before: Recordings, after: Recordings) -> bool:
    """Sums cannot wait if a class is new here, or has doubled, as while old labels are imported."""
    return any(own and len(own) >= 2 * len(before.get(label, ())) for label, own in after.items())
