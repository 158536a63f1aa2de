"""Requests that share a transaction, and replicas that share a database."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import pytest
import safetensors.numpy

from spanwise.federation import payload, task_store, versions
from spanwise.federation.aggregator.aggregator import Aggregator
from spanwise.federation.aggregator.intake import Delivery
from spanwise.federation.aggregator.transfer import GroupCommit
from spanwise.federation.reports import DEEPEST
from spanwise.federation.sync import Call, ChildState
from spanwise.federation.task_store import TaskProgress
from spanwise.federation.tasks.compression import Compression
from spanwise.federation.update import Update
from spanwise.node.access import accounts
from spanwise.node.store.database import Database
from spanwise_cloud import registry
from spanwise_cloud.cloud import Cloud
from support.fleet import tensor_task, zeros
from support.served import served_cloud
from support.servers import eventually


def test_a_request_that_breaks_the_shared_transaction_fails_alone():
    async def ask():
        crowd = GroupCommit(lambda numbers: [6 // number for number in numbers])
        return await asyncio.gather(*map(crowd.join, (1, 0, 2)), return_exceptions=True)

    first, broken, last = asyncio.run(ask())
    assert (first, type(broken), last) == (6, ZeroDivisionError, 3)


@pytest.mark.parametrize(("depth", "status"), [(DEEPEST, 200), (DEEPEST + 1, 422), (400, 422)])
def test_a_report_too_deep_to_pass_on_is_refused(tmp_path, depth, status):
    body = {"in": reduce(lambda inner, _: [inner], range(depth - 1), 0)}
    report = {"kind": "status", "key": "node", "revision": 1, "body": body}
    with served_cloud(tmp_path) as cloud, cloud.http("a") as http:
        assert http.post("/v1/sync", json={"reports": [report]}).status_code == status


@pytest.mark.parametrize("kind", ["f4", "f8"])
def test_a_large_upload_is_kept_as_it_came_if_it_holds_the_vector_as_it_is(tmp_path, kind):
    change = np.arange(300_000, dtype=kind)
    with served_cloud(tmp_path, "a") as cloud, cloud.http("a") as http:
        first = safetensors.numpy.save({"w": np.zeros(len(change), "f4")})
        cloud.client().create_task({"name": "t", "model": {"kind": "tensors"}}, first)
        base = cloud.client().model("t", 0).description.version
        body = payload.pack(Update(base=base, weight=1), {"w": change})
        assert http.post("/v1/tasks/t/updates", content=body).status_code == 200
        eventually(lambda: cloud.client().task("t")["latest"])
        assert np.array_equal(cloud.client().model("t", 1).tensors["w"], change)
    files = [file.read_bytes() for file in tmp_path.glob("cloud.db-blobs/*")]
    assert (len(files), body in files) == (3, kind == "f4")


def test_small_payloads_of_a_large_model_are_not_decoded_all_at_once(tmp_path, monkeypatch):
    crowds, accept_all = [], Aggregator.accept_all

    def slowly(self, deliveries):
        crowds.append(len(deliveries))
        time.sleep(0.1)
        return accept_all(self, deliveries)

    monkeypatch.setattr(Aggregator, "accept_all", slowly)
    with served_cloud(tmp_path, "abcde") as cloud:
        first = safetensors.numpy.save({"w": np.zeros(400_000, np.float32)})
        cloud.client().create_task({"name": "t", "model": {"kind": "tensors"}}, first)
        model = cloud.client().model("t", 0)
        layout, vector = model.shared()
        header = Update(base=model.description.version, weight=1, codec="int8")
        body = payload.pack(header, payload.encode(vector + 1, layout, Compression(codec="int8")))

        def post(name):
            with cloud.http(name) as http:
                return http.post("/v1/tasks/t/updates", content=body).status_code

        with ThreadPoolExecutor(5) as pool:
            assert list(pool.map(post, "abcde")) == [200] * 5
    assert crowds == [1] * 5


def turn_idle(cloud, children):
    call = Call(holdings={"t": ChildState(definition="0" * 64, idle=True)})
    cloud.sync_all([(child, call) for child in children])


def deliver(cloud, children):
    with cloud.database.read() as db:
        state = task_store.get(db, "t")
        body = versions.model_file(db, state, state.head).update_to({"w": np.ones(4)}, 1)
    cloud.accept_all([Delivery(child, "t", body) for child in children])


def revoke(cloud, children):
    time.sleep(0.1)
    with cloud.database.write() as db:
        for child in children:
            cloud.forget(db, child.name)
            accounts.revoke(db, child.name)


def delete_task(cloud, _):
    time.sleep(0.35)
    with cloud.database.write() as db:
        task_store.save(
            db, replace(task_store.lock(db, "t"), progress=TaskProgress())
        )  # as if never begun
        registry.delete(db, "t", "ann", 0.0)


@pytest.mark.parametrize(
    ("other", "names"), [(turn_idle, "b"), (deliver, "ba"), (revoke, "a"), (delete_task, "")]
)
def test_replicas_take_their_locks_in_one_order(postgres, monkeypatch, other, names):
    mark_seen = accounts.mark_seen

    def slowly(db, name, now):
        mark_seen(db, name, now)
        time.sleep({"a": 0.2, "b": 0.3}[name])

    with closing(Database(postgres.new_database())) as database:
        cloud = Cloud(database, time.time)
        with database.write() as db:
            registry.create(db, tensor_task(), "ann")
            tokens = {name: accounts.create(db, name, "gateway", 0.0) for name in "ab"}
            child = {name: accounts.authenticate(db, token) for name, token in tokens.items()}
        cloud.seed("t", zeros().to_bytes(), "ann")
        cloud.sync(child["a"], Call())
        monkeypatch.setattr(accounts, "mark_seen", slowly)
        with ThreadPoolExecutor(2) as pool:
            start = partial(pool.submit, lambda act, who: act(cloud, [child[n] for n in who]))
            running = [start(turn_idle, "ab"), start(other, names)]
        assert [replica.exception() for replica in running] == [None, None]
