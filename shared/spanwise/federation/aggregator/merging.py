"""One merge: it reads the slots, applies the task's rule, and publishes the version.

What the codec leaves out stays here as the residual, and joins the next step.
"""

import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import sqlalchemy as sa

from spanwise.federation import payload, task_store, versions
from spanwise.federation.aggregator import defences, quarantine, rounds, slots
from spanwise.federation.layout import digest
from spanwise.federation.rules.rule import Reader, Slot
from spanwise.federation.task_store import TaskState
from spanwise.federation.tasks.merge import Merge
from spanwise.federation.update import Base, Update
from spanwise.node.store import blobs
from spanwise.node.store.database import Connection


@dataclass
class Merged:
    """The result of one merge, and who contributed to it."""

    change: np.ndarray
    """The step of the trained part, followed by the new statistics."""
    trained: bool
    """False when only statistics came."""
    population: float
    sites: dict[str, float] = field(default_factory=dict)
    shares: dict[str, float] = field(default_factory=dict)
    steps: float = 1.0
    rounds: int = 0
    """Of local training, in the typical update."""
    contributors: list[dict[str, Any]] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    suspects: dict[str, str] = field(default_factory=dict)

    def record(self) -> dict[str, Any]:
        """Return what the version says of its making."""
        names = ("contributors", "shares", "metrics", "suspects")
        return {name: getattr(self, name) for name in names}


def merge(
    db: Connection, state: TaskState, model: np.ndarray, settings: Merge, now: float
) -> Merged:
    """Merge a task's slots. The caller holds the task's lock, and one slot must be fresh."""
    rows = slots.every(db, state.name)
    everyone = {row.child: _submission(row, settings, now) for row in rows}
    updates = {child: each.update for child, each in everyone.items()}
    trained = any(each.update.rounds for each in everyone.values() if each.fresh)
    taken = {
        child: each
        for child, each in everyone.items()
        if bool(each.update.rounds) == trained
        and (each.fresh or (settings.algorithm.keeps_slots and each.fade))
    }
    history = quarantine.load_history(db, state)
    screening = defences.screen(everyone, taken, history, settings, state.task.method.scaffold)
    state.progress.typical_norm = screening.typical_peak
    taken_rows = [row for row in rows if row.child in taken]
    inputs = _rule_inputs(db, state, taken_rows, updates, screening)

    size, populations = state.layout.trained, defences.populations(updates, settings)
    readers = {child: _statistics(db, state, child) for child in populations}
    statistics, flagged = defences.pool_statistics(
        readers, populations, state.layout, model[size:], settings
    )
    step = np.zeros(size, model.dtype)
    influence: Sequence[float] = [slot.weight for slot in inputs]
    population = sum(n for child, n in populations.items() if child not in flagged)
    if trained:
        outcome = settings.algorithm.merge(inputs, model[:size], settings)
        step, influence = np.require(outcome.step, model.dtype, ["C", "W"]), outcome.influence
        used = [updates[slot.child] for slot in inputs]
        defences.add_site_noise(step, state.task.privacy, used, influence)
        flagged |= outcome.suspects
    change = np.concatenate([step, statistics], dtype=model.dtype) if len(statistics) else step
    merged = Merged(change, trained, population)
    fresh = [child for child, each in taken.items() if each.fresh]
    merged.suspects, after = defences.judge(screening, fresh, flagged, state.progress.merges, now)
    quarantine.save_history(db, state, history, after)

    merged.rounds = round(sum(slot.weight * slot.rounds for slot in inputs))
    merged.steps = sum(slot.weight * slot.steps for slot in inputs)
    merged.metrics = _mean_metrics([(updates[s.child], s.weight) for s in inputs if s.fresh])
    total = sum(influence) or 1.0
    for row, slot, counted in zip(taken_rows, inputs, influence, strict=True):
        fade = taken[row.child].fade
        merged.sites |= {site: fade * w for site, w in screening.sites[row.child].items()}
        merged.shares |= _site_shares(row.child, updates[row.child], counted / total)
        merged.contributors.append(_contributor(row, slot, counted / total))
    state.progress.merges += 1
    slots.mark_merged(db, state, rows)
    return merged


def _submission(row: sa.Row, settings: Merge, now: float) -> defences.Submission:
    update, fresh = Update.model_validate_json(row.header), row.fresh_since is not None
    fade = 1.0 if fresh else defences.fade(now - row.arrived, settings)
    return defences.Submission(update, row.norm, row.peak_norm, fresh, fade)


