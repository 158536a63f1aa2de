import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from spanwise.federation.orders.bodies import Remark
from spanwise.monitoring.settings import Grades
from spanwise.node.access import accounts
from spanwise.node.store.database import Database
from spanwise.notifications.service import Notifications
from spanwise.notifications.settings import NotificationSettings
from spanwise_cloud import alerts, incidents
from spanwise_cloud.orders import Orders
from spanwise_cloud.silence import SilentNodes
from support.command import spanwise
from support.mail import mailbox
from support.reporting import incident, report, structure
from support.served import served_cloud
from support.servers import eventually
from support.watching import receiver


class Office:
    """A cloud's notifications, under a clock that a test moves."""

    def __init__(self, database, **settings):
        self.now, self.database = 1_800_000_000.0, database
        told = NotificationSettings(**settings)
        self.notifications = Notifications(
            "cloud", told, database, lambda: self.now, Grades(), replicas=True
        )
        self.silent = SilentNodes(database, lambda: self.now)

    def hear(self, origin="east/g1", key="i1", **changes):
        with self.database.write() as db:
            incident(db, origin, "bridge", key, self.now, **changes)
        self.send()

    def send(self):
        while alerts.announce(self.database, self.notifications, self.now) == 0:
            pass
        for notifier in self.notifications.notifiers.values():
            while notifier.step() == 0:
                pass

    def live(self, minutes, *beating, **stated):
        for _ in range(minutes):
            self.now += 60
            with self.database.write() as db:
                for node in beating:
                    own = {"heartbeat_s": 60} | stated.get(node, {})
                    report(db, node, "status", "node", own, self.now)
            self.silent.step()
        self.send()

    def current(self):
        with self.database.read() as db:
            return incidents.incidents(db, current=True)


@pytest.fixture
def database(database_url):
    with closing(Database(database_url)) as database:
        yield database


@pytest.fixture
def sink():
    with receiver() as sink:
        yield sink


def test_each_step_of_a_reported_incident_is_one_event(database, sink):
    office = Office(database, webhooks=[sink.hook])
    office.hear(source="limit")
    office.hear(latest=5)
    office.hear(summary="7.9 mm")
    for status, active in [("acknowledged", True), ("acknowledged", False), ("open", True)]:
        office.hear(summary="7.9 mm", status=status, active=active)
    office.hear(summary="7.9 mm", status="closed", active=False)
    office.hear(key="unreadable", opened="yesterday")
    steps = " ".join(event["event"] for event in sink.events)
    assert steps == "opened worsened acknowledged cleared recurred cleared closed"
    assert sink.events[0]["incident"]["level"] == "alarm"


def test_a_value_that_creeps_up_is_told_only_when_its_gateway_says_so(sink):
    office = Office(Database(None), webhooks=[sink.hook])
    for alerts_so_far, mm in [(1, 2.05), (1, 2.06), (1, 2.07), (2, 3.5)]:
        office.hear(summary=f"{mm} mm", alerts=alerts_so_far)
    assert [event["incident"]["summary"] for event in sink.events] == ["2.05 mm", "3.5 mm"]


def test_an_owner_hears_only_of_its_own(database, sink):
    with database.write() as db:
        db.execute(accounts.ownerships.insert(), {"node": "east", "owner": "city"})
    office = Office(database, webhooks=[sink.hook | {"owners": ["city"]}])
    office.hear("east/g1")
    office.hear("west/g1")
    assert [(event["gateway"], event["owner"]) for event in sink.events] == [("east/g1", "city")]


def test_replicas_send_each_event_once_and_in_order(database, sink):
    replicas = [Office(database, webhooks=[sink.hook]) for _ in range(3)]
    with database.write() as db:
        for number in range(12):
            incident(db, "g1", "bridge", f"i{number}", replicas[0].now + number)
    with ThreadPoolExecutor() as pool:
        list(pool.map(Office.send, replicas))
    replicas[0].send()
    assert [event["incident"]["id"] for event in sink.events] == [f"i{n}" for n in range(12)]


def test_a_silent_gateway_is_one_incident_that_closes_when_it_is_heard(database, sink):
    office = Office(database, webhooks=[sink.hook | {"structures": ["pier"]}])
    with database.write() as db:
        for name in ("bridge", "pier"):
            structure(db, "east/g1", name, office.now)
    office.live(5, "east", "east/g1")
    office.live(10, "east")
    [silence] = office.current()
    assert (silence["kind"], silence["gateway"]) == ("system", "east/g1")
    assert "nothing is known of bridge, pier" in silence["summary"]
    office.live(1, "east", "east/g1")
    assert office.current() == []
    assert [event["event"] for event in sink.events] == ["opened", "cleared", "closed"]


def test_a_silent_region_is_one_incident_even_as_its_gateways_come_back_late(sink):
    office = Office(Database(None), webhooks=[sink.hook])
    office.live(5, "east", "east/g1", "east/g2")
    office.live(2, "east", "east/g1")
    office.live(30)
    office.live(2, "east")
    office.live(5, "east", "east/g1", "east/g2")
    assert [e["gateway"] for e in sink.events if e["event"] == "opened"] == ["east"]


def test_neither_an_expected_outage_nor_the_clouds_own_pages_anyone():
    office = Office(Database(None))
    office.live(1, "tunnel", "bridge", tunnel={"offline_s": 3600})
    office.now += 1800
    office.live(2)
    office.live(25, "bridge")
    assert office.current() == []
    office.live(5, "bridge")
    assert [each["gateway"] for each in office.current()] == ["tunnel"]


def test_a_running_cloud_mails_of_a_silent_gateway_until_it_is_acknowledged(tmp_path):
    with mailbox() as box:
        told = {"notify": [{"url": box.url("ann"), "repeat_s": 3600}]}
        with (
            served_cloud(tmp_path, incidents=told) as cloud,
            closing(Database(tmp_path / "cloud.db")) as database,
        ):
            with database.write() as db:
                report(db, "a", "status", "node", {"heartbeat_s": 1}, time.time() - 60)
            at = ("--url", cloud.url, "--token", "admin")
            eventually(lambda: box.mails)
            assert box.subjects("ann") == ["[warning] a: new incident"]
            key = box.text(0).split(f"{cloud.url}/incidents/")[1].strip()
            assert "acknowledged" in spanwise("incident", "acknowledge", key, *at)
            status = cloud.http().get
            eventually(lambda: not status("/v1/notifications").json()["targets"][0]["reminders"])
            assert "sent" in spanwise("notify", "test", *at)
            assert "closed" in spanwise("incident", "close", key, "inconclusive", *at)
            assert "acknowledged" in spanwise("incident", "show", key, *at)
    assert box.subjects("ann")[1:] == ["[good] cloud: test message"]


def test_an_order_to_acknowledge_stops_the_reminders_while_its_gateway_is_offline():
    with mailbox() as box:
        office = Office(Database(None), notify=[{"url": box.url("ann"), "repeat_s": 600}])
        office.hear()
        office.live(11)
        assert len(box.mails) == 2
        eve, queue = accounts.Account("eve", "engineer"), Orders(office.database, time.time)
        queue.place(eve, "east/g1", "acknowledge", "i1", Remark())
        office.live(30)
        assert len(box.mails) == 2
