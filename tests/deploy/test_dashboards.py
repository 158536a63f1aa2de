"""The dashboards and alerts, against a real Prometheus that scrapes the real services."""

import json
import re
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import pytest
import yaml

from spanwise.mqtt import Broker, Publisher
from spanwise.signals import wire
from spanwise.signals.types import Measurement, Reading
from spanwise.signals.values import Label
from spanwise_cli.deploy import certificates
from support.served import served_cloud
from support.servers import Mosquitto, Server, eventually, free_port, program
from support.stack import running_stack
from support.visiting import sign_in
from support.watching import ambient, record

DEPLOY = Path(__file__).parents[2] / "deploy"
DASHBOARDS = sorted((DEPLOY / "grafana/dashboards").glob("*.json"))
STRUCTURE = '长江 "大桥" (1)'
TASKS = {"开放": {}, "private": {"epsilon": 8, "rounds": 2}}


class Prometheus(Server):
    """With the committed config, but for the cloud's address, the secrets' files and the pace."""

    def __init__(self, cloud_url, token_file, ca_file=None):
        self.program = program("prometheus")
        super().__init__()
        config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
        [job] = config["scrape_configs"]
        job["static_configs"] = [{"targets": [cloud_url.partition("//")[2]]}]
        job["authorization"]["credentials_file"] = str(token_file)
        job["tls_config"]["ca_file"] = ca_file and str(ca_file)
        job["scheme"] = job["scheme"] if ca_file else "http"
        config["global"]["scrape_interval"] = "1s"
        config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
        (self.folder / "prometheus.yml").write_text(yaml.safe_dump(config))

    def command(self):
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        return [self.program, *flags, f"--web.listen-address=127.0.0.1:{self.port}"]

    def ask(self, what, **params):
        url = f"http://127.0.0.1:{self.port}/api/v1/{what}"
        answer = httpx.get(url, params=params, trust_env=False, verify=False)
        assert answer.status_code in (200, 503), answer.text  # 503 while it starts
        return answer.json()["data"] if answer.is_success else {"result": []}

    def series(self, query):
        return self.ask("query", query=query)["result"]

    def values(self, query):
        return [float(each["value"][1]) for each in self.series(query)]


def publish_labelled_minutes(broker):
    """Simulated: a span that is more damped in every other pair of minutes."""
    start = time.time() // 60 * 60 - 3600
    with Publisher(broker) as publisher:
        for minute in range(24):
            t, sound = start + 60 * minute, minute % 4 < 2
            samples = ambient(np.random.default_rng(minute), damping=0.01 if sound else 0.02)
            values = {"air": Reading(t, 12.5, "degC"), "deck": replace(record(0, samples), start=t)}
            for sensor, value in values.items():
                publisher.publish(*wire.encode(Measurement(STRUCTURE, sensor, value), packed=True))
            for task in TASKS:
                label = Label(task=task, label="sound" if sound else "cracked", start=t, end=t + 60)
                publisher.publish(*wire.encode_label(STRUCTURE, label))


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    program("prometheus")
    gateway = {"ingest": {"structures": [STRUCTURE]}, "monitoring": {"survey_s": 480}}
    gateway["office"] = {"trends": True}
    folder, extra = tmp_path_factory.mktemp("stack"), {"gateway-1": gateway}
    with (
        Mosquitto() as broker,
        running_stack(folder, 1, 1, broker.port, extra) as stack,
    ):
        publish_labelled_minutes(Broker(port=broker.port))
        stack.wait(lambda: stack.client("gateway-1").status()["counts"]["labels"] == 48, "labels")
        model = {"kind": "vibration", "labels": ["sound", "cracked"], "max_hz": 20, "bands": 32}
        settings = {"model": model, "stop": {"rounds": 2}}
        settings["training"] = {"min_interval_s": 0, "held_out": 0.3}
        for name, privacy in TASKS.items():
            stack.client().create_task(settings | {"name": name, "privacy": privacy})
        yield stack


@pytest.fixture(scope="module")
def prometheus(stack):
    with Prometheus(
        stack.nodes["cloud"].url, stack.folder / "secrets/cloud-reader.token"
    ) as server:
        for query in ("accuracy", "node_serving_version", "privacy_spent_epsilon>0", "mode_hertz"):
            stack.wait(partial(server.values, f"spanwise_{query}"), query)
        yield server


