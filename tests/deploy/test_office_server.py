"""An owner's server, from the shipped plan, on the volumes that release 0.1.0 left."""

import json
import shutil
import signal
import subprocess
import sys
import tarfile
import tomllib
from functools import partial

import pytest
import tomli_w

from spanwise import Client
from spanwise.errors import BadInput, Unauthenticated
from spanwise.mqtt import Broker, Publisher
from spanwise.settings import load
from spanwise_cli.deploy.compose import compose_file
from spanwise_cli.deploy.enrolment import Code
from spanwise_cli.deploy.plan import DeploymentPlan
from support.command import spanwise
from support.compose import REPOSITORY, Compose, services_of
from support.fleet import tensor_task
from support.servers import free_port

PUBLIC = "127.0.0.1"  # a service's own name becomes "localhost"
PLAN = (REPOSITORY / "deploy/office/plan.toml").read_text().replace("office.example.com", PUBLIC)
RELEASE = REPOSITORY / "tests/releases/0.1.0"
SITE = """
[nodes.yard]
role = "gateway"
port = 8101
structures = ["yard"]
config.ingest.mappings = [
    { topic = "rigs/{sensor}", structure = "yard", clock = "arrival", unit = "mm" },
]

[broker]
sensors = [{ structure = "yard", sensor = "NAME", topics = ["rigs/NAME"] }]
"""
OLD_SECRETS = {
    "cloud/admin.token": "cloud-admin.token",
    "region-1/admin.token": "region-1-admin.token",
    "region-1/reader.token": "region-1-reader.token",
    "region-1/parent.token": "region-1.token",
}
"""Where a volume has each of the release's secrets."""


def write(project, plan):
    """What deploy/apply.sh does before `up`."""
    (project / "plan.toml").write_text(plan)
    text = compose_file(load(DeploymentPlan, project / "plan.toml"), str(REPOSITORY), "./plan.toml")
    (project / "docker-compose.yml").write_text(text)
    return services_of(project)


def admin(office, *arguments, stdin=b""):
    done = office.run("admin", *arguments, "--json", stdin=stdin)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def client(office, name, port):
    folder = office.path(name, "/etc/spanwise")
    token = (folder / "admin.token").read_text().strip()
    return Client(f"https://{PUBLIC}:{office.ports[port]}", token, folder / "ca.pem")


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    project = tmp_path_factory.mktemp("office")
    write(project, PLAN)
    with tarfile.open(RELEASE / "stores.tar.xz") as archive:
        archive.extractall(project / "old", filter="data")
    with Compose(project) as running:
        for name, secret in OLD_SECRETS.items():
            running.path("setup", f"/fleet/{name}").parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(project / "old/secrets" / secret, running.path("setup", f"/fleet/{name}"))
        data = running.path("region-1", "/var/lib/spanwise")
        shutil.copytree(project / "old/data/region-1", data)
        running.up()
        for name in ("cloud", "region-1", "prometheus"):
            running.wait_healthy(name)
        yield running


def test_only_what_has_a_public_host_leaves_loopback(tmp_path):
    services = write(tmp_path, PLAN + SITE)
    ports = {name: service["ports"][0] for name, service in services.items() if "ports" in service}
    assert ports == {
        "cloud": "8000:8000",
        "region-1": "8001:8001",
        "grafana": "3000:3000",
        "yard": "127.0.0.1:8101:8101",
        "broker": "127.0.0.1:8883:8883",
    }
    assert services["grafana"]["environment"]["GF_SERVER_PROTOCOL"] == "https"
    with pytest.raises(BadInput, match="publish port 8000"):
        write(tmp_path, PLAN + SITE.replace("port = 8101", ""))


def test_the_volumes_of_the_first_release_keep_their_secrets_and_data(office):
    for name, secret in OLD_SECRETS.items():
        kept = office.path("setup", f"/fleet/{name}").read_text()
        assert kept == (office.project / "old/secrets" / secret).read_text()
    with client(office, "region-1", 8001) as region, client(office, "cloud", 8000) as cloud:
        assert "gateway-1" in json.dumps(region.request("GET", "/v1/accounts"))
        assert cloud.tasks() == []


