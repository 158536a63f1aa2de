"""A site's sums for a solved task under ε. Each batch of labels is noised once, and added on."""

from collections.abc import Sequence

import numpy as np

from spanwise.federation import noised_sums, payload, sums, task_store
from spanwise.federation.sums import Sums
from spanwise.federation.task_store import TaskState
from spanwise.federation.tasks.privacy import VOTES_SHARE
from spanwise.node.store import blobs
from spanwise.node.store.database import Connection
from spanwise.settings import Settings
from spanwise_edge.learning.models.examples import Case
from spanwise_edge.learning.training.privacy import batches, releases
from spanwise_edge.learning.training.privacy import ledger as ledgers
from spanwise_edge.learning.training.privacy.accountant import accountant
from spanwise_edge.learning.training.site_model import SiteModel
from spanwise_edge.learning.training.site_sums import SiteSums


class _Noise(Settings):
    spread: float
    """The standard deviation of the noise in all the releases together."""


class PrivateSums(SiteSums):
    """Releases noised sums, and pays for them. Only the first are urgent."""

    def has_any(self, site_model: SiteModel) -> bool:
        return self._has_released() or self._is_enough(site_model)

    def could_be_urgent(self, state: TaskState, cases: Sequence[Case]) -> bool:
        return not self._has_released()

    def release(self, state: TaskState, site_model: SiteModel, only_urgent: bool) -> bool:
        is_first = not self._has_released()
        if (only_urgent and not is_first) or not self._is_enough(site_model):
            return False
        batch = self._sharing.shareable(site_model)
        rows, classes = batch.summed_rows(), state.layout.shapes[sums.BIAS][0]
        with self._database.write() as db:
            state = task_store.lock(db, state.name)
            if ledgers.obstacle(db, state):
                return False
            ledger = ledgers.load(db, state)
            spread = accountant(ledger.terms).noise(ledger.next_share * (1 - VOTES_SHARE))
            noised = noised_sums.release(
                rows.inputs.numpy(), rows.targets.numpy(), rows.groups, classes, spread
            )
            ledger.size = float(noised.counts.sum())
            ledger.charge_update(made_headway=True)
            batches.close(db, state.name, ledger, {*batch.data.units[0], *batch.data.units[1]})
            releases.record_spending(db, state, ledger)
            total, earlier = self._total(db, state)
            header = _Noise(spread=float(np.hypot(earlier, spread)))
            tensors = {name: v.astype("f4") for name, v in vars(total.plus(noised)).items()}
            blobs.put(db, f"{self._key}/noised", payload.pack(header, tensors))
            self._send_release(db, state, urgent=is_first)
        return True

    def _note_resent(self, db: Connection, state: TaskState) -> None:
        if not state.task.secure.scheme:  # the outbox counts it, though it is no new release
            ledger = ledgers.load(db, state)
            ledger.earlier_updates += 1
            ledgers.save(db, state.name, ledger)

    def _latest(self, db: Connection, state: TaskState) -> Sums:
        return noised_sums.repaired(*self._total(db, state))

    def _total(self, db: Connection, state: TaskState) -> tuple[Sums, float]:
        """Return all the releases added up, and the spread of their noise."""
        classes, features = state.layout.shapes[sums.WEIGHT]
        if not (kept := blobs.read(db, f"{self._key}/noised")):
            return Sums.zeros(1, classes, features), 0.0
        total = Sums(**{name: v.astype(float) for name, v in payload.read_tensors(kept).items()})
        return total.widened(classes), payload.read_header(_Noise, kept).spread

    def _has_released(self) -> bool:
        with self._database.read() as db:
            return self._sending(db).sequence > 0

    def _is_enough(self, site_model: SiteModel) -> bool:
        """Return whether the batch has enough units to train on.

        A later batch needs half as many, since it was counted before up to half was held out.
        """
        units = len(set(self._sharing.shareable(site_model).data.train.groups))
        return units * (1 + self._has_released()) >= site_model.task.privacy.fewest_units
