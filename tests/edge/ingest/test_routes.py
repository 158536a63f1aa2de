import pytest
from fastapi.testclient import TestClient

from spanwise.node.access import accounts
from spanwise.node.web.server import create_app
from spanwise.signals import wire
from spanwise.signals.types import Frame, Measurement
from spanwise_edge.archive import Archive, counters
from spanwise_edge.ingest import admission
from spanwise_edge.ingest.ingest import Ingest
from spanwise_edge.ingest.message import Message
from spanwise_edge.ingest.routes import IngestCollector, router
from spanwise_edge.ingest.settings import IngestSettings
from spanwise_edge.schema import open_database
from support.sensors import T0, block, reading

LABELS = "/v1/structures/bridge/labels"
LABEL = {"task": "state", "label": "sound", "from": "2026-01-15T08:00:00Z", "to": T0 + 1}


@pytest.fixture
def ingest(tmp_path):
    archive = Archive(open_database(tmp_path / "gateway.db"))
    return Ingest("north", IngestSettings(structures=["bridge"]), archive)


def client_for(ingest, role):
    database = ingest.archive.database
    routers, collectors = [router(ingest.archive, ingest)], [IngestCollector(ingest)]
    with database.write() as db:
        token = accounts.create(db, role, role, T0)
    app = create_app("gateway", database, routers, accounts.revoke, collectors)
    return TestClient(app, headers={"Authorization": f"Bearer {token}"})


def test_an_admin_adds_and_withdraws_a_label_and_a_reader_only_sees_it(ingest):
    admin, reader = client_for(ingest, "admin"), client_for(ingest, "reader")
    assert reader.post(LABELS, json=LABEL).status_code == 403
    label_id = admin.post(LABELS, json=LABEL).json()["id"]
    assert reader.get(LABELS).json() == [LABEL | {"id": label_id, "from": T0}]
    assert reader.delete(f"/v1/labels/{label_id}").status_code == 403
    assert admin.delete(f"/v1/labels/{label_id}").status_code == 204
    assert reader.get(LABELS).json() == []


def test_a_label_that_cannot_apply_is_refused_with_the_cause(ingest):
    admin = client_for(ingest, "admin")
    assert "before `to`" in admin.post(LABELS, json=LABEL | {"to": 0}).json()["detail"]
    assert "only bridge" in admin.post("/v1/structures/brigde/labels", json=LABEL).json()["detail"]


def test_a_reader_sees_what_was_stored_and_set_aside(ingest):
    frame = Frame(T0, b"\xff\xd8\xff.")
    ingest.add([block(0, [1, 2]), reading(0, 3.5), Measurement("bridge", "camera", frame)])
    with ingest.archive.database.write() as db:
        counters.add_rejects(db, [counters.Reject.of("a/b", b"\xff\xfe", "not JSON", T0)])
    reader = client_for(ingest, "reader")
    assert [each["sensor"] for each in reader.get("/v1/sensors").json()] == [
        "air",
        "camera",
        "deck",
    ]
    assert reader.get("/v1/ingest").json().items() >= {"samples": 4, "rejected": 1}.items()
    assert reader.get("/v1/ingest/rejects").json()[0]["head"] == "//4="
    assert reader.get(f"/v1/frames/{frame.sha256}").content == frame.data
    exported = reader.get("/v1/structures/bridge/export", params={"sensor": "air", "from": T0})
    assert exported.text == "time,air (degC)\n2026-01-15T08:00:00.000000Z,3.5\n"
    assert "spanwise_ingest_blocks_total 1.0" in reader.get("/metrics").text


def test_no_route_answers_without_a_token(ingest):
    client = client_for(ingest, "reader")
    client.headers.clear()
    routes = router(ingest.archive, ingest).routes
    assert {client.request(*route.methods, route.path).status_code for route in routes} == {401}


def test_an_admin_removes_a_sensor_and_its_place_is_free(ingest, monkeypatch):
    monkeypatch.setattr(admission, "MAX_SENSORS", 1)
    admin, reader = client_for(ingest, "admin"), client_for(ingest, "reader")
    air, crack = (Message(*wire.encode(reading(0, 1, name)), T0) for name in ("air", "crack"))
    ingest.receive([air])
    assert reader.delete("/v1/structures/bridge/sensors/air").status_code == 403
    assert admin.delete("/v1/structures/bridge/sensors/air").status_code == 204
    assert admin.delete("/v1/structures/bridge/sensors/air").status_code == 404
    ingest.receive([crack])
    assert [each["sensor"] for each in reader.get("/v1/sensors").json()] == ["crack"]
    assert reader.get("/v1/ingest/refusals").json() == []
