"""The root aggregator: every merge becomes a global version."""

from collections import Counter

import numpy as np

from spanwise.durations import DAY_S
from spanwise.federation import noised_sums, reports, sums, task_store, versions
from spanwise.federation.aggregator import label_audit, merging, quarantine, rounds
from spanwise.federation.aggregator.aggregator import Aggregator
from spanwise.federation.aggregator.merging import Merged
from spanwise.federation.aggregator.summing import Summed
from spanwise.federation.layout import Layout, digest
from spanwise.federation.model_file import ModelFile
from spanwise.federation.report_types import StatusReport
from spanwise.federation.task_store import Definition, TaskState
from spanwise.federation.tasks.merge import Merge
from spanwise.federation.update import CLOUD
from spanwise.node.access import audit
from spanwise.node.store import blobs
from spanwise.node.store.database import Clock, Connection, Database
from spanwise_cloud import optimiser, registry
from spanwise_cloud.gate import Gate


class Cloud(Aggregator):
    """The aggregator that publishes global versions, and promotes them to `stable`."""

    def __init__(self, database: Database, clock: Clock, keep_records: int | None = None) -> None:
        super().__init__(CLOUD, database, clock)
        self.keep_records = keep_records
        self._gate = Gate()

    def _begin(
        self,
        db: Connection,
        state: TaskState,
        first: ModelFile,
        layout: Layout,
        weights: np.ndarray,
        by: str,
    ) -> None:
        fixed = versions.fixed_part(state.task, first)
        state.definition = Definition(
            task=state.task, shapes=layout.shapes, fixed_hash=digest(fixed), fixed_bytes=len(fixed)
        )
        blobs.put(db, versions.part_blob(state.name, versions.FIXED), fixed)
        merging.publish(db, state, CLOUD, 0, weights, {"created": self.clock()})
        task_store.define(db, state)
        audit.record(db, by, "seed", state.name)

    def _deliver(
        self, db: Connection, state: TaskState, model: np.ndarray, merged: Merged, settings: Merge
    ) -> None:
        progress, size = state.progress, state.layout.trained
        if merged.trained:
            step = merged.change[:size]
            optimiser.apply(db, state.name, step, settings)
            moved = float(np.linalg.norm(step)) / max(float(np.linalg.norm(model[:size])), 1e-12)
            merged.metrics["relative_step"] = moved
            progress.rounds += 1
            progress.calm = progress.calm + 1 if moved < (state.task.stop.tolerance or 0) else 0
            progress.finished = registry.reason_to_stop(state)
        merging.add_residual(db, state, merged.change)
        record = merged.record() | {"created": self.clock()}
        merging.publish_change(db, state, CLOUD, model, merged.change, record)
        self._prune(db, state)

    def _deliver_sums(self, db: Connection, state: TaskState, summed: Summed) -> None:
        """Solve for the head, without the sites whose labels contradict the others'."""
        progress, now = state.progress, self.clock()
        privacy, labels = state.task.privacy, getattr(state.task.model, "labels", ())
        # The audit would take the noise of privacy for wrong labels.
        found = {} if privacy.epsilon else label_audit.by_means(summed.sums, labels)
        suspects = {site: reason for part, reason in found.items() for site in summed.parts[part]}
        quarantine.name_suspects(db, state, suspects, now)
        head = sums.solve(summed.sums, list(found))
        if privacy.epsilon:
            head = noised_sums.corrected(head, summed.sums, sum(map(len, summed.parts)), privacy)
        weights = state.layout.flatten(head)
        if digest(weights) == state.head.hash:  # as when a child has sent the same sums again
            return
        progress.rounds += 1
        progress.finished = registry.reason_to_stop(state)
        record = summed.record(list(found)) | {"suspects": suspects, "created": now}
        merging.publish(db, state, CLOUD, state.head.epoch, weights, record)
        if summed.urgent:
            progress.urgent = state.head.number
        self._prune(db, state)

    def _prune(self, db: Connection, state: TaskState) -> None:
        merging.prune(db, state, state.task.keep_versions, records=True)
        if self.keep_records:
            _thin(
                db, state.name, state.head.number - max(self.keep_records, state.task.keep_versions)
            )

    def _next_due(self, db: Connection, state: TaskState, now: float) -> float:
        return min(super()._next_due(db, state, now), self._gate.next_due(db, state, now))

    def _advance(self, db: Connection, state: TaskState, now: float) -> None:
        super()._advance(db, state, now)
        self._gate.advance(db, state, now)

    def waiting_for(self, db: Connection, state: TaskState) -> str:
        progress, lacking = state.progress, self._gate.waiting_for(db, state)
        if progress.finished and progress.candidate and not lacking:
            return f"votes on version {progress.candidate.number}"
        wanted = super().waiting_for(db, state)
        if not progress.finished and (reasons := _not_sharing(db, state.name)):
            is_stalled = not rounds.has_trainers(db, state, self.clock())
            wanted = f"a site that can share ({reasons})" if is_stalled else f"{wanted} ({reasons})"
        needs = lacking and f"promotion needs {lacking}"
        warnings = _left_in_stable(db, state), _too_old(db, state)
        return "; ".join(filter(None, (wanted, needs, *warnings)))


