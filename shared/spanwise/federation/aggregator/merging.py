"""One merge: it reads the slots, applies the task's rule, and publishes the version.

What the codec leaves out stays here as the residual, and joins the next step.
"""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import sqlalchemy as sa

from spanwise.federation import payload, task_store, versions
from spanwise.federation.aggregator import defences, rounds, slots
from spanwise.federation.layout import Layout, digest
from spanwise.federation.rules import median
from spanwise.federation.rules.robust import FEWEST
from spanwise.federation.rules.rule import Reader, Slot
from spanwise.federation.task_store import TaskState
from spanwise.federation.tasks.merge import Merge
from spanwise.federation.update import Base, Update
from spanwise.node.store import blobs
from spanwise.node.store.database import Connection

# A tensor is wild beyond so many typical distances from the centre, plus so many of its lengths.
_DISTANCES = 4.0
_LENGTHS = 1.5
_LENGTHS_OF_A_PAIR = 8.0


def pool_statistics(
    db: Connection,
    state: TaskState,
    populations: Mapping[str, float],
    present: np.ndarray,
    settings: Merge,
) -> tuple[np.ndarray, dict[str, str]]:
    """The new statistics, and the children that were left out of them, with the reason."""
    layout, size = state.layout, len(present)
    if not size:
        return present, {}

    def reader(child: str) -> Reader:
        name, first = slots.blob(state.name, child), layout.trained
        return lambda start, stop: blobs.floats(db, name, first + start, first + stop)

    readers = {child: reader(child) for child in populations}
    if settings.algorithm.robust and len(readers) >= FEWEST:
        return median.of(list(readers.values()), size), {}
    wild = _wild(readers, layout, present) if settings.clip_lengths and len(readers) > 1 else {}
    kept = [child for child in readers if child not in wild] or list(readers)
    total = np.zeros(size)
    for child in kept:
        total += np.float64(populations[child]) * readers[child](0, size)
    return total / sum(populations[child] for child in kept), wild


def _wild(readers: Mapping[str, Reader], layout: Layout, present: np.ndarray) -> dict[str, str]:
    """They are left out and not clipped: a clipped mean and mean square may fit no data at all."""
    size = len(present)
    if len(readers) >= FEWEST:
        centre, lengths = median.of(list(readers.values()), size), _LENGTHS
    else:  # two cannot outvote each other, so the present statistics choose between them
        pair = [read(0, size) for read in readers.values()]
        centre = min(pair, key=lambda values: float(np.linalg.norm(values - present)))
        lengths = _LENGTHS_OF_A_PAIR
    spans = {
        name: slice(span.start - layout.trained, span.stop - layout.trained)
        for name, span in layout.spans.items()
        if span.start >= layout.trained
    }

    def norms(values: np.ndarray) -> np.ndarray:
        return np.array([np.linalg.norm(values[span].astype(float)) for span in spans.values()])

    distances = np.array([norms(read(0, size) - centre) for read in readers.values()])
    typical = np.quantile(distances, 0.5, axis=0, method="lower")
    limits = _DISTANCES * typical + lengths * norms(centre)
    children, names = list(readers), list(spans)
    return {
        children[child]: f"its {names[tensor]} is far from the others', and was left out"
        for child, tensor in np.argwhere((distances > limits) & (limits > 0))
    }


@dataclass
class Merged:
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
        """What the version says of its making."""
        names = ("contributors", "shares", "metrics", "suspects")
        return {name: getattr(self, name) for name in names}


def merge(
    db: Connection, state: TaskState, model: np.ndarray, settings: Merge, now: float
) -> Merged:
    """Needs the task's lock, and a fresh slot."""
    rows = slots.every(db, state.name)
    updates = {row.child: Update.model_validate_json(row.header) for row in rows}
    fresh = {row.child for row in rows if row.fresh_since is not None}
    fades = {
        row.child: 1.0 if row.child in fresh else defences.fade(now - row.arrived, settings)
        for row in rows
    }
    trained = any(updates[child].rounds for child in fresh)
    taken = [
        row
        for row in rows
        if bool(updates[row.child].rounds) == trained
        and (row.child in fresh or (settings.algorithm.keeps_slots and fades[row.child]))
    ]
    sites = defences.site_weights({row.child: updates[row.child] for row in taken}, settings)
    weights = {child: fades[child] * sum(sites[child].values()) for child in sites}
    peak = defences.typical_length([row.peak_norm for row in rows], updates.values())
    state.progress.typical_norm, longest = peak, defences.longest_update(peak, settings)
    inputs = _rule_inputs(db, state, taken, updates, weights, longest)
    if settings.clip_lengths and not settings.algorithm.robust:
        inputs = defences.clip_suspects(db, state, inputs, [row.norm for row in taken], updates)

    size, populations = state.layout.trained, defences.populations(updates, settings)
    change = np.zeros(model.shape, model.dtype)
    change[size:], wild = pool_statistics(db, state, populations, model[size:], settings)
    merged = Merged(change, trained, sum(n for c, n in populations.items() if c not in wild))
    influence: Sequence[float] = [slot.weight for slot in inputs]
    if trained:
        outcome = settings.algorithm.merge(inputs, model[:size], settings)
        merged.change[:size], influence = outcome.step, outcome.influence
        used = [updates[slot.child] for slot in inputs]
        defences.add_site_noise(merged.change[:size], state.task.privacy, used, influence)
        wild |= outcome.suspects
    merged.suspects = defences.note_suspects(db, state, inputs, wild, now)
    merged.rounds = round(sum(slot.weight * slot.rounds for slot in inputs))
    merged.steps = sum(slot.weight * slot.steps for slot in inputs)
    merged.metrics = _mean_metrics([(updates[s.child], s.weight) for s in inputs if s.fresh])
    total = sum(influence) or 1.0
    for row, slot, counted in zip(taken, inputs, influence, strict=True):
        merged.sites |= {site: fades[row.child] * w for site, w in sites[row.child].items()}
        merged.shares |= _site_shares(row.child, updates[row.child], counted / total)
        merged.contributors.append(_contributor(row, slot, counted / total))
    state.progress.merges += 1
    slots.mark_merged(db, state, rows)
    return merged


def _rule_inputs(
    db: Connection,
    state: TaskState,
    rows: list[sa.Row],
    updates: dict[str, Update],
    weights: dict[str, float],
    longest: float,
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

    total, allowances = sum(weights.values()), defences.allowances(updates)
    return [
        Slot(
            child=row.child,
            weight=weights[row.child] / total,
            delta=partial(read, slots.blob(state.name, row.child)),
            scale=defences.clip_scale(row.norm, longest * allowances[row.child]),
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
    """`model` is the head's vector, and `change` already holds the residual."""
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
