"""Trends from a gateway's archive to the cloud's routes."""

import re
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from spanwise.errors import Conflict, NotFound
from spanwise.federation import bulletins, reports
from spanwise.federation.sync import Answer
from spanwise.federation.trends import KIND, Batch, Changes, Contents, Latest, Run
from spanwise.federation.uplink.pace import Pacing
from spanwise.federation.uplink.parent import Meter
from spanwise.monitoring.channels import ChannelStatus
from spanwise.node.access import accounts
from spanwise.node.store import backup
from spanwise.node.store.database import Database
from spanwise.structure_pages.channel_chart import Band
from spanwise_cloud.config import CloudConfig
from spanwise_cloud.trends import series as copy
from spanwise_cloud.trends import store
from spanwise_edge.archive import Archive, changes, series
from spanwise_edge.archive.chunks import series_chunk
from spanwise_edge.archive.tables import changed_days, readings
from spanwise_edge.config import GatewayConfig
from spanwise_edge.monitoring.bands import BandSpan
from spanwise_edge.office.trends import TrendSender
from spanwise_edge.schema import open_database
from spanwise_edge.uplink import gateway_uplink
from support import reporting
from support.sensors import T0, block, reading, tone
from support.served import credentials, served_cloud
from support.servers import eventually

DAY_0 = T0 // 86_400 * 86_400 - 400 * 86_400
SERIES = "/v1/structures/bridge/series?channel=tilt"


def add(archive, hours, values, sensor="gauge", unit="mm"):
    t = DAY_0 + 3600 * np.asarray(hours, float)
    with archive.database.write() as db:
        archive.add_chunks(db, [series_chunk("bridge", sensor, unit, t, np.array(values, float))])


class Pair:
    """A gateway's sender and the cloud's store, with the link between them carried by hand."""

    def __init__(self, gateway, cloud):
        self.archive, self.cloud = Archive(gateway), cloud
        self.now, self.sent_bytes, self.latest, self.bands = 0.0, 0, [], None
        self.restart()

    def restart(self):
        self.sender = TrendSender(
            self.archive, lambda: self.latest, bool, lambda: self.now, self.bands
        )

    def step(self, deliveries=1):
        self.sender.step()
        with self.archive.database.write() as db:
            batches, _ = reports.unsent_trends(db, 10, 1e9)
            reports.mark_sent(db, batches)
        self.sent_bytes += sum(len(each.model_dump_json(exclude_none=True)) for each in batches)
        for _ in range(deliveries):
            with self.cloud.write() as db:
                reports.receive(db, "gw", batches, self.now)
            store.store_waiting(self.cloud)
        with self.cloud.read() as above, self.archive.database.write() as db:
            bulletins.replace(db, bulletins.every(above))
        return batches

    def settle(self):
        while self.step():
            pass

    def read(self, channel="gauge", **asked):
        with self.cloud.read() as db:
            return copy.read(db, "gw", "bridge", channel, **asked)


@pytest.fixture
def pair(database_url):
    with closing(open_database(None)) as gateway, closing(Database(database_url)) as cloud:
        yield Pair(gateway, cloud)


def test_the_cloud_has_each_hour_in_the_unit_that_was_sent(pair):
    add(pair.archive, [0, 0.25, 0.5, 1, 30], [1, 2, 6, 5_400_000.123, 7])
    pair.settle()
    found = pair.read()
    assert (found.unit, found.t.tolist()) == ("mm", [DAY_0 + 3600 * h for h in (0, 1, 30)])
    assert found.min == pytest.approx([1, 5_400_000.123, 7], rel=1e-12)
    assert found.mean == pytest.approx([3, 5_400_000.123, 7], rel=1e-12)
    assert found.max == pytest.approx([6, 5_400_000.123, 7], rel=1e-12)
    assert pair.read(most=1).mean == pytest.approx([(9 + 5_400_000.123 + 7) / 5])
    assert len(pair.read(start=DAY_0 + 3700, end=DAY_0 + 30 * 3600).t) == 1
    assert not len(pair.read(end=DAY_0).t)


