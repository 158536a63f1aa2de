import json
import re
import signal
import socket
import ssl
import stat
import threading
import tomllib
from collections import Counter
from functools import partial

import httpx
import pytest

from spanwise import Client
from spanwise.errors import Unauthenticated, Unavailable
from spanwise.mqtt import Broker, Publisher, new_client
from spanwise.settings import load
from spanwise.signals import wire
from spanwise.signals.types import Measurement, Reading
from spanwise_cli.deploy.compose import compose_file
from spanwise_cli.deploy.plan import DeploymentPlan
from support.compose import REPOSITORY, Compose, image_of, mounts, services_of

SERVICES = services_of(REPOSITORY)
PLAN_PATH = "./deploy/compose/plan.toml"
PLAN = tomllib.loads((REPOSITORY / PLAN_PATH).read_text())
GATEWAYS = [name for name, node in PLAN["nodes"].items() if node["role"] == "gateway"]


@pytest.fixture(scope="module")
def compose():
    with Compose() as running:
        running.up()
        for name in running.processes:
            if "healthcheck" in SERVICES[name]:
                running.wait_healthy(name)
        yield running


def admin(compose, name):
    folder, port = compose.path(name, "/etc/spanwise"), compose.ports[PLAN["nodes"][name]["port"]]
    token = (folder / "admin.token").read_text().strip()
    return Client(f"https://localhost:{port}", token, folder / "ca.pem")


def probe(compose, **changes):
    folder = compose.path("setup", "/fleet/operator")
    password = (folder / "north-span+probe.password").read_text().strip()
    login = {"username": "north-span/probe", "password": password} | changes
    return Broker(port=compose.ports[8883], ca_file=folder / "ca.pem", **login)


def publish(broker, structure, sensor, count=1, timeout_s=60):
    with Publisher(broker, timeout_s=timeout_s) as publisher:
        for second in range(count):
            reading = Reading(1.7e9 + second, 20.0, "degC")
            publisher.publish(*wire.encode(Measurement(structure, sensor, reading)))


def test_versions_are_pinned_ports_are_on_loopback_and_only_setup_is_root():
    for name, service in SERVICES.items():
        assert "build" in service or re.search(r":v?\d+\.\d+", service["image"])
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
        user = service.get("user") or image_of(service["build"]["target"])["USER"]
        assert user.startswith("0:") == (name == "setup")


def test_a_volume_has_one_service_whose_user_owns_its_secrets():
    users = Counter(
        volume for name in SERVICES if name != "setup" for volume, _ in mounts(SERVICES[name])
    )
    assert set(users.values()) == {1} and "operator-secrets" not in users
    for volume, target in mounts(SERVICES["setup"])[3:]:
        name = target.removeprefix("/fleet/")
        assert volume in dict(mounts(SERVICES[name]))
        user = SERVICES[name].get("user") or image_of(SERVICES[name]["build"]["target"])["USER"]
        assert int(user.split(":")[0]) == PLAN.get(name, {}).get("uid", 10001)
    for name, service in SERVICES.items():  # a bind mount keeps modes that others may not read
        bound = [source for source, _ in mounts(service) if "/" in source]
        assert bool(bound) == (name == "setup") and all((REPOSITORY / s).exists() for s in bound)


def test_the_file_is_what_its_plan_gives():
    expected = compose_file(load(DeploymentPlan, REPOSITORY / PLAN_PATH), ".", PLAN_PATH)
    written = (REPOSITORY / "docker-compose.yml").read_text()
    assert written == expected, "run `make compose-file`"


def test_each_service_shares_a_network_with_those_that_it_calls_and_checks_their_names(compose):
    calls = [("tunnel-link", "region-2"), ("prometheus", "cloud"), ("grafana", "prometheus")]
    for name in (*PLAN["nodes"], "simulator"):
        folder = compose.path("setup", f"/fleet/{name}")
        assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}
        text = "".join(p.read_text() for p in [folder / "config.toml", *folder.glob("*.url")])
        context = ssl.create_default_context(cafile=folder / "ca.pem")
        for host, port in re.findall(r'(?://|@|host = ")([a-z][\w-]+)(?::|"\nport = )(\d+)', text):
            calls.append((name, host))
            if host != "postgres":  # it starts in the clear; the cloud verifies it
                with socket.create_connection(("127.0.0.1", compose.ports[int(port)])) as plain:
                    context.wrap_socket(plain, server_hostname=host).close()
    assert len(calls) == 3 + 2 + 2 + 4 * 2 + 1
    for caller, called in calls:
        assert set(SERVICES[caller]["networks"]) & set(SERVICES[called]["networks"])


def test_a_sensor_needs_its_password_and_can_publish_only_as_itself(compose):
    for wrong in ({"password": "guess"}, {"username": None, "password": None}):
        with pytest.raises(Unauthenticated):
            publish(probe(compose, **wrong), "north-span", "probe")
    with pytest.raises(Unavailable):  # it is never acknowledged
        publish(probe(compose), "north-span", "another", timeout_s=3)
    publish(probe(compose), "north-span", "probe")
    with admin(compose, "gateway-1") as gateway:
        compose.wait(lambda: "probe" in json.dumps(gateway.request("GET", "/v1/sensors")))
        assert "another" not in json.dumps(gateway.request("GET", "/v1/sensors"))


def test_a_global_model_appears_for_every_task_and_prometheus_sees_it(compose):
    with admin(compose, "cloud") as cloud:
        compose.wait(lambda: all(task["latest"] for task in cloud.tasks()))
        assert {task["name"] for task in cloud.tasks()} == {"spans", "lining"}
        assert all(cloud.model(task, "latest").tensors for task in ("spans", "lining"))
    status = compose.exec("cloud", "spanwise", "status").stdout
    assert all(name in status for name in GATEWAYS), status
    tunnel = compose.run("admin", "status", "--node", "gateway-4")
    assert b"broker connected" in tunnel.stdout, tunnel.stderr
    assert "Redis is away" not in compose.log("cloud")
    assert not list(compose.path("cloud", "/var").rglob("*.*"))  # its state is all in Postgres
    query = f"http://127.0.0.1:{compose.ports[9090]}/api/v1/query?query=up==1"
    compose.wait(lambda: httpx.get(query, trust_env=False, verify=False).json()["data"]["result"])


def test_what_a_stopped_gateway_misses_outlasts_a_kill_of_the_broker(compose):
    with admin(compose, "gateway-1") as gateway:
        assert compose.stop("gateway-1") == 0
        publish(probe(compose), "north-span", "probe", 1500)
        # A sensor that was given the gateway's client id by mistake must not end its session.
        mistaken, connected = new_client(probe(compose)), threading.Event()
        mistaken._client_id = b"spanwise-gateway-1"
        mistaken.on_connect = lambda *_: connected.set()
        mistaken.connect("127.0.0.1", compose.ports[8883])
        compose.wait(lambda: mistaken.loop() or connected.is_set())
        mistaken.disconnect()
        compose.stop("broker", signal.SIGKILL)
        for name in ("broker", "gateway-1"):
            compose.start(name)
            compose.wait_healthy(name)
        sensors = partial(gateway.request, "GET", "/v1/sensors")
        compose.wait(lambda: [s["samples"] for s in sensors() if s["sensor"] == "probe"] == [1500])
