"""A structure's channels and their history at the cloud, in the form that a gateway gives."""

import math
from typing import Any

import numpy as np
import sqlalchemy as sa

from spanwise.errors import BadInput, Conflict, NotFound
from spanwise.federation import office, reports
from spanwise.federation.report_types import StructureReport
from spanwise.node.store.database import Connection
from spanwise.signals import units
from spanwise.signals.bins import BIN, Series, merge
from spanwise_cloud import incidents
from spanwise_cloud.trends import store

_LAPSED = "its gateway has not reported lately"


def names(db: Connection, gateway: str, structure: str) -> list[str]:
    """Return the name of every channel of a structure that has a history."""
    return sorted(row.name for row in _rows(db, gateway, structure) if row.unit is not None)


def channels(db: Connection, gateway: str, structure: str, now: float) -> list[dict[str, Any]]:
    """Return each channel with its latest value. None is judged while its gateway is silent."""
    body = reports.body_of(db, StructureReport.KIND, gateway, structure)
    report = StructureReport.read(body)
    rows = incidents.structures(db, now, structure)
    is_stale = all(row["stale"] for row in rows if row["gateway"] == gateway)
    latest = {row.name: row.latest for row in _rows(db, gateway, structure)}
    return [
        each.model_dump()
        | (latest.get(each.name) or {"unit": None, "value": None, "t": None})
        | ({"judged": False, "reason": _LAPSED} if is_stale and each.judged else {})
        for each in (report.channels if report else ())
    ]


def read(
    db: Connection,
    gateway: str,
    structure: str,
    channel: str,
    start: float = -math.inf,
    end: float = math.inf,
    most: int = 1000,
) -> Series:
    """Return the hours that touch a range, merged into at most `most` steps."""
    found = _find(db, gateway, structure, channel)
    bins = _hours(db, store.days, found, start, end)
    if len(bins) > most:
        since_s = bins["t"] - bins["t"][0]
        bins = merge(bins, np.floor(since_s * most / (since_s[-1] + 3600)))
    return Series.of(bins, found.unit)


def band(db: Connection, gateway: str, structure: str, channel: str, t: np.ndarray) -> Series:
    """Return the least and greatest value that were expected in each of the steps that begin at
    `t`, where the gateway has sent them."""
    found = _find(db, gateway, structure, channel)
    last_s = np.median(np.diff(t)) if len(t) > 1 else 3600
    bins = _hours(db, store.bands, found, t[0], t[-1] + last_s)
    return Series.of(merge(bins, t.searchsorted(bins["t"], "right")), found.unit)


def _hours(db: Connection, days: sa.Table, found: Any, start: float, end: float) -> np.ndarray:
    query = sa.select(days.c.day, days.c.data).order_by(days.c.day)
    query = query.filter_by(channel=found.id, si_unit=units.si_unit(found.unit))
    first, last = (int(np.clip(t / 86_400, -1e8, 1e8) // 1) for t in (start, end))
    rows = db.execute(query.where(days.c.day.between(first, last))).all()
    hours = np.frombuffer(b"".join(row.data for row in rows), store.HOUR)
    bins = np.empty(len(hours), BIN)
    bins["t"] = 3600.0 * np.add.outer([24 * row.day for row in rows], np.arange(24)).ravel()
    for name in ("count", "min", "mean", "max"):
        bins[name] = hours[name]
    return bins[(bins["count"] > 0) & (bins["t"] + 3600 > start) & (bins["t"] < end)]


def _rows(db: Connection, gateway: str, structure: str) -> list[Any]:
    query = store.channels.select().filter_by(gateway=gateway, structure=structure)
    return list(db.execute(query))


def _find(db: Connection, gateway: str, structure: str, channel: str) -> Any:
    """Return a channel's row. As at a gateway, a sensor's name alone means its only channel."""
    known = {row.name: row for row in _rows(db, gateway, structure) if row.unit is not None}
    for name in (channel, channel.removesuffix("/value"), channel.replace("/", ".", 1)):
        if name in known:
            return known[name]
    own = sorted(name for name in known if name.startswith(f"{channel}/"))
    if len(own) == 1:
        return known[own[0]]
    if own:
        raise BadInput(f"{channel} has several channels: choose one of {', '.join(own[:50])}")
    if why := office.why_off(db, gateway, "trends"):
        raise Conflict(why)
    raise NotFound(
        f"the cloud has no history of {channel[:200]!r} at {structure}; "
        f"its channels are: {', '.join(sorted(known)[:50]) or 'none yet'}"
    )
