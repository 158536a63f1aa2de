"""Orders from the cloud through a region to a gateway. Heartbeats are three minutes apart."""

import json
import re
import shutil
from collections import defaultdict
from pathlib import Path

import pytest
from PIL import Image

from spanwise.errors import BadInput, Conflict, NotFound
from spanwise.mqtt import Publisher
from spanwise.signals.types import Frame, Measurement
from spanwise_cloud.cloud import Cloud
from support.command import spanwise
from support.pictures import photo
from support.sensors import T0, block, reading, tone
from support.servers import eventually

CONDITIONS = "/v1/structures/bridge/conditions"
PRIVACY = Path(__file__).parents[3] / "docs" / "privacy.md"


def command(tiers, *arguments):
    return spanwise(*arguments, "--url", tiers.served["cloud"].url, "--token", "eve")


def classes(tiers):
    return [c["condition_class"] for c in tiers.local.request("GET", CONDITIONS)["conditions"]]


def audited(client):
    entries = client.request("GET", "/v1/audit")["entries"]
    return {(entry["who"], entry["action"]) for entry in entries}


@pytest.fixture
def heard(monkeypatch):
    """The bodies of the reports that reach the cloud, by kind."""
    found, sync = defaultdict(list), Cloud.sync_all

    def note(cloud, calls):
        for report in (report for _, call in calls for report in call.reports):
            found[report.kind].append(report.body)
        return sync(cloud, calls)

    monkeypatch.setattr(Cloud, "sync_all", note)
    return found


def unlisted(heard, switch):
    """The fields that were heard, and that the privacy table does not give to this switch."""
    rows = re.findall(r"^\| `(\w+)`([^|]*)\|([^|]*)\|", PRIVACY.read_text(), re.MULTILINE)
    listed = {
        (kind, name)
        for kind, when, names in rows
        if "only with" not in when or f"`{switch}`" in when
        for name in re.findall(r"`(\w+)`", names)
    }
    found = {
        (kind, name)
        for kind, bodies in heard.items()
        for body in bodies
        for inner in (body, body.get("result", {}), body.get("settings", {}))
        for name in inner
    }
    return found - listed - {("status", "age_s")}  # which the region adds


def test_an_engineer_does_each_job_from_the_office(tiers, heard, tmp_path):
    tiers.configs["gw"]["office"] = {"orders": True}
    tiers.start()
    incident = tiers.incident()
    assert "is done" in command(tiers, "incident", "acknowledge", incident, "--note", "on my way")
    command(tiers, "incident", "close", incident, "inconclusive")
    command(tiers, "incident", "withdraw", incident)
    steps = tiers.local.request("GET", "/v1/incidents/{}", incident)["history"][1:]
    assert [(step["event"], step["by"], step["note"]) for step in steps] == [
        ("acknowledged", "eve", "on my way"),
        ("closed", "eve", ""),
        ("withdrawn", "eve", ""),
    ]
    with pytest.raises(Conflict, match="no verdict to withdraw"):
        command(tiers, "incident", "withdraw", incident)

    command(tiers, "structure", "label", "bridge", "t", "sound", "--from", T0, "--to", T0 + 9)
    [label] = tiers.local.request("GET", "/v1/structures/bridge/labels")
    assert (label["label"], label["to"]) == ("sound", T0 + 9)
    tiers.order("DELETE", f"/v1/labels/{label['id']}?gateway=gw")
    assert tiers.local.request("GET", "/v1/structures/bridge/labels") == []
    command(tiers, "structure", "rebaseline", "bridge", "--reason", "new bearings")
    [baseline] = tiers.local.request("GET", "/v1/structures/bridge/baselines")["baselines"]
    assert (baseline["by"], baseline["reason"]) == ("eve", "new bearings")
    command(tiers, "structure", "condition", "bridge", "2b")
    assert classes(tiers) == ["2b"]

    file = tmp_path / "site.toml"
    shown = command(tiers, "site", "show", "--structure", "bridge")
    file.write_text(f'{shown}\n[structures.bridge]\ntitle = "Río Alto"\ntime_zone = "Asia/Tokyo"')
    assert re.search(r"tilt +1 ", command(tiers, "site", "preview", file, "--gateway", "gw"))
    assert "version: 2" in command(tiers, "site", "apply", file, "--gateway", "north/gw")
    listed = tiers.office.request("GET", "/v1/structures/bridge")
    assert (listed["title"], listed["time_zone"]) == ("Río Alto", "Asia/Tokyo")
    with pytest.raises(Conflict, match="at version 2, not 1"):
        command(tiers, "site", "apply", file, "--gateway", "gw")
    command(tiers, "site", "rollback", 1, "--gateway", "gw")
    assert "title" not in tiers.office.request("GET", "/v1/structures/bridge")
    assert command(tiers, "site", "versions", "--gateway", "gw").count("eve") == 2

    with pytest.raises(Conflict, match=r"set `records = true` under \[office\]"):
        command(tiers, "order", "frame", "bridge", tmp_path / "f.jpg", "--sensor", "cam")
    command(tiers, "structure", "remove-sensor", "bridge", "tilt")
    assert tiers.local.request("GET", "/v1/sensors") == []
    command(tiers, "structure", "retire", "bridge", "--reason", "demolished")
    assert tiers.office.request("GET", "/v1/structures") == {"structures": []}
    assert ("eve", "order: close") in audited(tiers.local) & audited(tiers.office)
    assert command(tiers, "order", "list", "--status", "refused").count("eve") == 3
    assert heard["site"] and not unlisted(heard, "orders")


