import hashlib
import hmac
import json
import queue
from dataclasses import replace

import pytest

from spanwise.errors import BadInput, Conflict, NotFound
from spanwise.federation.tasks.task import Task
from spanwise.mqtt import Broker, new_client
from spanwise_edge.archive import Archive
from spanwise_edge.incidents.finding import Evidence, Finding
from spanwise_edge.incidents.incident import Verdict
from spanwise_edge.incidents.notifier import IncidentSettings
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.schema import open_database
from support.watching import SECRET, Rig, receiver

DROP = Finding("桥", "change:modes", "structure", 200, "down 3%", source="vibration", since=100)
CRACK = replace(DROP, cause="cam", task="lining", frame="a" * 64, label="leak", source="camera")
TASKS = [
    Task(name="state", model={"kind": "vibration", "labels": ["ok", "bad"], "normal": "ok"}),
    Task(
        name="lining", model={"kind": "images", "labels": ["ok", "crack", "leak"], "normal": "ok"}
    ),
]


@pytest.fixture
def rig():
    return Rig(tasks=lambda: TASKS)


def opened(rig, finding=DROP):
    rig.incidents.raise_cause(finding)
    return rig.incidents.listed()[0].id


def steps(rig, incident_id):
    return [(step.event, step.by) for step in rig.incidents.get(incident_id).history]


def test_a_cause_has_one_incident_however_often_it_comes_and_goes(rig):
    first = opened(rig)
    assert opened(rig) == first
    rig.incidents.acknowledge(first, "ann")
    for _ in range(2):
        rig.incidents.clear_cause("桥", "change:modes")
    assert opened(rig) == first and rig.incidents.get(first).status == "open"
    assert steps(rig, first) == [
        ("opened", None),
        ("acknowledged", "ann"),
        ("cleared", None),
        ("recurred", None),
    ]


@pytest.mark.parametrize(("cause", "end"), [("sensor:a1", 9000), ("event:7", 200)])
def test_a_cause_lasts_until_it_clears_but_an_event_is_over_before_that(rig, cause, end):
    incident_id = opened(rig, replace(DROP, cause=cause))
    rig.incidents.clear_cause("桥", cause, 9000)
    assert rig.incidents.get(incident_id).for_cloud()["episode_spans"] == [[100, end, "warning"]]


def test_a_closed_cause_pages_again_only_when_it_worsens_or_returns(rig):
    first = opened(rig)
    rig.incidents.close(first, "ann", Verdict(verdict="inconclusive"))
    assert opened(rig) == first
    assert rig.incidents.get(first).status == "closed"
    assert opened(rig, replace(DROP, worse=True)) == first
    assert rig.incidents.get(first).status == "open"
    rig.incidents.close(first, "ann", Verdict(verdict="inconclusive"))
    rig.incidents.clear_cause("桥", "change:modes")
    assert opened(rig) != first


def test_steps_out_of_order_are_refused(rig):
    incident_id = opened(rig)
    with pytest.raises(Conflict, match="no verdict"):
        rig.incidents.withdraw(incident_id, "ann")
    rig.incidents.close(incident_id, "ann", Verdict(verdict="confirmed"))
    with pytest.raises(Conflict, match="withdraw it"):
        rig.incidents.close(incident_id, "bob", Verdict(verdict="false-alarm"))
    with pytest.raises(NotFound):
        rig.incidents.acknowledge("nothing", "ann")


@pytest.mark.parametrize(
    ("finding", "verdict", "expected"),
    [
        (DROP, {"verdict": "confirmed"}, ("state", "bad", 100, 200, None)),
        (DROP, {"verdict": "false-alarm"}, ("state", "ok", 100, 200, None)),
        (CRACK, {"verdict": "confirmed"}, ("lining", "leak", None, None, "a" * 64)),
        (
            CRACK,
            {"verdict": "confirmed", "label": "crack"},
            ("lining", "crack", None, None, "a" * 64),
        ),
    ],
)
def test_a_verdict_becomes_a_label_until_it_is_withdrawn(rig, finding, verdict, expected):
    incident_id = opened(rig, finding)
    rig.incidents.close(incident_id, "ann", Verdict(**verdict))
    [label] = [stored.label for stored in rig.archive.labels(expected[0])]
    assert (label.task, label.label, label.start, label.end, label.frame) == expected
    assert rig.incidents.withdraw(incident_id, "ann").status == "acknowledged"
    assert rig.archive.labels(expected[0]) == []


