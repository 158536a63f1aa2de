"""The only path by which what a site has learned leaves it."""

from collections.abc import Callable, Sequence

import numpy as np

from spanwise.errors import Conflict
from spanwise.federation import reports, task_store
from spanwise.federation.layout import Tensors
from spanwise.federation.report_types import Vote
from spanwise.federation.task_store import TaskHeads, TaskState
from spanwise.federation.tasks.task import Task
from spanwise.federation.update import Base, Update
from spanwise.federation.uplink.outbox import Outbox
from spanwise.node.store.database import Connection, Database
from spanwise_edge.learning.models.examples import Case, CaseSource, SiteData
from spanwise_edge.learning.training import admission, held_out
from spanwise_edge.learning.training.privacy import batches, ledger, releases
from spanwise_edge.learning.training.privacy.descent import PrivateDescent
from spanwise_edge.learning.training.privacy.releases import Gain
from spanwise_edge.learning.training.site_model import Preparer, SiteModel
from spanwise_edge.learning.training.trainer import Descent, Penalty


class Sharing:
    """The sender of one task's updates and votes at one gateway, under its privacy settings."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._unpaid: PrivateDescent | None = None
        self._looked_at: tuple[int, int] | None = None

    def renew(self, state: TaskState, source: CaseSource) -> bool:
        """Open a new budget if the last is spent and enough labels are new, and say whether."""
        if not state.task.privacy.by_record:
            return False
        with self._database.read() as db:
            budget = ledger.load(db, state)
        now = source.revision(), budget.earlier_updates + budget.updates
        if budget.updates_left or now == self._looked_at:
            return False
        opened = batches.turn_over(self._database, state, source.cases())
        self._looked_at = now
        return opened

    def shareable(self, site_model: SiteModel) -> SiteModel:
        """Return the site with only the data that may shape its next update."""
        if site_model.task.privacy.by_record:
            return batches.present_batch(self._database, site_model)
        return admission.admit(self._database, site_model)

    def obstacle(self, db: Connection, state: TaskState) -> str | None:
        """Return why nothing may be sent, if so. Sums are paid for when they are made, and may be
        sent again after that."""
        return (ledger.objection if state.task.model.is_solved else ledger.obstacle)(db, state)

    def site_data(self, task: Task, preparer: Preparer, cases: Sequence[Case]) -> SiteData:
        if task.privacy.by_record:
            return releases.site_data(self._database, task, preparer, cases)
        return preparer.site_data(
            cases, task.training, held_out.settle(self._database, task, cases)
        )

    def descent(
        self, site_model: SiteModel, seed: int, penalties: Sequence[Penalty] = ()
    ) -> Descent:
        """Return the descent for training whose result will be sent."""
        if not site_model.task.privacy.by_record:
            return Descent(
                site_model.kind,
                site_model.network,
                site_model.data.train,
                site_model.recipe,
                seed,
                penalties,
            )
        self._unpaid = PrivateDescent(site_model, self._ledger(site_model))
        return self._unpaid

    def send(self, db: Connection, state: TaskState, update: Update, vector: np.ndarray) -> None:
        """Pay for an update and queue it, in the caller's transaction.

        One that a rollback has overtaken is paid for too: what the site keeps of it may show later.
        """
        if obstacle := self.obstacle(db, state):
            raise Conflict(f"task {state.name!r} may not be shared: {obstacle}")
        if state.task.privacy.epsilon and not update.sums:
            descent, self._unpaid = self._unpaid, None
            update, vector = releases.update(db, state, update.base, vector, descent)
        if update.base.epoch == state.head.epoch:
            self.queue(db, state, update, vector)

    def queue(self, db: Connection, state: TaskState, update: Update, vector: np.ndarray) -> None:
        Outbox(db, state).put(update, vector)

    def gain(
        self, site_model: SiteModel, heads: TaskHeads, tensors: Callable[[Base], Tensors]
    ) -> Gain:
        """Return the gain behind a private vote. It runs the network, so it comes before `vote`."""
        if not site_model.task.privacy.by_record:
            return ()
        return releases.gain(self.shareable(site_model), self._ledger(site_model), heads, tensors)

    def vote(self, db: Connection, state: TaskState, vote: Vote, gain: Gain) -> None:
        if ledger.objection(db, state):
            vote = Vote(version=vote.version, no_worse=None)
        elif state.task.privacy.epsilon:
            vote = releases.vote(db, state, vote.version, gain)
        reports.post(db, Vote.KIND, state.name, vote.model_dump())

    def _ledger(self, site_model: SiteModel) -> ledger.Ledger:
        with self._database.read() as db:
            return ledger.load(db, task_store.get(db, site_model.task.name))
