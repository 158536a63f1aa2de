"""A tunnel's gateway, over Mosquitto and HTTP, whose link is down for a week."""

import json
from contextlib import closing

import numpy as np

from spanwise.federation import task_store
from spanwise.federation.update import Update
from spanwise.federation.uplink.outbox import Outbox
from spanwise.mqtt import Broker, Publisher
from spanwise.signals import wire
from spanwise_edge import service
from spanwise_edge.archive import Archive
from spanwise_edge.config import GatewayConfig
from spanwise_edge.schema import open_database
from support.fleet import zeros
from support.proxy import Proxy
from support.sensors import T0, reading
from support.served import credentials, served_cloud, serving
from support.servers import eventually, free_port

RECORDS = 1500
TIMES_S = np.arange(RECORDS) * 403.25
TILTS_MRAD = np.where(np.arange(RECORDS) < 500, 1, 3) + np.sin(np.arange(RECORDS)) / 100


def publish(broker, records):
    with Publisher(broker) as publisher:
        for n in records:
            publisher.publish(*wire.encode(reading(TIMES_S[n], TILTS_MRAD[n], "tilt", "mrad")))


def breaches(client):
    found = client.request("GET", "/v1/incidents")["incidents"]
    return [incident["id"] for incident in found if incident["kind"] == "structure"]


def test_each_record_is_kept_once_at_its_own_time_and_the_incident_goes_up_first(
    mosquitto, tmp_path
):
    broker, port = Broker(port=mosquitto.port), free_port()
    with (
        served_cloud(tmp_path, ["tunnel"], listen={"port": port}) as served,
        served.client() as cloud,
        Proxy(port) as link,
    ):
        cloud.create_task({"name": "t", "model": {"kind": "tensors"}}, zeros().to_bytes())
        config = GatewayConfig(
            name="tunnel",
            data_dir=tmp_path / "tunnel",
            listen={"port": free_port()},
            credentials=credentials(),
            parent={"url": link.url, "token": "tunnel", "max_retry_s": 0.2},
            ingest={"broker": broker},
            monitoring={"limits": [{"unit": "mrad", "above": 2}]},
        )
        with closing(open_database(config.database_path)) as database:
            archive = Archive(database)
            with serving(service.running, config) as gateway, gateway.client() as admin:
                eventually(lambda: admin.request("GET", "/v1/ingest")["ready"])
                eventually(lambda: has_model(database))
                link.up = False
                with database.write() as db:
                    state = task_store.get(db, "t")
                    Outbox(db, state).put(Update(base=state.head, weight=1), np.ones(4, "f4"))
                publish(broker, range(700))
                [incident] = eventually(lambda: breaches(admin))
            publish(broker, range(690, RECORDS))  # the broker keeps these meanwhile
            with serving(service.running, config) as gateway, gateway.client() as admin:
                eventually(lambda: archive.counts()["readings"] >= RECORDS)
                assert breaches(admin) == [incident] and breaches(cloud) == []
                link.calls.clear()
                link.up = True
                eventually(lambda: cloud.task("t")["latest"] == 1)
            times, tilts = archive.readings("bridge", "tilt", T0, T0 + 7 * 86_400)
        assert breaches(cloud) == [incident]
    assert np.array_equal(times, T0 + TIMES_S) and np.allclose(1e3 * tilts, TILTS_MRAD)
    first = next(call for call in link.calls if call.method != "GET")
    sent = json.loads(first.body)["reports"]
    ahead = sent[: [report["key"] for report in sent].index(incident) + 1]
    assert {report["kind"] for report in ahead} == {"incident"}


def has_model(database):
    with database.read() as db:
        return any(state.progress.head for state in task_store.every(db))