def test_prometheus_and_grafana_get_their_files_from_setup(office):
    grafana = office.path("setup", "/fleet/grafana")
    provider = (grafana / "provisioning/dashboards/spanwise.yml").read_text()
    assert "path: /run/secrets/dashboards" in provider
    assert (grafana / "dashboards/fleet.json").exists() and (grafana / "grafana.ini").exists()
    assert office.path("prometheus", "/run/secrets/alerts.yml").exists()


def test_a_site_joins_by_the_public_name_while_commands_use_the_services_own(office, tmp_path):
    calls = tomllib.loads(office.path("setup", "/fleet/admin/operator.toml").read_text())
    assert calls["region-1"]["url"] == "https://region-1:8001"
    code = admin(office, "node", "invite", "tunnel-7", "--node", "region-1")["code"]
    assert Code.from_text(code).url == f"https://{PUBLIC}:{office.ports[8001]}"
    ports = ["--port", free_port(), "--broker-port", free_port()]
    spanwise("join", code, "--dir", tmp_path, "--office", *ports)
    command = [sys.executable, "-m", "spanwise_cli"]
    with subprocess.Popen([*command, "gateway", "gateway.toml"], cwd=tmp_path) as gateway:
        try:
            with client(office, "cloud", 8000) as cloud:
                office.wait(lambda: "tunnel-7" in json.dumps(cloud.status()["nodes"]))
            status = subprocess.check_output([*command, "status"], cwd=tmp_path, text=True)
            assert "NOT RECEIVING from its sensors: cannot reach the broker" in status
        finally:
            gateway.terminate()


def test_a_backup_goes_out_and_back_in_through_pipes(office):
    def task(name):
        return tensor_task(name=name).model_dump(mode="json", exclude_unset=True, exclude_none=True)

    with client(office, "cloud", 8000) as cloud:
        admin(office, "task", "create", "-", stdin=tomli_w.dumps(task("kept")).encode())
        backup = office.run("cloud", "backup", "cloud", "config.toml", "-").stdout
        cloud.create_task(task("later"), None)
        restore = ["restore", "cloud", "config.toml", "-", "--replace"]
        office.stop("cloud")
        done = office.run("cloud", *restore, stdin=backup)
        assert done.returncode == 0, done.stderr
        office.start("cloud")
        office.wait_healthy("cloud")
        names = [each["name"] for each in cloud.tasks()]
        assert "kept" in names and "later" not in names


def test_a_changed_plan_replaces_only_what_it_changes_and_loses_no_message(office):
    def apply(sensor):
        write(office.project, PLAN + SITE.replace("NAME", sensor))
        before = dict(office.processes)
        office.up()
        office.wait_healthy("broker")
        office.wait_healthy("yard")
        password = office.path("setup", f"/fleet/operator/yard+{sensor}.password").read_text()
        login = {"username": f"yard/{sensor}", "password": password.strip()}
        ca_file = office.path("setup", "/fleet/operator/ca.pem")
        replaced = {name for name in office.processes if office.processes[name] != before.get(name)}
        return replaced, Broker(port=office.ports[8883], ca_file=ca_file, **login)

    replaced, old = apply("old")
    assert replaced == {"setup", "broker", "yard"}
    office.processes["yard"].send_signal(signal.SIGSTOP)  # so that its queue is not empty
    with Publisher(old) as publisher:
        for number in range(50):
            publisher.publish("rigs/old", b"%d" % number)
    try:
        replaced, new = apply("new")
    finally:
        office.processes["yard"].send_signal(signal.SIGCONT)
    assert replaced == {"setup", "broker"}
    with pytest.raises(Unauthenticated), Publisher(old):
        pass
    with Publisher(new) as publisher:
        publisher.publish("rigs/new", b"1")
    with client(office, "yard", 8101) as gateway:
        sensors = partial(gateway.request, "GET", "/v1/sensors")
        office.wait(lambda: {s["sensor"]: s["samples"] for s in sensors()} == {"old": 50, "new": 1})
