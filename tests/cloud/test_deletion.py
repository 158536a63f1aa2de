import pytest
import sqlalchemy as sa

from spanwise.errors import Conflict, NotFound
from spanwise.federation import deletion, task_store
from spanwise.node.store import schema
from spanwise_cloud import registry
from spanwise_edge.learning.training.privacy import ledger
from support.fleet import gateway, play, queue, tensor_fleet, tensor_task, zeros


def test_a_deleted_task_leaves_every_node_and_no_other_task_does():
    fleet = tensor_fleet("ab", regions=1, compression={"codec": "none"})
    with fleet.cloud.database.write() as db:
        registry.create(db, tensor_task(name="T"), "ann")
    fleet.cloud.seed("T", zeros().to_bytes(), "ann")
    play(fleet, {"a": (1, 1), "b": (1, 1)})
    queue(fleet, "a", 1)
    with fleet.cloud.database.write() as db:
        with pytest.raises(Conflict, match="stop it first"):
            registry.delete(db, "t", "ann", 0)
        registry.set_running(db, "t", False, "ann")
        registry.delete(db, "t", "ann", 0)
        with pytest.raises(Conflict, match="was deleted"):
            registry.create(db, tensor_task(), "ann")
    for node in (*fleet.regions, *fleet.gateways):
        node.uplink.exchange()
    for node in (fleet.cloud, *fleet.regions, *fleet.gateways):
        with node.database.read() as db:
            assert [state.name for state in task_store.every(db)] == ["T"]
            held = set(db.scalars(sa.select(schema.blobs.c.name)))
            assert held and all(name.startswith("part/T/") for name in held)
            assert set(db.exec_driver_sql("SELECT task FROM versions").scalars()) == {"T"}


def test_no_order_erases_what_a_gateway_has_spent_of_its_privacy():
    model = {"kind": "vibration", "labels": ["sound", "cracked"]}
    fleet, private = tensor_fleet("a"), tensor_task(model=model, privacy={"epsilon": 1})
    state = fleet.state()
    state.definition = task_store.Definition(task=private)
    with gateway(fleet, "a").database.write() as db:
        ledger.save(db, "t", ledger.load(db, state))
        deletion.erase(db, "t")
        assert [state.name for state in task_store.every(db)] == ["t"]


def test_a_task_is_deleted_over_rest_from_either_database(cloud):
    admin = cloud.client()
    admin.create_task({"name": "t", "model": {"kind": "tensors"}}, zeros().to_bytes())
    admin.request("POST", "/v1/tasks/t/stop")
    admin.delete_task("t")
    with pytest.raises(NotFound):
        admin.fetch("t", 0)
    assert admin.request("GET", "/v1/audit")["entries"][0]["action"] == "delete"
