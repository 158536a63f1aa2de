"""Chooses windows of a structure's baseline, to be its healthy reference where nobody labels."""

from collections.abc import Sequence

import numpy as np
import sqlalchemy as sa

from spanwise.monitoring.baseline import Baseline
from spanwise.monitoring.channels import MODES
from spanwise.node.store import state
from spanwise.node.store.database import Connection
from spanwise_edge.analysis.stored import first_time
from spanwise_edge.archive import Archive, Sensor
from spanwise_edge.learning.models.vibration.references import FEWEST_FOR_ALARMS, MOST_RECORDS
from spanwise_edge.monitoring import store


def revision(archive: Archive) -> tuple[int, ...]:
    """Return counts that change when a structure appears, or its baseline is frozen or given up."""
    counted = (
        sa.select(sa.func.count()).select_from(store.structures),
        sa.select(sa.func.count()).select_from(store.baselines).filter_by(group=MODES),
        sa.select(sa.func.count()).select_from(store.actions).filter_by(kind="baseline"),
    )
    with archive.database.read() as db:
        return tuple(db.scalar(query) or 0 for query in counted)


def starts(archive: Archive, sensors: Sequence[Sensor], window_s: float) -> list[float]:
    """Return the starts of windows of one structure's sensors, spread over its present baseline.

    They are chosen once and pinned, since the reference is learned from them at every start.
    """
    structure, names = sensors[0].structure, sorted({sensor.sensor for sensor in sensors})
    key = f"reference/{structure}/{window_s:g}/{','.join(names)}"
    with archive.database.read() as db:
        baseline, kept = _present_baseline(db, structure), state.get(db, key)
    if baseline is None:
        return []
    span = [baseline.start, baseline.end]
    if kept and kept["span"] == span:
        return kept["starts"]
    chosen = _spread(archive, structure, names, baseline, window_s)
    if len(chosen) < FEWEST_FOR_ALARMS:
        return []
    with archive.database.write() as db:
        archive.unpin_range(db, key)
        for t in chosen:
            archive.pin_range(db, structure, t, t + window_s, key)
        state.put(db, key, {"span": span, "starts": chosen})
    return chosen


def _present_baseline(db: Connection, structure: str) -> Baseline | None:
    """Return the latest baseline of the modes, or None while that is being learned."""
    asked = store.actions_of(db, structure, "baseline")
    return store.frozen(db, structure, asked[-1]["version"] if asked else 1).get(MODES)


def _spread(
    archive: Archive, structure: str, sensors: Sequence[str], baseline: Baseline, window_s: float
) -> list[float]:
    """Return starts spread over the baseline, each moved on to where there is raw data."""

    def with_data(t: float) -> float:
        return max(t, first_time(archive, structure, sensors, t))

    chosen: list[float] = []
    first, last = with_data(baseline.start), baseline.end - window_s
    for wanted in np.linspace(first, last, MOST_RECORDS).tolist() if first <= last else ():
        if (t := with_data(max(wanted, chosen[-1] + window_s) if chosen else wanted)) > last:
            break
        chosen.append(t)
    return chosen
