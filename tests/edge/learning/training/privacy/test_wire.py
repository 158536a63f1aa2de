"""A private task through the real services, and every field that it puts on the wire."""

import re
from collections import defaultdict
from contextlib import closing
from dataclasses import fields
from pathlib import Path

import pytest

from spanwise.federation import payload
from spanwise.federation.reports import Posted
from spanwise.federation.secure.messages import Entry, Move
from spanwise.federation.sync import Call, ChildState
from spanwise.federation.update import Update
from spanwise.monitoring import baseline
from spanwise.monitoring.findings import Evidence
from spanwise.mqtt import Broker, Publisher
from spanwise.signals import wire
from spanwise.signals.values import Label
from spanwise_cloud.cloud import Cloud
from spanwise_edge import service
from spanwise_edge.archive import Archive
from spanwise_edge.config import GatewayConfig
from spanwise_edge.schema import open_database
from support.sensors import T0, block, reading, tone
from support.served import credentials, served_cloud, serving
from support.servers import eventually, free_port

PAGE = Path(__file__).parents[5] / "docs" / "privacy.md"
KEYED_BY_NAME = {"tasks", "classes", "modes_hz", "sensors", "terms"}
TASK = {
    "name": "t",
    "model": {"kind": "vibration", "labels": ["low", "high"], "window_s": 2, "bands": 16},
    "training": {"min_interval_s": 0},
    "privacy": {"epsilon": 8, "rounds": 3},
}


def listed():
    """The fields that the page lists, by message."""
    section = PAGE.read_text().split("## What leaves a gateway")[1].split("\n## ")[0]
    found = defaultdict(set)
    for message, names in re.findall(r"^\| `(\w+)`[^|]*\|([^|]*)\|", section, re.MULTILINE):
        found[message] |= set(re.findall(r"`(\w+)`", names))
    return found


def names_in(value, by_name=False):
    if isinstance(value, list):
        return set().union(*map(names_in, value))
    if not isinstance(value, dict):
        return set()
    inner = (names_in(item, key in KEYED_BY_NAME) for key, item in value.items())
    return set(() if by_name else value).union(*inner)


def test_the_page_lists_every_field_that_a_message_can_hold():
    page = listed()
    assert page["sync"] == {*Call.model_fields, *ChildState.model_fields, *Posted.model_fields}
    assert page["update"] == Update.model_fields.keys() - {"sites", "shares", "population"}
    assert page["cohort"] == {*Move.model_fields, *Entry.model_fields}
    assert page["incident"] >= {field.name for field in fields(Evidence)}
    assert page["climate"] >= names_in(baseline.temperature_behaviour([]))


@pytest.fixture
def heard(monkeypatch):
    """What reaches the cloud: the bodies of reports by kind, and under `update` the parcels."""
    found, sync, accept = defaultdict(list), Cloud.sync_all, Cloud.accept_all

    def note_calls(cloud, calls):
        for report in (report for _, call in calls for report in call.reports):
            found[report.kind].append(report.body)
        return sync(cloud, calls)

    def note_update(cloud, deliveries):
        found["update"] += [bytes(delivery.payload) for delivery in deliveries]
        return accept(cloud, deliveries)

    monkeypatch.setattr(Cloud, "sync_all", note_calls)
    monkeypatch.setattr(Cloud, "accept_all", note_update)
    return found


def store_labelled_tones(config):
    with closing(open_database(config.database_path)) as database:
        archive = Archive(database)
        archive.add([block(4 * n, tone(5 + 20 * (n % 2), 4)) for n in range(40)])
        with database.write() as db:
            for n in range(40):
                times = {"start": T0 + 4 * n, "end": T0 + 4 * n + 4}
                archive.add_label(
                    db, "bridge", Label(task="t", label=("low", "high")[n % 2], **times)
                )


def test_a_budget_is_spent_once_across_a_restart_and_only_listed_fields_leave(
    tmp_path, mosquitto, heard
):
    broker = {"host": "127.0.0.1", "port": mosquitto.port}
    with served_cloud(tmp_path / "cloud", "a") as cloud, cloud.client() as admin:
        settings = {
            "name": "a",
            "data_dir": tmp_path / "gateway",
            "listen": {"port": free_port()},
            "credentials": credentials(),
            "parent": {"url": cloud.url, "token": "a", "every_s": 0, "heartbeat_s": 0.5},
            "ingest": {"broker": broker},
            "monitoring": {"limits": [{"unit": "mrad", "above": 2}]},
            "max_epsilon": 8,
        }
        config = GatewayConfig.model_validate(settings)
        store_labelled_tones(config)

        def told():
            return heard["status"][-1]["tasks"].get("t", {}) if heard["status"] else {}

        admin.create_task(TASK | {"stop": {"rounds": 2}})
        with serving(service.running, config):
            eventually(lambda: admin.task("t")["finished"] and admin.task("t")["stable"], 200)
        admin.update_task(TASK)
        with serving(service.running, config) as gateway, gateway.client() as local:
            eventually(lambda: "budget is spent" in str(told().get("not_sharing")), 200)
            eventually(lambda: gateway.http().get("/readyz").is_success)
            with Publisher(Broker(**broker)) as publisher:
                for minute in range(5):
                    publisher.publish(*wire.encode(reading(200 + 60 * minute, 3, "tilt", "mrad")))
            eventually(
                lambda: all(heard[kind] for kind in ("incident", "structure", "summary")), 60
            )
            eventually(lambda: admin.task("t")["rounds"] == 3, 60)
            own = local.status()

    updates = heard.pop("update")
    assert len(set(updates)) == 3
    assert 7.7 < told()["epsilon_spent"] <= 8
    assert told()["serving"] is None and heard["status"][-1]["counts"] == {}
    assert own["tasks"]["t"]["serving"] and own["counts"]["labels"] == 40
    for update in updates:
        assert payload.read_header(Update, update).metrics == {}
    heard["status"].append({name: own[name] for name in ("counts", "tasks")})  # as with no ε
    page = listed()
    unlisted = [f"{kind}.{name}" for kind in heard for name in names_in(heard[kind]) - page[kind]]
    assert not unlisted, f"add these to docs/privacy.md: {unlisted}"
