"""Moves gateways' batches of trends into the cloud's tables, and asks for any that were lost."""

import logging
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import sqlalchemy as sa
from pydantic import BaseModel

from spanwise.federation import bulletins, reports
from spanwise.federation.trends import KIND, BandRun, Batch, Changes, Contents, Request, Run, Wanted
from spanwise.node.loops import Loop
from spanwise.node.store import backup, state
from spanwise.node.store.database import Connection, Database
from spanwise.node.store.schema import metadata
from spanwise.node.store.schema import reports as stored
from spanwise.signals import units

log = logging.getLogger(__name__)

channels = sa.Table(
    "trend_channels",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("gateway", sa.Text, nullable=False),
    sa.Column("structure", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("unit", sa.Text),  # as the sensor last sent it; null while there is no history
    sa.Column("latest", sa.JSON),
    sa.UniqueConstraint("gateway", "structure", "name"),
)

days = sa.Table(
    "trend_days",
    metadata,
    sa.Column("channel", sa.Integer, primary_key=True),
    sa.Column("day", sa.Integer, primary_key=True),
    sa.Column("si_unit", sa.Text, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

bands = days.to_metadata(metadata, name="trend_bands")
"""What was expected of a gauge, in the form of its days."""

HOUR = np.dtype([("min", "<f8"), ("mean", "<f8"), ("max", "<f8"), ("count", "<f4")])
"""One stored hour, in SI. A day's `data` is 24 of them, with a count of 0 where there is none."""

_EVERY_S = 0.5
_BATCHES_AT_ONCE = 20
_REMEMBERED = 2 * reports.BATCH
"""How many batches' numbers are kept, to know those of a call that was repeated."""
_REQUESTS = "trends/requests"
_MOST_POSTED = 20
"""Every node downloads the bulletin, so it holds only the newest requests. The rest wait."""
_WAITING = (
    sa.select(stored.c.origin, stored.c.key, stored.c.body)
    .filter_by(kind=KIND)
    .order_by(stored.c.received, stored.c.revision)
    .limit(_BATCHES_AT_ONCE)
)


class _Chain(BaseModel):
    """The numbers of a gateway's latest batches, in the order in which they were stored."""

    source: str = ""
    numbers: list[int] = [0]


def storing(database: Database) -> Loop:
    return Loop("trends", lambda: 0 if store_waiting(database) else _EVERY_S)


def store_waiting(database: Database) -> bool:
    """Store some of the batches that have come, and return whether there were any."""
    with database.read() as db:
        if not reports.holds(db, KIND) and _wanted(db) == _posted(db):
            return False
    with database.write() as db:
        state.put(db, "trends/lock", True)  # replicas take turns, so batches stay in order
        waiting = db.execute(_WAITING).all()
        for gateway, key, body in waiting:
            batch = Batch.read(body)
            if not (batch and key.isdecimal() and _take(db, gateway, int(key), batch)):
                log.warning("a batch of trends from %s cannot be read, and is dropped", gateway)
            db.execute(stored.delete().filter_by(kind=KIND, origin=gateway, key=key))
        if (wanted := _wanted(db)) != _posted(db):
            bulletins.post(db, KIND, wanted.model_dump())
    return bool(waiting)


def _posted(db: Connection) -> Wanted:
    return Wanted.read(bulletins.get(db, KIND)) or Wanted()


def _wanted(db: Connection) -> Wanted:
    newest = list(state.get(db, _REQUESTS, {}).values())[-_MOST_POSTED:]
    requests = {each["source"]: Request(**each) for each in newest}
    return Wanted(restored=backup.restored_at(db), requests=requests)


def _take(db: Connection, gateway: str, number: int, batch: Batch) -> bool:
    """Store a batch unless it is a repeat, and return whether it could be read."""
    key = f"trends/chain/{gateway}"
    chain = _Chain(**state.get(db, key, {}))
    if chain.source != batch.source:
        chain = _Chain(source=batch.source)
    if number in chain.numbers:
        return True
    if batch.answers or batch.after != chain.numbers[-1]:
        _update_request(db, gateway, number, batch, chain.numbers[-1])
    chain.numbers = [*chain.numbers, number][-_REMEMBERED:]
    state.put(db, key, chain.model_dump())
    if (contents := Contents.unpack(batch.data)) is None:
        return False
    for structure, changes in contents.structures.items():
        apply(db, gateway, structure, changes)
    return True


def _update_request(db: Connection, gateway: str, number: int, batch: Batch, last: int) -> None:
    """Ask for all since the last batch that both ends agree on, or drop a request that is met."""
    requests = state.get(db, _REQUESTS, {})
    before = requests.pop(gateway, None)
    if before and (before["source"] != batch.source or before["id"] == batch.answers):
        before = None
    if batch.after != last:
        after = min(batch.after, last, before["after"] if before else last)
        requests[gateway] = {"source": batch.source, "id": number, "after": after}
    elif before:
        requests[gateway] = before
    state.put(db, _REQUESTS, requests)


def apply(db: Connection, gateway: str, structure: str, changes: Changes) -> None:
    """Store what is new of one structure."""
    place = {"gateway": gateway, "structure": structure}
    known = {row.name: row._asdict() for row in db.execute(channels.select().filter_by(**place))}
    changed = {*changes.erased, *changes.latest, *changes.relearned}
    changed |= {run.channel for run in changes.runs} | {run.channel for run in changes.bands}
    for name in sorted(changed - known.keys()):
        added = channels.insert().values(name=name, **place).returning(channels)
        known[name] = db.execute(added).one()._asdict()
    for name in changes.erased:
        db.execute(days.delete().filter_by(channel=known[name]["id"]))
        known[name]["unit"] = None
    for name in (*changes.erased, *changes.relearned):
        db.execute(bands.delete().filter_by(channel=known[name]["id"]))
    for run in changes.runs:
        known[run.channel]["unit"] = run.unit
    for name, latest in changes.latest.items():
        known[name]["latest"] = latest.model_dump()
    if changed:
        rows = [known[name] for name in changed]
        update = channels.update().where(channels.c.id == sa.bindparam("of"))
        db.execute(
            update, [{"of": r["id"], "unit": r["unit"], "latest": r["latest"]} for r in rows]
        )
    _store_runs(db, days, [(known[run.channel]["id"], run) for run in changes.runs])
    kept = [run for run in changes.bands if run.channel not in changes.erased]
    _store_runs(db, bands, [(known[run.channel]["id"], run) for run in kept])


def _store_runs(db: Connection, table: sa.Table, runs: Iterable[tuple[int, Run | BandRun]]) -> None:
    new: dict[tuple[int, int], dict[int, tuple[float, ...]]] = defaultdict(dict)
    si_units = {}
    for channel, run in runs:
        si_units[channel] = units.si_unit(run.unit)
        values: Iterable[tuple[float, ...] | None] = run.values
        for hour, value in enumerate(values, run.hour):
            if value:
                *stats, count = value if len(value) == 4 else _as_hour(value[0], value[-1])
                si = (units.to_si(each, run.unit)[0] for each in stats)
                new[channel, hour // 24][hour % 24] = (*si, count)
    if not new:
        return
    touched = table.delete().where(sa.tuple_(table.c.channel, table.c.day).in_(list(new)))
    old = {
        (row.channel, row.day): row.data
        for row in db.execute(touched.returning(table))
        if row.si_unit == si_units[row.channel]
    }
    rows = []
    for (channel, day), hours in new.items():
        data = np.frombuffer(old.get((channel, day), bytes(24 * HOUR.itemsize)), HOUR).copy()
        data[list(hours)] = list(hours.values())
        row = {"channel": channel, "day": day, "si_unit": si_units[channel]}
        rows.append(row | {"data": data.tobytes()})
    db.execute(table.insert(), rows)


def _as_hour(least: float, greatest: float) -> tuple[float, ...]:
    return least, least / 2 + greatest / 2, greatest, 1