def interpolated(query):
    """As Grafana fills its variables in."""
    for name, value in {"structure": STRUCTURE, "task": "开放"}.items():
        query = query.replace(f"${{{name}:doublequote}}", json.dumps(value, ensure_ascii=False))
    return query.replace("$__range", "1d")


@pytest.mark.parametrize("path", DASHBOARDS, ids=lambda path: path.stem)
def test_no_panel_is_empty(prometheus, path):
    dashboard = json.loads(path.read_text(encoding="utf-8"))
    for variable in dashboard["templating"].get("list", []):
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        offered = prometheus.ask(f"label/{label}/values", **{"match[]": metric})
        assert json.loads(interpolated(f"${{{variable['name']}:doublequote}}")) in offered
    for panel in dashboard["panels"]:
        assert panel["targets"]
        for target in panel["targets"]:
            query = partial(prometheus.series, interpolated(target["expr"]))
            for each in eventually(query, 20):  # an increase needs two scrapes
                assert np.isfinite(float(each["value"][1]))
                named = re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))
                assert set(named) <= each["metric"].keys()


def test_the_figures_are_those_that_the_sensors_sent(prometheus):
    assert prometheus.values("spanwise_temperature_celsius") == [12.5]
    assert prometheus.values("sort(spanwise_mode_hertz)") == pytest.approx([3.1, 8.4], rel=0.02)
    assert prometheus.values('spanwise_structure_state{state="learning"}') == [1]
    assert prometheus.values("spanwise_structure_condition") == [1]
    assert set(prometheus.values("spanwise_channel_judged")) == {0}
    air = 'spanwise_channel_value{channel="air", unit="degC"}'
    assert eventually(lambda: prometheus.values(air)) == [12.5]


def test_the_clouds_pages_read_the_same_real_reports(stack, prometheus):
    token = (stack.folder / "secrets/cloud-reader.token").read_text()
    with httpx.Client(base_url=stack.nodes["cloud"].url, trust_env=False) as http:
        sign_in(http, token)
        assert "12.5 °C" in http.get(f"/structures/{STRUCTURE}").text
        assert re.search(r"spent ε [\d.]+ of 8", http.get("/nodes").text)
        assert "promoted, 1 to 0" in http.get("/tasks/开放").text
        assert "region-1/gateway-1" in http.get("/tasks/private/versions/1").text


def test_every_alert_reads_a_metric_that_exists(prometheus):
    rules = [rule for group in prometheus.ask("rules")["groups"] for rule in group["rules"]]
    metrics = {name for rule in rules for name in re.findall(r"spanwise_\w+", rule["query"])}
    assert metrics and [name for name in metrics if not prometheus.values(name)] == []


def test_prometheus_trusts_the_deployments_own_authority(tmp_path):
    authority = certificates.new_authority()
    own = certificates.issue(authority, ["127.0.0.1"])
    files = {"ca": authority.certificate_pem, "cert": own.certificate_pem, "key": own.key_pem}
    for name, text in (files | {"token": "reader\n"}).items():
        (tmp_path / name).write_text(text)
    listen = {"port": free_port(), "cert_file": tmp_path / "cert", "key_file": tmp_path / "key"}
    with (
        served_cloud(tmp_path, listen=listen) as cloud,
        Prometheus(cloud.url, tmp_path / "token", tmp_path / "ca") as server,
    ):
        assert eventually(lambda: server.values('up{job="spanwise-cloud"}')) == [1]


def test_the_alerts_pass_promtool():
    command = [program("promtool"), "test", "rules", Path(__file__).with_name("alerts_test.yml")]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_committed_dashboards_are_current_and_use_the_provisioned_source(tmp_path):
    subprocess.run([sys.executable, "-B", DEPLOY / "grafana/generate.py", tmp_path], check=True)
    committed = {path.name: path.read_bytes() for path in DASHBOARDS}
    generated = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert committed == generated, "run: python deploy/grafana/generate.py"
    sources = (DEPLOY / "grafana/provisioning/datasources/prometheus.yml").read_text()
    [source] = yaml.safe_load(sources)["datasources"]
    panels = [panel for text in committed.values() for panel in json.loads(text)["panels"]]
    assert {panel["datasource"]["uid"] for panel in panels} == {source["uid"]}