def _too_old(db: Connection, state: TaskState) -> str | None:
    """Return a warning if nodes of release 0.1.0, which state no version, cannot take the task."""
    if not state.definition.is_newer_than_0_1:
        return None
    found = reports.stating(db, reports.STATUS, "version", stated=False)
    old = {report.origin for report in found}
    return f"an upgrade at {_some(old)}, since release 0.1.0 cannot take it" if old else None


def _some(nodes: set[str]) -> str:
    return min(nodes) + f" and {len(nodes) - 1} more" * (len(nodes) > 1)


def _left_in_stable(db: Connection, state: TaskState) -> str | None:
    """Return a warning if the vote has kept a solved version that holds a site since taken out."""
    stable, candidate = state.progress.stable, state.progress.candidate
    if not (state.task.model.is_solved and stable) or stable == state.head or candidate:
        return None
    rows = (versions.find(db, state.name, CLOUD, each.number) for each in (stable, state.head))
    before, now = (set(row.record.get("shares", ()) if row else ()) for row in rows)
    if not (gone := before - now):
        return None
    return (
        f"the stable version still holds the sums of {_some(gone)}: to serve none of them, run "
        f"`spanwise model promote {state.name} {state.head.number}`"
    )


def _not_sharing(db: Connection, task: str) -> str:
    """Return the commonest reason that sites give for sending nothing, with how many give it."""
    found = reports.stating(db, reports.STATUS, "not_sharing")
    statuses = (StatusReport.read(report.body) for report in found)
    reasons = [why for s in statuses if s and task in s.tasks if (why := s.tasks[task].not_sharing)]
    # What follows a colon may differ by site, such as how many new labels each needs.
    for cause, count in Counter(why.partition(":")[0] for why in reasons).most_common(1):
        whole = {why for why in reasons if why.partition(":")[0] == cause}
        text = "".join(filter(str.isprintable, (min(whole) if len(whole) == 1 else cause)[:200]))
        return f"at {count} site{'s' * (count > 1)}: {text}"
    return ""


def _thin(db: Connection, task: str, number: int) -> None:
    """Drop an old version's record, unless it still matters or is the last of its day."""
    row, successor = (versions.find(db, task, CLOUD, n) for n in (number, number + 1))
    if row is None or successor is None or row.stored or "restores" in row.record:
        return
    was_promoted = row.record.get("gate", {}).get("verdict") == "promoted"
    if not was_promoted and row.record["created"] // DAY_S == successor.record["created"] // DAY_S:
        versions.forget(db, task, row)
