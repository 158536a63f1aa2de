"""Holds what was acknowledged against what is stored.

Receipts are read off the wire, at the proxies. Merges are logged by triggers that this module adds
to each aggregator's database, so the check does not rest on the product's own account of them.
"""

import time
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import sqlalchemy as sa

from chaos.work import BLOCK_SAMPLES, TASKS
from spanwise.errors import SpanwiseError
from spanwise.federation import task_store, versions
from spanwise.federation.aggregator import slots
from spanwise.federation.layout import digest
from spanwise.federation.orders import store as order_store
from spanwise.federation.uplink.outbox import Outbox
from spanwise_edge.archive import Archive
from spanwise_edge.monitoring.store import actions_of
from support.sensors import T0

_LOG = "INSERT INTO witnessed VALUES ('{}', OLD.task, OLD.child, OLD.id);"
_EVENTS = {
    "merged": "OLD.fresh_since IS NOT NULL AND NEW.fresh_since IS NULL",
    "superseded": "OLD.fresh_since IS NOT NULL AND NEW.sequence > OLD.sequence",
}
_SETTLE_S = 60


@dataclass
class Findings:
    samples: int = 0
    updates: int = 0
    versions: int = 0
    orders: int = 0
    lost: int = 0
    doubled: int = 0
    gaps: int = 0
    corrupt: int = 0
    stuck: int = 0
    notes: list = field(default_factory=list)

    def add(self, kind, count, note):
        if count:
            setattr(self, kind, getattr(self, kind) + int(count))
            self.notes.append(f"{kind}: {count} {note}")


def install_witnesses(arena):
    for name in ("cloud", *arena.named("region")):
        database = arena.databases[name]
        with database.write() as db:
            db.exec_driver_sql(
                "CREATE TABLE witnessed (event TEXT, task TEXT, child TEXT, id TEXT)"
            )
            for event, condition in _EVENTS.items():
                action = f"BEGIN {_LOG.format(event)} END"
                if not database.is_sqlite:
                    db.exec_driver_sql(
                        f"CREATE FUNCTION {event}() RETURNS trigger LANGUAGE plpgsql "
                        f"AS $$ BEGIN {_LOG.format(event)} RETURN NULL; END $$"
                    )
                    action = f"EXECUTE FUNCTION {event}()"
                db.exec_driver_sql(
                    f"CREATE TRIGGER {event} AFTER UPDATE ON slots FOR EACH ROW "
                    f"WHEN ({condition}) {action}"
                )


def forget_a_merge(arena):
    """Sabotage: as if a version and the spending of its updates were separate commits."""
    with arena.databases["cloud"].write() as db:
        spent = "UPDATE slots SET fresh_since = arrived WHERE fresh_since IS NULL"
        return db.exec_driver_sql(spent).rowcount


def audit(arena, blocks, orders, injected, patience_s=_SETTLE_S):
    """Call it when the work and the faults have ended."""
    findings, deadline = Findings(), time.monotonic() + patience_s
    while (unsettled := _unsettled(arena, blocks, injected)) and time.monotonic() < deadline:
        time.sleep(0.2)
    findings.add("stuck", len(unsettled), f"still unsettled: {', '.join(unsettled)}")
    for place, name in enumerate(arena.named("gateway")):
        _samples(findings, Archive(arena.databases[name]), f"site-{place + 1}", blocks)
        kept, _ = Archive(arena.databases[name]).readings("bridge", "crack", 0, T0)
        findings.add("lost", injected.readings[name] - len(kept), f"slow readings at {name}")
        surplus = _stored(arena.databases[name], "readings", "tilt%") - injected.untimed[name]
        findings.add("lost" if surplus < 0 else "doubled", abs(surplus), f"untimed at {name}")
    findings.add("lost", len(arena.webhook.missing()), "events that the webhook refused")
    for name in ("cloud", *arena.named("region")):
        _updates(findings, arena, name)
    _orders(findings, arena, orders)
    for task in TASKS:
        _history(findings, arena, task)
    for name, database in arena.databases.items():
        _models(findings, name, database)
    return findings


def _unsettled(arena, blocks, injected):
    """Every queue must drain, and every node must reach the cloud's latest version."""
    unsettled, heads = [], set()
    for name, database in arena.databases.items():
        with database.read() as db:
            heads.add(tuple(state.progress.head for state in task_store.every(db)))
            if db.scalar(sa.text("SELECT count(fresh_since) FROM slots")):
                unsettled.append(f"updates at {name}")
            if order_store.waiting_ids(db):
                unsettled.append(f"orders at {name}")
        if name in arena.named("gateway") and _stored(database) < blocks * BLOCK_SAMPLES:
            unsettled.append(f"samples of {name}")
        if (
            name in injected.untimed
            and _stored(database, "readings", "tilt%") < injected.untimed[name]
        ):
            unsettled.append(f"untimed readings of {name}")
        if name != "cloud" and not _is_delivered(arena, name):
            unsettled.append(f"the last update of {name}")
    return unsettled + ["heads"] * (len(heads) > 1) + ["events"] * bool(arena.webhook.missing())