def test_a_sensor_fault_teaches_nothing_and_a_wrong_label_changes_nothing(rig):
    incident_id = opened(rig)
    with pytest.raises(BadInput, match="ok, bad"):
        rig.incidents.close(incident_id, "ann", Verdict(verdict="confirmed", label="typo"))
    rig.incidents.close(incident_id, "ann", Verdict(verdict="sensor-fault"))
    assert rig.archive.labels("state") == []


def test_evidence_that_is_not_a_number_does_not_lose_the_incident(rig):
    finding = replace(DROP, evidence=(Evidence("a", 1.0, float("inf")),))
    assert rig.incidents.get(opened(rig, finding)).evidence == [Evidence("a", 1.0, None)]


def test_webhooks_are_signed_and_wait_in_order_through_an_outage_and_a_restart():
    with receiver() as far_end:
        rig, far_end.status = Rig([far_end.hook]), 503
        rig.incidents.acknowledge(opened(rig), "ann")
        for _ in range(8):
            rig.deliver()
        rig.restart()
        assert rig.incidents.waiting() == {"webhook default": 2}
        far_end.status = 200
        rig.deliver()
    assert [event["event"] for event in far_end.events] == ["opened", "acknowledged"]
    headers, body = far_end.requests[0]
    parts = dict(part.split("=") for part in headers["Spanwise-Signature"].split(","))
    signed = parts["t"].encode() + b"." + body
    assert parts["v1"] == hmac.new(SECRET.encode(), signed, hashlib.sha256).hexdigest()
    assert rig.incidents.waiting() == {"webhook default": 0}


def test_an_event_that_a_webhook_keeps_refusing_does_not_block_the_next():
    with receiver() as far_end:
        rig, far_end.status = Rig([far_end.hook | {"kinds": ["structure"]}]), 422
        opened(rig)
        opened(rig, replace(DROP, cause="disk", kind="system"))
        opened(rig, CRACK)
        for _ in range(5):
            rig.deliver()
        far_end.status = 200
        rig.deliver()
    assert [event["incident"]["cause"] for event in far_end.events] == ["cam"]


def test_the_local_topic_hears_at_once_while_the_webhook_is_down(mosquitto, tmp_path):
    broker, heard = Broker(port=mosquitto.port), queue.Queue()
    client = new_client(broker)
    client.on_subscribe = client.on_message = lambda _client, _data, what, *_: heard.put(what)
    client.connect(broker.host, broker.port)
    client.subscribe("spanwise-incidents/#", 1)
    client.loop_start()
    heard.get(timeout=30)
    archive = Archive(open_database(tmp_path / "gateway.db"))
    with receiver() as far_end:
        far_end.status = 503
        with Incidents("g", IncidentSettings(webhooks=[far_end.hook]), archive, broker) as book:
            book.raise_cause(DROP)
            message = heard.get(timeout=30)
    client.disconnect()
    client.loop_stop()
    assert message.topic == "spanwise-incidents/桥"
    assert json.loads(message.payload)["incident"]["summary"] == "down 3%"


def test_other_code_raises_and_clears_a_cause_as_documented(rig):
    rig.incidents.raise_cause(Finding("bridge", "pump stopped", "system", 5.0, "the pump is off"))
    assert rig.incidents.raised("bridge") == {"pump stopped"}
    rig.incidents.clear_cause("bridge", "pump stopped")
    [incident] = rig.incidents.listed()
    assert (incident.kind, incident.opened, incident.active) == ("system", 5.0, False)
