import json
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pytest
import safetensors.numpy

from spanwise import Client, errors
from spanwise.federation.sync import Call
from spanwise.node.store.database import Database
from spanwise.settings import load
from spanwise_cli.deploy import certificates, enrolment
from spanwise_cloud import service as cloud_service
from spanwise_cloud.config import CloudConfig
from spanwise_edge.config import GatewayConfig
from spanwise_region.config import RegionConfig
from spanwise_sim.config import SimulatorConfig
from support.command import spanwise, spanwise_json
from support.reporting import report
from support.served import served_cloud, serving
from support.servers import eventually, free_port
from support.stack import running_stack


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A deployment of one cloud and one gateway's account, with the cloud running."""
    spanwise("init", tmp_path, "--regions", 0, "--gateways", 1, "--port", free_port())
    monkeypatch.setenv("SPANWISE_DIR", str(tmp_path))
    with serving(cloud_service.running, load(CloudConfig, tmp_path / "cloud.toml")):
        yield tmp_path


def node_client(config):
    parent = load(GatewayConfig, config).parent
    return Client(parent.url, parent.token.get_secret_value(), parent.ca_file)


def test_init_writes_configs_that_load_and_secrets_that_only_their_owner_reads(tmp_path):
    spanwise("init", tmp_path / "new")
    kinds = {"cloud": CloudConfig, "region-2": RegionConfig, "gateway-4": GatewayConfig}
    configs = {name: load(kind, tmp_path / f"new/{name}.toml") for name, kind in kinds.items()}
    assert configs["gateway-4"].parent.url.endswith(str(configs["region-2"].listen.port))
    assert len(load(SimulatorConfig, tmp_path / "new/simulator.toml").structures) == 4
    secrets = list((tmp_path / "new/secrets").iterdir())
    assert {path.stat().st_mode & 0o777 for path in secrets} == {0o600}
    assert len({path.read_text() for path in secrets}) == len(secrets) == 7 * 2 + 6
    with pytest.raises(errors.BadInput, match="already holds"):
        spanwise("init", tmp_path / "new")


def test_an_operator_creates_watches_pins_rolls_back_and_prunes_a_task(folder):
    (folder / "t.toml").write_text('name = "t"\n[model]\nkind = "tensors"\n')
    safetensors.numpy.save_file({"w": np.zeros(3, np.float32)}, folder / "first")
    spanwise("task", "create", folder / "t.toml")
    assert "a first model" in spanwise("status")
    spanwise("task", "seed", "t", folder / "first")
    assert "1 more update from gateway-1" in spanwise("status")
    node = node_client(folder / "gateway-1.toml")
    for number in (1, 2, 3):
        node.send_update(node.model("t", "latest"), {"w": np.full(3, float(number))}, 1)
        eventually(lambda number=number: node.task("t")["latest"] == number)
        if number == 1:
            spanwise("model", "pin", "t", 1)
    assert spanwise_json("task", "show", "t")["stable"] == 1
    assert spanwise_json("model", "rollback", "t", 2)["stable"] == 4
    spanwise("model", "fetch", "t", "--out", folder / "fetched")
    assert safetensors.numpy.load_file(folder / "fetched")["w"].tolist() == [2, 2, 2]
    assert spanwise_json("model", "prune", "t", "--keep", 2)["pruned"] == [2, 1, 0]
    assert "restores 2" in spanwise("model", "list", "t")
    (folder / "t.toml").write_text(spanwise("task", "show", "t").replace('"slots"', '"fedavg"'))
    assert (
        spanwise_json("task", "update", folder / "t.toml")["settings"]["merge"]["rule"] == "fedavg"
    )
    assert spanwise_json("task", "stop", "t")["finished"]
    actions = [entry["action"] for entry in spanwise_json("audit")["entries"]]
    assert actions == ["stop", "update", "prune", "rollback", "pin", "seed", "create"]


def test_a_code_joins_one_gateway_once(folder):
    code = spanwise_json("node", "invite", "隧道-7")["code"]
    with pytest.raises(errors.Unauthenticated, match="only to join"):
        Client(spanwise_url(folder), enrolment.Code.from_text(code).token).tasks()
    spanwise("join", code, "--dir", folder / "one")
    assert node_client(folder / "one/gateway.toml").request("GET", "/v1/token")["name"] == "隧道-7"
    with pytest.raises(errors.Unauthenticated):
        spanwise("join", code, "--dir", folder / "two")
    with pytest.raises(errors.BadInput, match="not a whole code"):
        spanwise("join", code[:-9], "--dir", folder / "two")


