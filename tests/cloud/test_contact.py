"""A structure is good at the cloud only while its gateway is heard."""

import time

import pytest

from spanwise.federation import reports
from spanwise.federation.contact import Contacts
from spanwise.node.access import accounts
from spanwise.node.store.database import Database
from spanwise_cloud import incidents
from support.reporting import report, structure
from support.servers import eventually
from support.stack import running_stack

DAY_S = 86_400


@pytest.fixture
def db():
    with Database(None).write() as db:
        structure(db, "north/gateway", "bridge", 0)
        yield db


def grade(db, now):
    return incidents.structures(db, now)[0]["grade"]


@pytest.mark.parametrize(
    ("own", "regions", "lapse_s"),
    [
        ({"heartbeat_s": 5}, {"heartbeat_s": 180}, 15),
        ({"heartbeat_s": 180, "call_gap_s": 1000}, {}, 3000),
        ({"heartbeat_s": 5}, {"call_gap_s": 100}, 300),
        ({"heartbeat_s": 5, "offline_s": 7 * DAY_S}, {}, 15),
        ({}, {}, 180),
        ({"heartbeat_s": "never"}, {}, 180),
    ],
)
def test_good_lapses_after_three_missed_heartbeats_of_the_nodes_own_pace(db, own, regions, lapse_s):
    report(db, "north/gateway", "status", "node", own, 1000)
    report(db, "north", "status", "node", regions, 1000 + lapse_s)
    assert (grade(db, 1000 + lapse_s), grade(db, 1001 + lapse_s)) == ("good", None)


def test_a_revoked_nodes_structures_lapse_at_once(db):
    accounts.create(db, "north", "region", 0)
    report(db, "north/gateway", "status", "node", {"heartbeat_s": 60}, 0)
    assert grade(db, 1) == "good"
    accounts.revoke(db, "north")
    [row] = incidents.structures(db, 1)
    assert (row["grade"], row["state"]) == (None, "no data")
    assert "revoked" in row["reasons"][0]["text"]


def test_a_site_that_is_expected_to_be_offline_shows_what_was_last_known_and_is_not_overdue(db):
    report(db, "north/gateway", "status", "node", {"heartbeat_s": 60, "offline_s": 7 * DAY_S}, 0)
    [row] = incidents.structures(db, 3 * DAY_S)
    assert row["grade"] is None
    assert row["last_known"] == {"state": "normal", "grade": "good", "age_s": 3 * DAY_S}
    assert row["reasons"][0]["text"].endswith("offline for 7 days; last known: good, 3 days ago")
    overdue = [Contacts(db, days * DAY_S).of("north/gateway").overdue for days in (6.9, 7.1)]
    assert overdue == [False, True]


def test_a_heartbeat_that_waited_at_a_region_does_not_pass_for_a_new_one(db):
    with Database(None).write() as region:
        report(region, "gateway", "status", "node", {"heartbeat_s": 60}, time.time() - 3600)
        reports.receive(db, "north", reports.unsent(region), 10)
    assert Contacts(db, 10).of("north/gateway").silent_s == pytest.approx(3600, abs=60)
    assert grade(db, 10) is None


def test_a_stopped_gateway_is_out_of_contact_through_its_region(tmp_path, mosquitto):
    def gateway():
        nodes = stack.client().status()["nodes"]
        return next((node for node in nodes if node["name"] == "region-1/gateway-1"), {})

    with running_stack(tmp_path, 1, 1, mosquitto.port) as stack:
        eventually(lambda: gateway().get("in_contact"))
        stack.stop("gateway-1", kill=True)
        eventually(lambda: gateway()["overdue"])
        assert not gateway()["in_contact"]
        assert gateway()["status"]["version"]
