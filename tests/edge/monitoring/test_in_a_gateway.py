"""The real gateway and cloud, over Mosquitto and HTTP."""

import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest
import uvicorn
from typer.testing import CliRunner

from spanwise.client import Client
from spanwise.errors import BadInput, Conflict, Forbidden, NotFound
from spanwise.mqtt import Broker, Publisher
from spanwise.node.access.accounts import hash_token
from spanwise.signals import wire
from spanwise.signals.types import Measurement
from spanwise_cli.main import app
from spanwise_cloud import service as cloud_service
from spanwise_cloud.config import CloudConfig
from spanwise_edge import service as gateway_service
from spanwise_edge.config import GatewayConfig
from support.sensors import T0, reading
from support.servers import eventually, free_port
from support.watching import ambient, receiver, record

START = None  # set for each test
ROLES = {"ann": "admin", "bob": "reader", "north": "gateway"}
CREDENTIALS = [{"name": n, "role": r, "token_sha256": hash_token(n)} for n, r in ROLES.items()]


@pytest.fixture(autouse=True)
def recent(monkeypatch):
    """Old data is never good, and a test may run long after it was collected."""
    monkeypatch.setitem(globals(), "START", time.time() // 60 * 60 - 1800)


@contextmanager
def served(running):
    with running as service:
        port = free_port()
        config = uvicorn.Config(service, port=port, log_config=None, timeout_graceful_shutdown=0.1)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run)
        thread.start()
        try:
            eventually(lambda: server.started)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.should_exit = True
            thread.join()


def publish(broker, minutes, modes_hz, tilt_mrad):
    with Publisher(broker) as publisher:
        for minute in minutes:
            at_s = START - T0 + 60 * minute
            samples = ambient(np.random.default_rng(minute), modes_hz)
            for item in (
                reading(at_s, 15 + minute / 100),
                reading(at_s, tilt_mrad, "tilt", "mrad"),
                Measurement("bridge", "deck", record(at_s, samples)),
            ):
                publisher.publish(*wire.encode(item, packed=True))


def incidents(client, **params):
    return client.request("GET", "/v1/incidents", params=params)["incidents"]


def state(client):
    structures = client.request("GET", "/v1/structures")["structures"]
    return [(each["state"], each["grade"]) for each in structures]


def test_a_drop_after_a_restart_reaches_the_webhook_and_the_cloud(mosquitto, tmp_path):
    broker = Broker(port=mosquitto.port)
    cloud_config = CloudConfig(data_dir=tmp_path / "cloud", credentials=CREDENTIALS)
    with receiver() as far_end, served(cloud_service.running(cloud_config)) as cloud_url:
        config = GatewayConfig(
            name="north",
            data_dir=tmp_path / "north",
            credentials=CREDENTIALS[:2],
            parent={"url": cloud_url, "token": "north"},
            ingest={"broker": broker},
            monitoring={"learn_s": 720, "survey_s": 480, "limits": [{"unit": "mrad", "above": 2}]},
            incidents={"webhooks": [far_end.hook]},
        )
        with served(gateway_service.running(config)) as url, Client(url, "ann") as ann:
            eventually(lambda: ann.request("GET", "/v1/ingest")["ready"])
            publish(broker, range(16), (3.1, 8.4), 1)
            eventually(lambda: state(ann) == [("normal", "good")])
            assert incidents(ann) == []
        publish(broker, range(16, 22), (3.0, 8.14), 1)  # the broker keeps these meanwhile
        with served(gateway_service.running(config)) as url, Client(url, "ann") as ann:
            [drop] = eventually(lambda: incidents(ann))
            assert drop["evidence"][-1]["expected"] == pytest.approx(8.4, rel=0.005)
            assert drop["evidence"][-1]["temperature_c"] == pytest.approx(15.2, abs=0.1)
            publish(broker, [22], (3.0, 8.14), 3)
            eventually(lambda: state(ann) == [("changed", "alarm")])
            operate(url, ann, drop["id"])
            eventually(lambda: "closed" in [event["event"] for event in far_end.events])
            with Client(cloud_url, "bob") as cloud:
                [closed] = eventually(lambda: incidents(cloud, status="closed"))
                eventually(lambda: state(cloud) == [("changed", "alarm")])
            assert "tilt broke its limit" in command(cloud_url, "incident", "list")
            assert "alarm" in command(cloud_url, "structure", "list")
            with pytest.raises(Conflict, match="at the gateway"):
                command(cloud_url, "incident", "acknowledge", drop["id"])
    assert (closed["id"], closed["gateway"], closed["verdict"]) == (
        drop["id"],
        "north",
        "confirmed",
    )
    assert far_end.events[0]["incident"]["id"] == drop["id"]


def operate(url, ann, incident_id):
    with Client(url, "bob") as bob, pytest.raises(Forbidden):
        bob.request("POST", "/v1/incidents/{}/acknowledge", incident_id)
    with pytest.raises(NotFound):
        ann.request("GET", "/v1/structures/{}", "tunnel")
    with pytest.raises(BadInput, match="reason"):
        ann.request("POST", "/v1/structures/bridge/baselines", json={})
    first, _ = ann.request("GET", "/v1/structures/bridge/tracked")["series"]
    at_15_c = first["envelope"]["temperature_c"].index(15)
    assert first["envelope"]["expected"][at_15_c] == pytest.approx(3.1, rel=0.005)
    assert ann.request("GET", "/v1/limits")["limits"][0]["channels"] == ["bridge/tilt"]
    channels = "/v1/structures/bridge/channels"
    eventually(lambda: ann.request("GET", channels)["channels"][-1]["value"] == 3)
    *_, tilt = ann.request("GET", channels)["channels"]
    assert tilt == {
        **{"name": "tilt", "role": "gauge", "unit": "mrad", "value": 3, "t": START + 1320},
        **{"judged": True, "reason": None},
    }
    metrics = ann._caller.call("GET", "/metrics").data.decode()
    assert 'spanwise_structure_grade{structure="bridge"} 3.0' in metrics
    assert "mode 2" in command(url, "incident", "show", incident_id)
    assert "acknowledged" in command(url, "incident", "acknowledge", incident_id)
    assert "as false-alarm" in command(url, "incident", "close", incident_id, "false-alarm")
    assert "acknowledged" in command(url, "incident", "withdraw", incident_id)
    assert "as confirmed" in command(url, "incident", "close", incident_id, "confirmed")
    command(url, "structure", "condition", "bridge", "三类")
    shown = command(url, "structure", "show", "bridge")
    assert "三类" in shown and "tilt broke its limit" in shown and "Baseline 1" in shown
    since = ["--from", time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(START + 960))]
    assert "baseline 2" in command(
        url, "structure", "rebaseline", "bridge", "--reason", "x", *since
    )
    [act] = ann.request("GET", "/v1/structures/bridge/baselines")["baselines"]
    assert (act["by"], act["from"]) == ("ann", START + 960)


def command(url, *words):
    result = CliRunner().invoke(app, [*words, "--url", url, "--token", "ann"])
    if result.exception:
        raise result.exception
    return result.stdout