def test_the_expected_band_follows_its_readings_and_is_replaced_with_the_baseline(pair):
    spans, level = {}, [1.0]
    pair.bands = SimpleNamespace(
        spans=lambda structure: spans,
        at=lambda s, c, t, unit: (Band(t, level[0] + (t - DAY_0) / 3.6e6, 9 + 0 * t), []),
    )
    pair.latest = [("bridge", ChannelStatus("gauge", "gauge", "mm", 1, DAY_0, None, None))]
    pair.restart()

    def band():
        pair.now += 86_400
        pair.settle()
        with pair.cloud.read() as db:
            found = copy.band(db, "gw", "bridge", "gauge", pair.read().t)
        return dict(zip((found.t - DAY_0) / 3600, found.min.round(6), strict=True))

    add(pair.archive, [0, 0.5, 100, 2500, 2600], [1] * 5)
    assert band() == {}
    spans["gauge"] = BandSpan(DAY_0, DAY_0 + 2550 * 3600, 7)
    assert band() == {0: 1, 100: 1.1, 2500: 3.5}
    spans["gauge"], level[0] = BandSpan(DAY_0 + 3600, DAY_0 + 2550 * 3600, 8), 2.0
    assert band() == {100: 2.1, 2500: 4.5}
    spans["gauge"] = spans["gauge"]._replace(end=DAY_0 + 2601 * 3600)
    pair.now += 86_400
    pair.step(deliveries=0)
    assert band() == {100: 2.1, 2500: 4.5, 2600: 4.6}


def test_vibration_is_found_by_its_sensor_as_at_a_gateway(pair):
    pair.archive.add([block(0, tone(5, 4))])
    pair.settle()
    [name] = series.channels(pair.archive, "bridge")
    own = series.read(pair.archive, "bridge", name, step_s=3600)
    assert pair.read(name.split("/")[0]).max == pytest.approx(own.max, rel=1e-5)
    with pytest.raises(NotFound, match=name):
        pair.read("other")


def test_a_late_reading_changes_its_hour_and_a_repeated_batch_changes_nothing(pair):
    add(pair.archive, [0, 1], [1, 5])
    pair.settle()
    add(pair.archive, [0.5], [3])
    pair.step(deliveries=2)
    assert pair.read().mean == pytest.approx([2, 5]) and pair.read().count.tolist() == [2, 1]
    assert not pair.step()


def test_the_cloud_asks_again_for_a_lost_batch_and_then_asks_no_more(pair):
    add(pair.archive, [0], [1])
    pair.settle()
    add(pair.archive, [50], [2])
    pair.step(deliveries=0)
    pair.now += 86_400
    pair.settle()
    assert pair.read().mean == pytest.approx([1, 2])
    with pair.cloud.read() as db:
        assert not bulletins.get(db, KIND)["requests"]


def test_a_crash_while_a_batch_is_made_loses_no_hour(pair, monkeypatch):
    pair.settle()
    add(pair.archive, [0], [1])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(series, "read", lambda *_, **__: 1 / 0)
        pair.step()
    pair.restart()
    pair.settle()
    assert pair.read().mean == pytest.approx([1])


def test_history_from_before_the_upgrade_goes_up(pair):
    add(pair.archive, range(3000), range(3000))
    with pair.archive.database.write() as db:
        db.execute(changed_days.delete())
    pair.settle()
    assert pair.read(most=5000).mean == pytest.approx(range(3000))


def test_erased_history_leaves_the_cloud_but_what_the_quota_dropped_stays(pair):
    add(pair.archive, [0, 100], [1, 2])
    pair.settle()
    with pair.archive.database.write() as db:
        db.execute(readings.delete())
        changes.note_lost(db, 0)
    pair.settle()
    assert pair.read().mean == pytest.approx([1, 2])
    with pair.archive.database.write() as db:
        changes.note_erasure(db, 1)
    add(pair.archive, [100], [20])
    pair.settle()
    assert pair.read().mean == pytest.approx([20])


