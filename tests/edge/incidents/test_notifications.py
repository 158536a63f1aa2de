import json
import socket
import threading
import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from spanwise.errors import BadInput
from spanwise.monitoring.findings import Finding
from spanwise.notifications import senders
from spanwise.settings import parse
from spanwise_edge.archive import Archive
from spanwise_edge.incidents.notifier import IncidentSettings, deliveries
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.schema import open_database
from support.mail import mailbox
from support.watching import SECRET, receiver

T0 = 1_800_000_000.0
CRACK = Finding("南桥", "crack", "structure", T0, "crack <b> is 2.1 mm", source="limit", severity=1)
STUCK = Finding("南桥", "sensor:a", "sensor", T0, "a: stuck")


class Site:
    def __init__(self, **settings):
        self.now, self.settings = T0, parse(IncidentSettings, settings, "test")
        self.archive = Archive(open_database(None), lambda: self.now)
        self.restart()

    def restart(self):
        self.incidents = Incidents("g1", self.settings, self.archive)
        self.notifications = self.incidents.notifications

    def find(self, *findings):
        for finding in findings:
            self.incidents.raise_cause(finding)
        self.wait(0)
        return self.incidents.listed()[0].id

    def wait(self, seconds):
        self.now += seconds
        for notifier in self.notifications.notifiers.values():
            while notifier.step() == 0:
                pass


@pytest.fixture
def box():
    with mailbox() as box:
        yield box


def test_a_mail_says_what_where_how_much_and_since_when_with_a_link(box):
    site = Site(notify=[box.url("ann")], public_url="https://gw.example.org/")
    key = site.find(replace(CRACK, since=T0 - 3 * 86_400))
    assert box.subjects("ann") == ["[alarm] 南桥: new incident"]
    for part in ("crack <b> is 2.1 mm", "2027-01-12 08:00 UTC (3 days ago)", "g1"):
        assert part in box.text(0)
    assert f"https://gw.example.org/incidents/{key}" in box.text(0)
    assert box.mails[0].get_content_type() == "text/plain"


def test_routes_choose_by_structure_kind_and_level(box):
    routes = {
        "south": {"structures": ["南*"]},
        "north": {"structures": ["north"]},
        "fitter": {"kinds": ["sensor"]},
        "chief": {"levels": ["alarm"]},
    }
    site = Site(notify=[{"url": box.url(name)} | own for name, own in routes.items()])
    site.find(CRACK, STUCK)
    levels = {name: [subject.split()[0] for subject in box.subjects(name)] for name in routes}
    both = ["[alarm]", "[watch]"]
    assert levels == {"south": both, "north": [], "fitter": both[1:], "chief": both[:1]}


def test_it_repeats_and_escalates_through_a_restart_until_someone_acknowledges(box):
    first = {"url": box.url("ann"), "repeat_s": 600}
    site = Site(notify=[first, {"url": box.url("chief"), "after_s": 1000}])
    key = site.find(CRACK)
    site.incidents.clear_cause("南桥", "crack")
    counts = []
    for _ in range(3):
        site.restart()
        site.wait(600)
        counts.append((len(box.subjects("ann")), len(box.subjects("chief"))))
    assert counts == [(2, 0), (3, 1), (4, 1)]
    assert box.subjects("chief") == ["[alarm] 南桥: still not acknowledged"]
    site.incidents.acknowledge(key, "ann")
    site.wait(6000)
    assert len(box.mails) == 5


def test_a_storm_is_grouped_with_the_worst_first(box):
    site = Site(notify=[box.url("ann")])
    for number in range(40):
        site.find(replace(STUCK, cause=f"sensor:{number}"))
    site.find(CRACK)
    site.wait(60)
    assert box.subjects("ann")[5:] == ["36 incidents, led by [alarm] 南桥: new incident"]
    assert "And 26 more" in box.text(5)


