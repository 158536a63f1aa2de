"""One merge: reads the slots, applies the task's rule, and accounts for who counted."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import sqlalchemy as sa

from spanwise.aggregator import noising, slots, statistics, suspects, weighting
from spanwise.federation import versions
from spanwise.federation.tasks import TaskState
from spanwise.federation.update import Update
from spanwise.rules.rule import Reader, Slot
from spanwise.store import blobs
from spanwise.store.database import Connection
from spanwise.tasks.merge import Merge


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
        row.child: 1.0 if row.child in fresh else weighting.fade(now - row.arrived, settings)
        for row in rows
    }
    trained = any(updates[child].rounds for child in fresh)
    taken = [
        row
        for row in rows
        if bool(updates[row.child].rounds) == trained
        and (row.child in fresh or (settings.algorithm.keeps_slots and fades[row.child]))
    ]
    sites = weighting.site_weights({row.child: updates[row.child] for row in taken}, settings)
    weights = {child: fades[child] * sum(sites[child].values()) for child in sites}
    peak = weighting.typical_length([row.peak_norm for row in rows], updates.values())
    state.progress.typical_norm, longest = peak, weighting.longest_update(peak, settings)
    inputs = _rule_inputs(db, state, taken, updates, weights, longest)
    if settings.clip_lengths and not settings.algorithm.robust:
        inputs = suspects.restrain(db, state, inputs, [row.norm for row in taken], updates)

    size, populations = state.layout.trained, weighting.populations(updates, settings)
    change = np.zeros(model.shape, model.dtype)
    change[size:], wild = statistics.pool(db, state, populations, model[size:], settings)
    merged = Merged(change, trained, sum(n for c, n in populations.items() if c not in wild))
    influence: Sequence[float] = [slot.weight for slot in inputs]
    if trained:
        outcome = settings.algorithm.merge(inputs, model[:size], settings)
        merged.change[:size], influence = outcome.step, outcome.influence
        used = [updates[slot.child] for slot in inputs]
        noising.add(merged.change[:size], state.task.privacy, used, influence)
        wild |= outcome.suspects
    merged.suspects = suspects.note(db, state, inputs, wild, now)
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

    total, allowances = sum(weights.values()), weighting.allowances(updates)
    return [
        Slot(
            child=row.child,
            weight=weights[row.child] / total,
            delta=partial(read, slots.blob(state.name, row.child)),
            scale=weighting.clip_scale(row.norm, longest * allowances[row.child]),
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