def _is_delivered(arena, child):
    with arena.databases[child].read() as db:
        queued = {state.name: Outbox(db, state).state.sequence for state in task_store.every(db)}
    with arena.databases[arena.stack.nodes[child].parent.name].read() as db:
        held = {task: slots.find(db, task, child) for task in queued}
    return all(slot and slot.sequence == queued[task] for task, slot in held.items())


def _samples(findings, archive, structure, blocks):
    count = blocks * BLOCK_SAMPLES
    record = archive.record(structure, T0, T0 + count / 100 + 1)
    numbers = record.samples[0] * 2**20
    right = np.count_nonzero(numbers == np.arange(len(numbers)) + round((record.start - T0) * 100))
    stored = _stored(archive.database)
    findings.samples += count
    findings.add("lost", count - right, f"samples of {structure}")
    findings.add("doubled", stored - right, f"samples of {structure}")


def _stored(database, table="blocks", sensors="deck"):
    own = f"SELECT id FROM streams WHERE sensor LIKE '{sensors}'"
    with database.read() as db:
        return db.scalar(sa.text(f"SELECT total(samples) FROM {table} WHERE stream IN ({own})"))


def _orders(findings, arena, acknowledged):
    """Each order that the cloud stored must have taken effect once, and in its turn."""
    with arena.databases["cloud"].read() as db:
        given = db.execute(order_store.orders.select().order_by("number")).all()
    findings.orders += len(given)
    findings.add("lost", len(set(acknowledged) - {row.id for row in given}), "orders at the cloud")
    findings.add("corrupt", sum(row.status == "refused" for row in given), "refused orders")
    for place, name in enumerate(arena.named("gateway")):
        structure = f"site-{place + 1}"
        asked = [row.body["condition_class"] for row in given if row.subject == structure]
        with arena.databases[name].read() as db:
            done = [each["condition_class"] for each in actions_of(db, structure, "condition")]
        findings.add("lost", (Counter(asked) - Counter(done)).total(), f"orders to {name}")
        findings.add("doubled", (Counter(done) - Counter(asked)).total(), f"orders to {name}")
        is_shuffled = sorted(asked) == sorted(done) and asked != done
        findings.add("corrupt", is_shuffled, f"sequence of orders to {name}")


def _witnessed(arena, name):
    with arena.databases[name].read() as db:
        return db.execute(sa.text("SELECT * FROM witnessed")).all()


def _updates(findings, arena, name):
    fates = Counter(row.id for row in _witnessed(arena, name))
    receipts = arena.receipts_from(name)
    taken = {receipt["id"] for receipt in receipts if receipt["outcome"] != "superseded"}
    findings.updates += len({receipt["id"] for receipt in receipts})
    findings.add("lost", len(taken - fates.keys()), f"updates at {name}")
    findings.add("doubled", sum(count - 1 for count in fates.values()), f"updates at {name}")


def _history(findings, arena, task):
    client = arena.stack.client()
    listed = client.versions(task, 10_000)
    findings.versions += len(listed)
    lineage = [(version["number"], version["parent"]) for version in listed]
    expected = [(0, None), *((number + 1, number) for number in range(listed[-1]["number"]))]
    findings.add("gaps", len(set(expected) ^ set(lineage)), f"versions of {task}")
    named = Counter(c["update"] for v in listed for c in v["contributors"] if c["fresh"])
    rows = _witnessed(arena, "cloud")
    merged = Counter(row.id for row in rows if (row.event, row.task) == ("merged", task))
    findings.add("lost", (merged - named).total(), f"merges of {task} that made no version")
    findings.add("doubled", (named - merged).total(), f"updates in two versions of {task}")
    served = digest(client.model(task, "latest").shared()[1])
    findings.add("corrupt", served != listed[-1]["hash"], f"model file of {task}")


def _is_whole(db, task, expected):
    try:
        weights = versions.vector(db, task, expected)
    except (SpanwiseError, OSError):
        return False
    return digest(weights) == expected and np.isfinite(weights).all()


def _models(findings, name, database):
    with database.read() as db:
        for task in TASKS:
            for expected in versions.stored_hashes(db, task):
                is_whole = _is_whole(db, task, expected)
                findings.add("corrupt", not is_whole, f"version of {task} at {name}")
        if database.is_sqlite:
            verdict = db.exec_driver_sql("PRAGMA integrity_check").scalar()
            findings.add("corrupt", verdict != "ok", f"database of {name}: {verdict}")