def test_a_channel_that_changes_its_quantity_shows_only_the_new_one(pair):
    add(pair.archive, [0], [1])
    pair.settle()
    add(pair.archive, [1], [2], unit="degC")
    pair.settle()
    assert (pair.read().unit, pair.read().mean) == ("degC", pytest.approx([2]))


def test_a_batch_that_cannot_be_read_holds_up_no_other(pair):
    bad = {"source": "0" * 12, "after": 0, "data": "not packed"}
    with pair.cloud.write() as db:
        for key, body in (("1", bad), ("x", bad), ("2", {})):
            reports.receive(
                db, "odd", [reports.Posted(kind=KIND, key=key, revision=1, body=body)], 0
            )
    add(pair.archive, [0], [1])
    pair.settle()
    assert pair.read().mean == pytest.approx([1])


def test_live_data_costs_under_a_kilobyte_a_channel_day():
    pair, rng = Pair(open_database(None), Database(None)), np.random.default_rng(0)
    for step in range(4 * 48):
        if step == 48:  # by now the first burst is over
            pair.sent_bytes = 0
        pair.now, pair.latest = 1800.0 * step, []
        for name in ("a", "b"):
            add(pair.archive, step / 2 + np.array([0, 0.2]), values := rng.normal(size=2), name)
            status = ChannelStatus(name, "gauge", "mm", values[1], pair.now, None, None)
            pair.latest.append(("bridge", status))
        pair.step()
    assert pair.sent_bytes / (2 * 3) < 1000
    assert len(pair.read("a").t) > 4 * 24 - 12


def test_a_new_or_worse_incident_sends_its_data_though_the_allowance_is_spent():
    pair = Pair(open_database(None), Database(None))

    def goes(value, alerts=None):
        add(pair.archive, [value / 1000], [value])
        if alerts:
            with pair.archive.database.write() as db:
                reports.post(db, reports.URGENT, "crack", {"alerts": alerts})
        return bool(pair.step())

    assert not all(goes(value) for value in range(100))
    assert [goes(101, 1), goes(102, 1), goes(103, 2)] == [True, False, True]
    assert pair.read().max == pytest.approx([103])


def test_trends_wait_behind_an_incident_and_within_the_budget():
    database, meter, calls = open_database(None), Meter(), []

    def sync(call):
        calls.append([report.kind for report in call.reports])
        meter.call_bytes += len(call.model_dump_json())
        return Answer(revision=0, now=T0)

    uplink = gateway_uplink(database, SimpleNamespace(meter=meter, sync=sync))
    uplink.keep_pace(Pacing(daily_budget_mb=0.1))
    with database.write() as db:
        for number in range(10):
            reports.post(db, KIND, str(number), {"data": "x" * 15_000})
        reports.post(db, reports.URGENT, "i", {})
    while uplink.has_news():
        uplink.report()
    assert calls == [[reports.URGENT], [KIND] * 3]
    assert uplink.pace.status()["bytes_today"] < 50_000
    assert uplink.pace.status()["call_gap_s"] < 7000


def test_the_privacy_table_lists_every_field_of_a_batch():
    page = (Path(__file__).parents[3] / "docs" / "privacy.md").read_text()
    [listed] = re.findall(r"^\| `trend`, only with `trends` \|([^|]*)\|", page, re.MULTILINE)
    fields = {
        name for part in (Batch, Contents, Changes, Run, Latest) for name in part.model_fields
    }
    assert set(re.findall(r"`(\w+)`", listed)) == fields


def test_no_channel_is_judged_once_its_gateway_is_silent():
    channels = [{"name": "gap", "role": "gauge", "judged": True}]
    body = {"structure": "quay", "state": "normal", "channels": channels}
    with Database(None).write() as db:
        accounts.ensure(db, CloudConfig(credentials=credentials(gw="gateway")).credentials, T0)
        accounts.mark_seen(db, "gw", T0)
        reporting.report(db, "gw", "structure", "quay", body, T0)
        reporting.report(db, "gw", "status", "node", {"heartbeat_s": 180}, T0)
        assert copy.channels(db, "gw", "quay", T0 + 1)[0]["judged"]
        assert not copy.channels(db, "gw", "quay", T0 + 3 * 86_400)[0]["judged"]