def _statistics(db: Connection, state: TaskState, child: str) -> Reader:
    name, first = slots.blob(state.name, child), state.layout.trained
    return lambda start, stop: blobs.floats(db, name, first + start, first + stop)


def _rule_inputs(
    db: Connection,
    state: TaskState,
    rows: list[sa.Row],
    updates: dict[str, Update],
    screening: defences.Screening,
) -> list[Slot]:
    turn = threading.Lock()  # a rule's threads share the one connection

    def read(blob: str, start: int, stop: int) -> np.ndarray:
        with turn:
            return blobs.floats(db, blob, start, stop)

    @cache
    def base(version_hash: str) -> Reader | None:
        if version_hash == state.head.hash:
            return None
        return partial(read, versions.part_blob(state.name, version_hash))

    total = sum(screening.weights.values())
    return [
        Slot(
            child=row.child,
            weight=screening.weights[row.child] / total,
            delta=partial(read, slots.blob(state.name, row.child)),
            scale=screening.scales[row.child],
            base=base(row.base_hash),
            fresh=row.fresh_since is not None,
            staleness=state.progress.position - row.base_position,
            rounds=updates[row.child].rounds,
            steps=updates[row.child].steps,
        )
        for row in rows
    ]


def _mean_metrics(weighted: list[tuple[Update, float]]) -> dict[str, float]:
    found: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for update, weight in weighted:
        for name, value in update.metrics.items():
            found[name].append((value, weight))
    return {
        name: sum(value * weight for value, weight in pairs) / sum(weight for _, weight in pairs)
        for name, pairs in list(found.items())[:20]
    }


def _site_shares(child: str, update: Update, share: float) -> dict[str, float]:
    within = update.shares if sum(update.shares.values()) else update.sites
    total = sum(within.values())
    return {f"{child}/{site}": share * part / total for site, part in within.items()} or {
        child: share
    }


def _contributor(row: sa.Row, slot: Slot, share: float) -> dict[str, Any]:
    return {
        "name": row.child,
        "update": row.id,
        "bytes": row.size_bytes,
        "fresh": slot.fresh,
        "staleness": slot.staleness,
        "share": share,
        "clipped_to": slot.scale,
    }


def residual_blob(task: str) -> str:
    return f"residual/{task}"


def add_residual(db: Connection, state: TaskState, change: np.ndarray) -> None:
    residual = blobs.floats(db, residual_blob(state.name))[: state.layout.trained]
    change[: len(residual)] += residual


def publish_change(
    db: Connection,
    state: TaskState,
    publisher: str,
    model: np.ndarray,
    change: np.ndarray,
    record: dict[str, Any],
) -> None:
    """Publish `model`, the head's vector, plus `change`, which already holds the residual."""
    layout, parent = state.layout, state.head
    size = layout.trained
    compression = state.task.compression.within(rounds.least_allowance_bytes(db, state.name), size)
    if compression.codec == "none":
        change[:size] += model[:size]
        blobs.delete(db, residual_blob(state.name))
        publish(db, state, publisher, parent.epoch, change, record)
        return
    arrays = payload.encode(change, layout, compression)
    step = payload.pack(payload.Encoded(codec=compression.codec), arrays)
    weights = versions.apply_step(model, step, layout)
    blobs.put(db, residual_blob(state.name), change[:size] - (weights[:size] - model[:size]))
    publish(db, state, publisher, parent.epoch, weights, record)
    versions.add_step(db, state, parent.hash, state.head.hash, step)


def publish(
    db: Connection,
    state: TaskState,
    publisher: str,
    epoch: int,
    weights: np.ndarray,
    record: dict[str, Any],
) -> None:
    """Make `weights` the head. The caller saves `state`."""
    progress, parent = state.progress, state.progress.head
    state.layout.checked_norm(weights)
    if parent:
        progress.published += 1
        progress.position += 1
    version = Base(
        epoch=epoch, publisher=publisher, number=progress.published, hash=digest(weights)
    )
    progress.head = version
    versions.store(db, state.name, version.hash, weights)
    lineage = {"parent": parent.number if parent else None, "rounds": progress.rounds}
    versions.add(db, state, version, record | lineage)
    task_store.advance_revision(db)


def prune(db: Connection, state: TaskState, keep: int, records: bool) -> list[int]:
    return versions.prune(db, state, keep, rounds.bases_in_use(db, state.name), records)
