import socket
import sqlite3
from contextlib import closing

import pytest

from spanwise import Client, errors
from spanwise.federation import reports
from spanwise.mqtt import Broker
from spanwise.node.web import auth
from spanwise.node.web.address import Address, Listen
from spanwise.settings import parse
from support.served import served_cloud


@pytest.fixture
def cloud(tmp_path):
    with served_cloud(tmp_path) as served:
        yield served


def routes(cloud):
    for path, methods in cloud.client().request("GET", "/openapi.json")["paths"].items():
        for method in methods:
            yield method.upper(), path.replace("{", "").replace("}", "")


def test_nothing_but_health_answers_without_a_token(cloud):
    guarded = [*routes(cloud), ("GET", "/docs"), ("GET", "/openapi.json"), ("GET", "/v1/nothing")]
    for token in (None, "wrong"):
        with cloud.http(token) as http:
            answered = {
                path for method, path in guarded if http.request(method, path).status_code != 401
            }
        assert answered == {"/healthz", "/readyz"}
    assert len(guarded) > 25


def test_a_reader_changes_nothing_but_its_own_token_and_a_node_is_no_admin(cloud):
    with cloud.http("reader") as http:
        allowed = {
            path
            for method, path in routes(cloud)
            if method != "GET" and http.request(method, path).status_code != 403
        }
    assert allowed == {"/v1/token"}
    for method, path in [("POST", "/v1/tasks"), ("GET", "/v1/accounts"), ("GET", "/metrics")]:
        with pytest.raises(errors.Forbidden):
            cloud.client("a").request(method, path)


def test_a_token_is_stored_only_as_its_hash(cloud, tmp_path):
    token = cloud.client().add_account("ann", "reader")
    assert Client(cloud.url, token).tasks() == []
    with closing(sqlite3.connect(tmp_path / "cloud.db")) as db:
        dump = "\n".join(db.iterdump())
    assert "ann" in dump
    assert token not in dump


def test_a_revocation_outlasts_the_config_file(tmp_path):
    with served_cloud(tmp_path) as cloud:
        cloud.client().revoke("a")
        with pytest.raises(errors.Conflict, match="no admin"):
            cloud.client().revoke("admin")
    with served_cloud(tmp_path) as cloud, pytest.raises(errors.Unauthenticated):
        cloud.client("a").tasks()


def report(cloud, node, kind, key, body, origin=None):
    posted = {"origin": origin, "kind": kind, "key": key, "revision": 1, "body": body}
    cloud.client(node).request("POST", "/v1/sync", json={"reports": [posted]})


def test_a_gateway_cannot_report_as_another(cloud):
    with pytest.raises(errors.Forbidden):
        report(cloud, "a", reports.STATUS, "node", {}, origin="b")


def test_an_owners_reader_sees_only_that_owners_sites(cloud):
    admin = cloud.client()
    for node in "ab":
        report(cloud, node, "structure", f"bridge-{node}", {"structure": f"bridge-{node}"})
        report(cloud, node, "incident", f"i{node}", {"id": f"i{node}", "status": "open"})
    admin.request("PUT", "/v1/owners", json={"node": "a", "owner": "north"})
    owner = Client(cloud.url, admin.add_account("nora", "reader", owner="north"))
    assert [node["name"] for node in owner.status()["nodes"]] == ["a"]
    assert [s["gateway"] for s in owner.request("GET", "/v1/structures")["structures"]] == ["a"]
    assert [i["id"] for i in owner.request("GET", "/v1/incidents")["incidents"]] == ["ia"]
    with pytest.raises(errors.NotFound):
        owner.request("GET", "/v1/structures/bridge-b")
    for path in ("/metrics", "/v1/accounts", "/v1/audit"):
        with pytest.raises(errors.Forbidden):
            owner.request("GET", path)
    with pytest.raises(errors.BadInput, match="only a reader"):
        admin.add_account("boss", "admin", owner="north")


def test_one_account_past_its_rate_is_refused_and_others_are_not(cloud, monkeypatch):
    monkeypatch.setattr(auth, "REQUESTS_PER_S", 0.001)
    monkeypatch.setattr(auth, "BURST", 3.5)
    with cloud.http("a") as http:
        assert [http.get("/v1/tasks").status_code for _ in range(5)] == [200, 200, 200, 429, 429]
    assert cloud.client("b").tasks() == []


@pytest.mark.parametrize(
    "opening",
    [
        b"",
        b"GET /healthz HTTP/1.1\r\nHost",
        b"POST /v1/sync HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer a\r\nConnection: close\r\n"
        b"Content-Length: 99\r\n\r\n{",
    ],
)
def test_a_client_that_falls_silent_is_dropped(cloud, monkeypatch, opening):
    monkeypatch.setattr(auth, "SILENCE_S", 0.1)
    port = int(cloud.url.rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
        connection.sendall(opening)
        assert b" 200 " not in connection.makefile("rb").read()


def test_an_oversized_json_body_is_refused(cloud):
    with cloud.http() as http:
        assert http.post("/v1/tasks", json={"name": "x" * (9 << 20)}).status_code == 413


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (Listen, {"host": "0.0.0.0"}),
        (Address, {"url": "http://cloud.example:8000", "token": "t"}),
        (Broker, {"host": "broker.example"}),
    ],
)
def test_plaintext_off_loopback_must_be_asked_for(kind, settings):
    with pytest.raises(errors.BadInput, match="in the clear"):
        parse(kind, settings, "config")
    assert parse(kind, settings | {"plaintext": True}, "config").plaintext


def test_a_service_listens_on_loopback_unless_told():
    assert Listen().host == "127.0.0.1"


def test_the_client_sends_no_token_in_the_clear_unless_asked_to():
    url = "http://cloud.example:8000"  # making a client calls nothing
    with pytest.raises(errors.BadInput, match="in the clear"):
        Client(url, "t")
    with Client.at(Address(url=url, token="t", plaintext=True)) as client:
        assert client.url == url