def test_an_owner_sees_only_the_trends_of_its_own_sites(tmp_path):
    config = {"credentials": credentials(a="gateway", b="gateway", eve="engineer")}
    next(each for each in config["credentials"] if each["name"] == "eve")["owner"] = "North"
    with served_cloud(tmp_path, **config) as cloud, cloud.client("eve") as eve:
        [file] = tmp_path.glob("*.db")
        with closing(Database(file)) as database, database.write() as db:
            for node, owner in (("a", "North"), ("b", "South")):
                accounts.assign_owner(db, node, owner)
            for gateway, structure, value in (("b", "quay", 2), ("a", "quay", 1), ("b", "dam", 3)):
                reporting.structure(db, gateway, structure, time.time())
                run = Run(channel="gap", unit="m", hour=0, values=[(value,)])
                store.apply(db, gateway, structure, Changes(runs=[run]))
        assert eve.request("GET", "/v1/structures/quay/series?channel=gap")["mean"] == [1]
        for route in (
            "dam/series?channel=gap",
            "dam/channels",
            "quay/series?channel=gap&gateway=b",
        ):
            with pytest.raises(NotFound):
                eve.request("GET", f"/v1/structures/{route}")


def means(tiers):
    try:
        return [round(value, 6) for value in tiers.office.request("GET", SERIES)["mean"]]
    except NotFound:
        return None


def test_trends_pass_a_region_through_an_outage_and_a_restore_of_the_cloud(tiers, tmp_path):
    tiers.start()
    tiers.tilt(0, 1)
    eventually(lambda: means(tiers) == [1], 60)
    route = "/v1/structures/bridge/channels"
    eventually(lambda: tiers.office.request("GET", route) == tiers.local.request("GET", route), 60)
    assert tiers.office.request("GET", route)["channels"][0]["value"] == 1
    assert tiers.office.request("GET", SERIES).keys() == tiers.local.request("GET", SERIES).keys()

    tiers.stop("cloud")
    [cloud_file], [region_file] = ((tmp_path / each).glob("*.db") for each in ("cloud", "north"))
    with closing(Database(cloud_file)) as cloud:
        backup.back_up(cloud, tmp_path / "backup", "cloud")
    tiers.publish(reading(-7200, 0.5, "tilt", "mrad"))
    with closing(Database(region_file)) as region:

        def is_held():
            with region.read() as db:
                return reports.holds(db, KIND)

        eventually(is_held, 60)
        tiers.stop("north", "gw")
        tiers.start()
        eventually(lambda: means(tiers) == [0.5, 1], 60)
        eventually(lambda: not is_held())

    tiers.stop("cloud")
    with closing(Database(cloud_file)) as cloud:
        backup.restore(tmp_path / "backup", cloud, "cloud", (), replace=True)
    tiers.start("cloud")
    eventually(lambda: means(tiers) == [0.5, 1], 60)


def test_with_the_switch_off_nothing_goes_and_the_cloud_says_how_to_turn_it_on(tiers):
    tiers.configs["gw"]["office"] = {}
    config = GatewayConfig.model_validate(tiers.configs["gw"])
    with closing(open_database(config.database_path)) as database:
        add(Archive(database), [0], [1], "tilt", "mrad")
        TrendSender(Archive(database), list, bool).step()  # queued while the switch was on
    tiers.start()
    tiers.incident()
    route = "/v1/structures/bridge/channels"
    eventually(lambda: "`trends = true`" in tiers.office.request("GET", route).get("notice", ""))
    [channel] = eventually(lambda: tiers.office.request("GET", route)["channels"], 60)
    assert channel["value"] is None
    with pytest.raises(Conflict, match="`trends = true` under"):
        tiers.office.request("GET", SERIES)
