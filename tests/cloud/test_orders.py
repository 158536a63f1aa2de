"""Orders at a cloud whose gateways `a` and `b` are played by hand."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from spanwise.errors import BadInput, Conflict
from spanwise.federation.orders import store
from spanwise.federation.orders.bodies import Remark
from spanwise.federation.orders.messages import MARK_HEADER, MOST_WAITING
from spanwise.federation.orders.site import SiteChange
from spanwise.federation.restoring import carried_over
from spanwise.node.access.accounts import Account
from spanwise.node.store.database import Database
from spanwise_cloud import orders
from support.reporting import report
from support.served import served_cloud
from support.servers import eventually

ON = {"version": "0.2.0", "office": ["orders"]}
ANN = Account("ann", "engineer")


def tell(cloud, gateway, kind, key, body, revision=1):
    posted = {"kind": kind, "key": key, "revision": revision, "body": body}
    reply = cloud.http(gateway).post("/v1/sync", json={"reports": [posted]})
    assert reply.is_success
    return reply


def arrive(cloud, gateway, heartbeat=ON):
    tell(cloud, gateway, "structure", f"span-{gateway}", {"state": "normal"})
    return tell(cloud, gateway, "status", "node", heartbeat)


def give(http, gateway, query=""):
    route = f"/v1/structures/span-{gateway}/conditions{query}"
    return http.post(route, json={"condition_class": "2"})


def fetch(cloud, gateway):
    return cloud.http(gateway).post("/v1/sync/orders", json={}).json()["orders"]


def test_an_order_wakes_reaches_and_is_settled_by_its_own_gateway_alone(cloud):
    admin = cloud.http()
    revision = [arrive(cloud, name) for name in "ab"][-1].json()["revision"]
    with ThreadPoolExecutor() as pool:
        own, other = (
            pool.submit(cloud.http(name).get, f"/v1/news?after={revision}&mark=&wait_s={wait_s}")
            for name, wait_s in (("a", 50), ("b", 3))
        )
        order = give(admin, "a").json()
    assert MARK_HEADER in own.result().headers and own.result().json() == {"revision": revision}
    assert (
        MARK_HEADER not in other.result().headers and other.result().elapsed.total_seconds() > 2.9
    )
    assert MARK_HEADER in arrive(cloud, "a").headers  # for a link too poor for long polls
    assert [each["id"] for each in fetch(cloud, "a")] == [order["id"]] and not fetch(cloud, "b")
    tell(cloud, "b", "order", order["id"], {"status": "refused"})
    tell(cloud, "a", "order", order["id"], {"status": "done"})
    eventually(lambda: admin.get(f"/v1/orders/{order['id']}").json()["status"] == "done")
    assert not fetch(cloud, "a")


def test_a_gateway_of_release_0_1_0_keeps_working_and_its_orders_are_refused(tmp_path):
    with served_cloud(tmp_path) as cloud:
        arrive(cloud, "a", {"counts": {}, "tasks": {}, "bytes_up": 0, "refused": {}})
        refused = give(cloud.http(), "a")
        assert refused.status_code == 409 and "runs Spanwise 0.1.0" in refused.json()["detail"]
        assert [o["status"] for o in cloud.http().get("/v1/orders").json()["orders"]] == ["refused"]
        assert cloud.http("a").get("/v1/news?after=0&wait_s=0.0").json().keys() == {"revision"}
        assert cloud.http("a").post("/v1/sync", json={"reports_only": True}).is_success


def test_an_engineer_orders_only_their_owners_sites_and_touches_no_account_or_task(tmp_path):
    with served_cloud(tmp_path) as cloud, cloud.client() as admin:
        for name in "ab":
            arrive(cloud, name)
        admin.request("PUT", "/v1/owners", json={"node": "a", "owner": "North"})
        nora = cloud.http(admin.add_account("nora", "engineer", "North"))
        eve = cloud.http(admin.add_account("eve", "engineer"))
        assert [give(nora, name).status_code for name in "ab"] == [202, 404]
        theirs = give(eve, "b").json()
        assert [each["by"] for each in nora.get("/v1/orders").json()["orders"]] == ["nora"]
        assert nora.get(f"/v1/orders/{theirs['id']}").status_code == 404
        assert nora.patch("/v1/site?gateway=b", json={"settings": {}}).status_code == 404
        assert nora.get("/v1/site?structure=span-b").status_code == 404
        assert [give(cloud.http(name), "a").status_code for name in ("reader", "a")] == [403, 403]
        assert eve.post("/v1/accounts", json={"name": "x", "role": "admin"}).status_code == 403
        task = {"name": "t", "model": {"kind": "tensors"}}
        assert eve.post("/v1/tasks", json=task).status_code == 403


def test_an_order_that_was_applied_just_before_it_expired_ends_as_done():
    now, database = 0, Database(None)
    queue = orders.Orders(database, lambda: now)
    order = queue.place(ANN, "north/a", "acknowledge", "i", Remark(), expires_s=10)
    now = 11
    queue.step()
    with database.write() as db:
        assert orders.get(db, ANN, order["id"])["status"] == "expired"
        report(db, "north/a", "order", order["id"], {"status": "done"}, now)
    queue.step()
    with database.read() as db:
        assert orders.get(db, ANN, order["id"])["status"] == "done"


def test_a_region_withholds_expired_orders_and_a_gateways_queue_is_bounded():
    queue = orders.Orders(Database(None), lambda: 0)
    for expires_s in range(1, MOST_WAITING + 1):
        queue.place(ANN, "north/a", "acknowledge", "i", Remark(), expires_s)
    with pytest.raises(Conflict, match="let it answer"):
        queue.place(ANN, "north/a", "acknowledge", "i", Remark())
    with queue.database.read() as cloud, Database(None).write() as region:
        store.copy(region, store.waiting_for(cloud, "north", (), 0))
        assert [o.expires for o in store.waiting_for(region, "a", (), 98).orders] == [99, 100]


def test_a_restore_over_a_cloud_keeps_the_orders_that_its_backup_lacks():
    queue = orders.Orders(Database(None), lambda: 0)
    order = queue.place(ANN, "a", "acknowledge", "i", Remark())
    with queue.database.write() as db:
        with carried_over(db, ()):
            db.execute(store.orders.delete())
        assert store.waiting_ids(db) == [order["id"]]


def test_an_order_that_could_not_travel_is_refused_at_once():
    nested = json.loads("[" * 200 + "]" * 200)
    change = SiteChange(settings={"mappings": [{"topic": "acme/x", "time_at": nested}]})
    with pytest.raises(BadInput, match="nests too deeply"):
        orders.Orders(Database(None), lambda: 0).place(ANN, "a", "change settings", "site", change)