def spanwise_url(folder):
    return load(GatewayConfig, folder / "gateway-1.toml").parent.url


def test_a_rotated_token_replaces_the_old_one_even_if_the_reply_is_lost(folder, monkeypatch):
    config, send = folder / "gateway-1.toml", Client.request
    old, running = node_client(config), load(GatewayConfig, config).parent.connect()

    def lose_reply(client, method, *arguments, **options):
        answer = send(client, method, *arguments, **options)
        if method == "PUT":
            raise errors.Unavailable("cut")
        return answer

    with monkeypatch.context() as patch, pytest.raises(errors.Unavailable):
        patch.setattr(Client, "request", lose_reply)
        spanwise("rotate", config)
    spanwise("rotate", config)
    assert running.sync(Call()).offers == {}
    with pytest.raises(errors.Unauthenticated):
        old.tasks()


def test_a_service_with_a_certificate_is_reached_only_through_its_authority(tmp_path):
    port = free_port()
    spanwise(
        "init", tmp_path, "--regions", 0, "--gateways", 1, "--port", port, "--host", "hq.example"
    )
    config = load(CloudConfig, tmp_path / "cloud.toml")
    assert (
        load(GatewayConfig, tmp_path / "gateway-1.toml").parent.url == f"https://hq.example:{port}"
    )
    on_loopback = config.listen.model_copy(update={"host": "127.0.0.1"})
    url, token = (
        f"https://localhost:{port}",
        (tmp_path / "secrets/cloud-admin.token").read_text().strip(),
    )
    (tmp_path / "other.pem").write_text(certificates.new_authority().certificate_pem)
    with serving(cloud_service.running, config.model_copy(update={"listen": on_loopback})):
        given = ["--url", url, "--token", token, "--ca-file"]
        code = spanwise_json("node", "invite", "new", *given, tmp_path / "ca.pem")["code"]
        spanwise("join", code, "--dir", tmp_path / "new")
        assert node_client(tmp_path / "new/gateway.toml").tasks() == []
        with pytest.raises(errors.Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            spanwise("status", *given, tmp_path / "other.pem")


def test_a_live_node_is_backed_up_restored_and_stops_cleanly_with_no_secret_logged(tmp_path):
    with running_stack(tmp_path, regions=1) as stack:
        cloud, files = stack.client(), ["cloud", tmp_path / "cloud.toml", tmp_path / "backup"]
        cloud.create_task({"name": "kept", "model": {"kind": "tensors"}})
        spanwise("backup", *files)
        cloud.create_task({"name": "later", "model": {"kind": "tensors"}})
        with pytest.raises(errors.Conflict, match="stop the node first"):
            spanwise("restore", *files, "--replace")
        process = stack.processes["cloud"]
        stack.stop("cloud")
        assert process.returncode == 0
        spanwise("restore", *files, "--replace")
        stack.start("cloud")
        assert [task["name"] for task in cloud.tasks()] == ["kept"]
    assert '"error"' not in stack.log("cloud").read_text()  # a long poll was open at each stop
    logs = "".join(stack.log(name).read_text() for name in stack.nodes)
    assert {json.loads(line)["service"] for line in logs.splitlines()} == {"cloud", "region-1"}
    assert not [
        path for path in (tmp_path / "secrets").iterdir() if path.read_text().strip() in logs
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("[listen]\nprot = 1", "listen.prot: no such setting"), ("[listen", "not valid TOML")],
)
def test_a_bad_config_ends_with_its_cause_and_no_traceback(tmp_path, text, cause):
    (tmp_path / "cloud.toml").write_text(text)
    command = [sys.executable, "-m", "spanwise_cli", "cloud", tmp_path / "cloud.toml"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 1
    assert cause in ended.stderr
    assert "Traceback" not in ended.stderr


def test_help_imports_nothing_heavy():
    check = (
        "import sys, spanwise_cli.main; print(*{'numpy', 'pydantic', 'httpx'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == ""


def test_one_gateways_bare_report_does_not_stop_the_fleets_lists(tmp_path):
    with served_cloud(tmp_path) as cloud:
        with closing(Database(tmp_path / "cloud.db")) as database, database.write() as db:
            for kind in ("structure", "incident"):
                report(db, "a", kind, "bare", {}, time.time())
        for kind in ("structure", "incident"):
            assert "bare" in spanwise(kind, "list", "--url", cloud.url, "--token", "admin")