def test_records_come_only_when_asked_for(tiers, heard, tmp_path):
    tiers.configs["gw"]["office"] = {"records": True}
    tiers.start()
    tiers.publish(block(0, tone(3.1, 400)), Measurement("bridge", "cam", Frame(T0, photo(1))))
    incident = tiers.incident()
    assert not heard["record"]
    csv, jpeg = tmp_path / "deck.csv", tmp_path / "cam.jpg"
    command(tiers, "order", "waveform", "bridge", csv, "--from", T0, "--to", T0 + 400)
    assert csv.read_bytes() == tiers.served["gw"].http().get("/v1/structures/bridge/export").content
    assert len(heard["record"]) > 1
    command(tiers, "order", "frame", "bridge", jpeg, "--sensor", "cam")
    with Image.open(jpeg) as image:
        assert image.size == (64, 64)
    with pytest.raises(NotFound, match="no such frame"):
        command(tiers, "order", "frame", "bridge", jpeg, "--incident", incident)
    with pytest.raises(Conflict, match="`orders` is off"):
        command(tiers, "incident", "acknowledge", incident)
    assert not unlisted(heard, "records")


def test_orders_wait_through_restarts_and_restores_and_apply_once_in_order(tiers, tmp_path):
    tiers.start()
    incident = tiers.incident()
    tiers.stop("gw")

    def give(route, **body):
        return tiers.office.request("POST", route, json=body)

    waiting = [give(CONDITIONS, condition_class=name) for name in "abc"]
    brief = give(f"{CONDITIONS}?expires_s=0.1", condition_class="late")
    assert tiers.settled(brief)["status"] == "expired"
    tiers.stop("north", "cloud")
    shutil.copytree(tmp_path / "cloud", tmp_path / "backup")
    tiers.start()
    assert [tiers.settled(order)["status"] for order in waiting] == ["done"] * 3
    tiers.order("POST", CONDITIONS, {"condition_class": "d"})

    tiers.stop("cloud")
    shutil.rmtree(tmp_path / "cloud")
    (tmp_path / "backup").rename(tmp_path / "cloud")
    tiers.start("cloud")
    waiting.append(give(CONDITIONS, condition_class="e"))  # it gets the number that d had
    assert [tiers.settled(order)["status"] for order in waiting] == ["done"] * 4
    assert classes(tiers) == list("abcde")

    tiers.stop("north")
    verdict = give(f"/v1/incidents/{incident}/close", verdict="false-alarm")
    tiers.tilt(60, 30)
    eventually(lambda: tiers.local.request("GET", "/v1/incidents/{}", incident)["revision"] > 1)
    tiers.start("north")
    refused = tiers.settled(verdict)
    assert refused["status"] == "refused" and "got worse" in refused["detail"]

    tiers.stop("gw")
    shutil.rmtree(tmp_path / "gw")
    tiers.start("gw")
    closed = tiers.order("POST", f"/v1/incidents/{incident}/close", {"verdict": "inconclusive"})
    copy = tiers.office.request("GET", "/v1/incidents/{}", incident)
    assert (closed["status"], copy["status"], copy["current"]) == ("done", "closed", False)


def test_by_default_nothing_more_leaves_and_the_gateway_itself_refuses_orders(tiers, heard):
    tiers.configs["gw"]["office"] = {"orders": True}
    tiers.start()
    incident = tiers.incident()
    tiers.stop("gw")
    queued = tiers.office.request("POST", "/v1/incidents/{}/acknowledge", incident)
    del tiers.configs["gw"]["office"]
    eventually(lambda: heard["site"])
    tiers.start("gw")
    assert "set `orders = true`" in tiers.settled(queued)["detail"]
    assert tiers.local.request("GET", "/v1/incidents/{}", incident)["status"] == "open"
    eventually(lambda: {} in heard["site"] and heard["status"])
    with pytest.raises(Conflict, match="`orders` is off"):
        tiers.office.request("GET", "/v1/site?gateway=gw")
    heard["site"] = heard["site"][heard["site"].index({}) :]
    assert not unlisted(heard, "none")


def test_new_limits_and_mappings_take_effect_with_no_restart(tiers):
    tiers.start()
    tiers.publish(reading(0, 15))
    eventually(lambda: tiers.office.request("GET", "/v1/structures")["structures"])
    mapping = {"topic": "acme/{sensor}", "structure": "bridge", "unit": "mm", "time_at": "t"}
    mapping["channels"] = {"width": {"at": "w"}}
    settings = {"mappings": [mapping], "limits": [{"unit": "mm", "above": 0.3}]}
    assert tiers.order("PATCH", "/v1/site?gateway=gw", {"settings": settings})["status"] == "done"

    def raised():
        with Publisher(tiers.broker) as publisher:
            publisher.publish("acme/crack", json.dumps({"t": T0, "w": 0.5}).encode())
        return tiers.office.request("GET", "/v1/incidents?kind=structure")["incidents"]

    assert "above 0.3 mm" in eventually(raised)[0]["summary"]
    unsound = {"settings": {"mappings": [{"topic": "acme/{sensor}"}]}}
    assert "set `structure`" in tiers.order("PATCH", "/v1/site?gateway=gw", unsound)["detail"]
    with pytest.raises(BadInput, match="`plugin` is not something"):
        body = {"settings": {"mappings": [{"topic": "acme/x", "plugin": "os:system"}]}}
        tiers.local.request("PATCH", "/v1/site", json=body)
