import time
from contextlib import closing

import pytest

from spanwise.federation import reports
from spanwise.node import retention
from spanwise.node.access import audit
from spanwise.node.store.database import Database
from support.reporting import incident, structure
from support.servers import eventually

OVER = {"status": "closed", "active": False}


@pytest.fixture
def database(database_url, monkeypatch):
    monkeypatch.setattr(retention, "ALWAYS_KEPT", 1)
    with closing(Database(database_url)) as database:
        yield database


def kept(database):
    with database.read() as db:
        return {report.key for report in reports.latest(db, "incident")}


def test_only_incidents_that_are_long_over_are_forgotten(database):
    old = time.time() - 11 * 86_400
    with database.write() as db:
        structure(db, "north/a", "span", old)
        incident(db, "north/a", "span", "long over", old, **OVER)
        incident(db, "north/a", "span", "no verdict", old, active=False)
        incident(db, "north/a", "span", "cause still there", old, status="closed")
        incident(db, "north/a", "span", "just over", old + 2 * 86_400, **OVER)
        incident(db, "north/a", "span", "newest", time.time(), **OVER)
    with retention.expiring(database, keep_days=10):
        eventually(lambda: len(kept(database)) < 5)
    assert kept(database) == {"no verdict", "cause still there", "just over", "newest"}
    with database.read() as db:
        assert len(reports.latest(db, "structure")) == 1


def test_the_audit_log_expires_but_no_clock_takes_the_newest_rows(database):
    with database.write() as db:
        for number in (1, 2, 3):
            audit.record(db, "ann", "add", str(number))
            incident(db, "a", "span", str(number), number, **OVER)
        retention.expire(db, before=0)
        assert len(audit.entries(db, 9)) == 3
        retention.expire(db, before=1e12)
        assert [entry["subject"] for entry in audit.entries(db, 9)] == ["3"]
    assert kept(database) == {"3"}