def test_maintenance_holds_messages_and_drops_those_that_were_settled_in_it(box):
    span = {"from": datetime.fromtimestamp(T0, UTC), "to": datetime.fromtimestamp(T0 + 3600, UTC)}
    site = Site(notify=[box.url("ann")], maintenance=[span | {"structures": ["南桥"]}])
    site.find(CRACK, STUCK, replace(CRACK, structure="north"))
    site.incidents.clear_cause("南桥", "sensor:a")
    site.wait(3599)
    assert box.subjects("ann") == ["[alarm] north: new incident"]
    site.wait(1)
    assert box.subjects("ann")[1:] == ["[alarm] 南桥: new incident"]


def test_mail_waits_while_the_server_refuses_and_the_problem_is_shown(box):
    site, box.answer = Site(notify=[box.url("ann")]), "451 try later"
    site.find(CRACK, replace(CRACK, summary="crack is 7.9 mm", severity=4))
    [target] = site.notifications.targets()
    assert target["waiting"] == 2 and target["error"] and site.notifications.test()[0]["error"]
    box.answer = "250 OK"
    site.wait(0)
    assert box.subjects("ann") == ["[alarm] 南桥: has got worse"] and "7.9 mm" in box.text(0)


def test_a_service_that_takes_http_gets_the_message_and_a_test():
    with receiver() as sink:
        site = Site(notify=[f"json://127.0.0.1:{sink.server_port}/"])
        site.find(CRACK)
        assert site.notifications.test("1") == [{"target": "notify 1", "error": None}]
    told = [(event["type"], event["title"].partition(": ")[2]) for event in sink.events]
    assert told == [("failure", "new incident"), ("info", "test message")]


def test_a_refused_event_is_kept_and_can_be_sent_again():
    with receiver() as sink:
        site, sink.status = Site(webhooks=[sink.hook]), 400
        site.find(CRACK)
        for _ in range(5):
            site.wait(1)
        site.restart()
        [failed] = site.notifications.failed()
        assert (failed["event"], failed["error"]) == ("opened", "HTTP 400")
        sink.status = 200
        assert site.notifications.resend() == 1
        site.wait(0)
    assert [event["id"] for event in sink.events] == [failed["id"]]
    assert site.notifications.failed() == []


@pytest.mark.parametrize("scheme", ["http", "json"])
def test_a_receiver_that_trickles_is_given_up_on_and_logged(scheme, monkeypatch, caplog):
    monkeypatch.setattr(senders, "DEADLINE_S", 0.5)
    done = threading.Event()

    def trickle():
        with server.accept()[0] as peer, suppress(OSError):
            peer.sendall(b"HTTP/1.1 200 OK\r\nX-Slow: ")
            while not done.is_set():
                peer.sendall(b"x")
                time.sleep(0.05)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=trickle, daemon=True).start()
        url = f"{scheme}://127.0.0.1:{server.getsockname()[1]}/"
        hook = {"webhooks": [{"url": url, "secret": SECRET}]}
        site = Site(**(hook if scheme == "http" else {"notify": [url]}))
        site.find(CRACK)
        done.set()
    assert "no answer within 0.5 s" in caplog.text
    assert site.notifications.targets()[0]["waiting"] == 1


def test_events_that_the_first_release_left_waiting_are_sent():
    with receiver() as sink:
        site = Site(webhooks=[sink.hook])
        incident = {"id": "i", "structure": "b", "kind": "structure", "level": None}
        body = {"id": "e", "event": "opened", "at": 1, "gateway": "g1", "incident": incident}
        row = {"target": "webhook default", "event_id": "e", "structure": "b"}
        with site.archive.database.write() as db:
            db.execute(deliveries.insert(), row | {"body": json.dumps(body)})
        for _ in range(2):
            site.restart()
            site.wait(0)
    assert [(event["id"], event["incident"]) for event in sink.events] == [("e", incident)]


@pytest.mark.parametrize(
    ("route", "cause"),
    [
        ({"url": "pigeon://hunter2@loft"}, "Apprise cannot use"),
        ({"url": "json://127.0.0.1", "levels": ["alrm"]}, "'alrm' is not one of"),
        ({"url": "json://127.0.0.1", "owners": ["city"]}, "only the cloud"),
    ],
)
def test_a_route_that_could_never_send_is_refused_without_its_secret(route, cause):
    with pytest.raises(BadInput, match=cause) as error:
        Site(notify=[route])
    assert "hunter2" not in str(error.value)
