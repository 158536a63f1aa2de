"""A region forwards what is new in its gateways' heartbeats, and tallies the rest."""

import time
from contextlib import closing

import pytest

from spanwise.errors import Forbidden, Unavailable
from spanwise.federation import reports
from spanwise.federation.contact import Contacts
from spanwise.federation.reports import Posted
from spanwise.federation.sync import Call
from spanwise.federation.uplink.direct import DirectParent
from spanwise.node.store import schema
from spanwise.node.store.database import Database
from spanwise_cloud import incidents
from spanwise_cloud.cloud import Cloud
from spanwise_region.region import Region

GOOD = {"state": "normal", "grade": "good", "rank": 0}
PACES_S = {"quick": 6, "slow": 180}


class Tiers:
    """Two gateways with a good structure each, their region and the cloud, on one made-up clock."""

    def __init__(self, database, monkeypatch):
        self.now, self.calls, self.beating = 0, [], dict(PACES_S)
        monkeypatch.setattr(time, "time", self.clock)
        self.cloud = Cloud(database, self.clock)
        self.link = DirectParent(self.cloud, "north", "region")
        self.deliver = self.link.sync
        self.link.sync = lambda call: self.calls.append(call) or self.deliver(call)
        self.region = Region("north", Database(None), self.clock, self.link)
        self.gateways = {name: DirectParent(self.region, name, "gateway") for name in PACES_S}
        for name in PACES_S:
            self.send(name, Posted(kind="structure", key=name, revision=1, body=GOOD))
            self.beat(name)
        self.region.uplink.exchange()

    def clock(self):
        return 1.8e9 + self.now

    def send(self, name, *posted):
        self.gateways[name].sync(Call(reports=posted))

    def beat(self, name, **news):
        body = {"heartbeat_s": PACES_S[name], "counts": {"blocks": self.now}} | news
        self.send(name, reports.heartbeat(body))

    def run(self, seconds):
        """Run for so long, and return the seconds at which each structure first was not good."""
        lapsed = {}
        for _ in range(seconds // 2):
            self.now += 2
            for name, pace_s in self.beating.items():
                if self.now % pace_s == 0:
                    self.beat(name)
            if self.link.up and self.region.uplink.has_news():
                self.region.uplink.report()
            lapsed = dict.fromkeys(PACES_S.keys() - self.good(), self.now) | lapsed
        return lapsed

    def good(self):
        with self.cloud.database.read() as db:
            return {r["structure"] for r in incidents.structures(db, self.clock()) if r["grade"]}

    def heartbeat(self, name):
        with self.cloud.database.read() as db:
            return Contacts(db, self.clock()).heartbeats[f"north/{name}"]


@pytest.fixture
def tiers(monkeypatch):
    return Tiers(Database(None), monkeypatch)


def test_one_heartbeat_in_ten_goes_whole_and_tallies_keep_gateways_in_contact(
    database_url, monkeypatch
):
    with closing(Database(database_url)) as database:
        tiers = Tiers(database, monkeypatch)
        tiers.calls.clear()
        assert tiers.run(120) == {}
        assert [report.origin for call in tiers.calls for report in call.reports] == ["quick"] * 2
        assert tiers.heartbeat("quick").body["counts"]["blocks"] > 60


@pytest.mark.parametrize("silent", ["gateways", "region"])
def test_good_lapses_three_of_each_gateways_own_heartbeats_after_the_last(tiers, silent):
    assert tiers.run(182) == {}  # both were last heard at 180
    if silent == "region":
        tiers.link.up = False
    else:
        tiers.beating.clear()
    assert tiers.run(600) == {"quick": 180 + 3 * 6 + 2, "slow": 180 + 3 * 180 + 2}


def test_a_slow_gateway_alone_is_tallied_within_a_third_of_its_pace(tiers):
    del tiers.beating["quick"]
    tiers.run(240)
    assert tiers.heartbeat("slow").received == tiers.clock() - 60


def test_news_in_a_heartbeat_is_forwarded_at_once_even_if_a_plain_one_follows(tiers):
    tiers.beat("slow", tasks={"t": {"problem": "no memory"}})
    tiers.beat("slow", tasks={"t": {"problem": "no memory"}})
    tiers.run(2)
    assert tiers.heartbeat("slow").body["tasks"] == {"t": {"problem": "no memory"}}


def test_no_late_tally_nor_restarted_region_revives_a_silent_gateway(tiers):
    tiers.run(14)
    tiers.beating.clear()
    tiers.run(30)
    for call in tiers.calls:
        tiers.deliver(call)
    tiers.region = Region("north", tiers.region.database, tiers.clock, tiers.link)
    tiers.run(2)
    assert tiers.calls[-1].tally.keys() == PACES_S.keys()
    assert tiers.heartbeat("quick").received == tiers.clock() - 34
    assert tiers.good() == {"slow"}


def test_a_tally_waits_for_the_reports_before_it_and_outlasts_a_failed_call(tiers):
    tiers.link.up = False
    tiers.run(60)
    notes = [Posted(kind="note", key=str(n), revision=1, body={}) for n in range(reports.BATCH)]
    tiers.send("quick", *notes)
    tiers.send("quick", Posted(kind="structure", key="quick", revision=2, body={"grade": "alarm"}))
    with pytest.raises(Unavailable):
        tiers.region.uplink.report()
    tiers.link.up, tiers.calls = True, []
    tiers.region.uplink.report()
    assert [bool(call.tally) for call in tiers.calls] == [False, True]


def test_a_restored_cloud_gets_a_changed_pace_again_though_a_tally_came_first(tiers):
    with tiers.cloud.database.read() as db:
        backup = [dict(row) for row in db.execute(schema.reports.select()).mappings()]
    tiers.beat("slow", heartbeat_s=5)
    tiers.region.uplink.report()
    with tiers.cloud.database.write() as db:
        db.execute(schema.reports.delete())
        db.execute(schema.reports.insert(), backup)
    tiers.deliver(Call(tally={"slow": (tiers.calls[-1].reports[0].revision, 0)}))
    with tiers.region.database.write() as db:
        reports.mark_all_unsent(db)
    tiers.region.uplink.report()
    assert tiers.heartbeat("slow").body["heartbeat_s"] == 5


def test_a_region_of_0_1_0_keeps_its_gateways_in_contact_by_forwarding_every_heartbeat(tiers):
    tiers.now, tiers.beating = 1000, {}
    assert tiers.good() == set()
    beat = reports.heartbeat({}).model_copy(update={"origin": "slow"})
    tiers.deliver(Call(reports=[beat]))
    assert tiers.run(200) == {"quick": 1002, "slow": 1000 + 3 * 60 + 2}


def test_only_a_region_may_send_a_tally(tiers):
    with pytest.raises(Forbidden):
        tiers.gateways["quick"].sync(Call(tally={"slow": (1, 0)}))
