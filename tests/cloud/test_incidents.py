from contextlib import closing

import pytest
from fastapi.testclient import TestClient

from spanwise.federation import reports
from spanwise.node.access import accounts
from spanwise.node.store.database import Database
from spanwise.node.web.server import create_app
from spanwise_cloud import incidents, order_routes
from spanwise_cloud.orders import Orders


def received(kind, bodies, location=None):
    database = Database(location)
    with database.write() as db:
        for at, (key, body) in enumerate(bodies.items()):
            posted = reports.Posted(origin="gateway", kind=kind, key=key, revision=1, body=body)
            reports.receive(db, "north", [posted], at)
    return database


def test_a_closed_incident_is_current_while_its_cause_remains():
    bodies = {
        "a": {"id": "a", "status": "closed", "active": False},
        "b": {"id": "b", "status": "closed", "active": True},
        "c": {"id": "c", "status": "open", "active": False},
    }
    with received("incident", bodies).read() as db:
        current = incidents.incidents(db, current=True)
        assert [row["id"] for row in incidents.incidents(db, status="closed")] == ["b", "a"]
    assert [(row["id"], row["gateway"]) for row in current] == [(k, "north/gateway") for k in "cb"]


def test_a_structures_incidents_are_found_whatever_its_name(database_url):
    names = ["pier 1", "pier 10", "50%_", 'Brücke "橋"']
    bodies = {str(n): {"structure": name, "summary": "pier 1"} for n, name in enumerate(names * 2)}
    with closing(received("incident", bodies, database_url)) as database, database.read() as db:
        for n, name in enumerate(names):
            found = incidents.incidents(db, structure=name)
            assert [row["id"] for row in found] == [str(n + 4), str(n)]
        assert [row["id"] for row in incidents.incidents(db, limit=3)] == ["7", "6", "5"]


def test_a_structure_not_heard_from_loses_a_good_grade_and_keeps_a_bad_one():
    bodies = {
        "a": {"state": "normal", "grade": "good", "rank": 0},
        "b": {"state": "changed", "grade": "alarm", "rank": 3},
    }
    with received("structure", bodies).read() as db:
        fresh, stale = (incidents.structures(db, now) for now in (60, 3600))
    assert [(row["state"], row["grade"]) for row in fresh + stale] == [
        ("normal", "good"),
        ("changed", "alarm"),
        ("no data", None),
        ("changed", "alarm"),
    ]


@pytest.mark.parametrize(
    ("kind", "route"), [("incident", "incidents"), ("structure", "structures")]
)
def test_an_owners_user_sees_only_that_owners_sites(kind, route):
    database = received(kind, {"a": {}})
    with database.write() as db:
        accounts.assign_owner(db, "north", "city")
        tokens = [
            accounts.create(db, owner, "reader", 0, owner=owner) for owner in ("city", "rail")
        ]
    http = TestClient(create_app("cloud", database, [incidents.router(database)]))
    for token, count, status in zip(tokens, (1, 0), (200, 404), strict=True):
        http.headers["Authorization"] = f"Bearer {token}"
        assert len(http.get(f"/v1/{route}").json()[route]) == count
        assert http.get(f"/v1/{route}/a").status_code == status


def test_a_structure_whose_gateway_is_gone_is_retired_until_it_is_reported_again():
    database, now = received("structure", {"a": {"state": "normal"}}), 3600
    dark = {"structure": "a", "status": "open", "active": True}

    def report(kind, body, revision):
        posted = reports.Posted(origin="gateway", kind=kind, key="a", revision=revision, body=body)
        with database.write() as db:
            reports.receive(db, "north", [posted], now)

    report("incident", dark, 1)
    with database.write() as db:
        token = accounts.create(db, "ann", "admin", 0)
    routers = [incidents.router(database, lambda: now)]
    routers.append(order_routes.router(Orders(database, lambda: now)))
    http = TestClient(create_app("cloud", database, routers))
    http.headers["Authorization"] = f"Bearer {token}"
    assert (
        http.post("/v1/structures/a/retire", json={"reason": "gone"}).json()["status"] == "waiting"
    )
    now = 3 * 86_400
    assert http.post("/v1/structures/a/retire", json={"reason": "gone"}).json()["by"] == "ann"
    assert http.get("/v1/structures").json() == {"structures": []}
    assert http.get("/v1/incidents?current=true").json() == {"incidents": []}
    report("structure", {"state": "normal"}, 2)
    assert http.get("/v1/structures/a").json()["state"] == "normal"
