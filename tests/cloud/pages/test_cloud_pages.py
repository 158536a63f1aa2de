import re
import time
from contextlib import contextmanager

import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from spanwise.federation import bulletins, task_store
from spanwise.federation.aggregator import merging
from spanwise.monitoring.findings import Evidence, Finding
from spanwise.monitoring.settings import Grades
from spanwise.node.access import accounts
from spanwise_cloud import registry, service
from spanwise_cloud.cloud import Cloud
from spanwise_cloud.config import CloudConfig
from spanwise_cloud.orders import Orders
from spanwise_cloud.pages import history, routes
from spanwise_edge.incidents.finding import apply_finding
from support.fleet import tensor_task, zeros
from support.reporting import incident, report, structure
from support.ringing import ringing_task
from support.served import credentials, serving
from support.servers import free_port
from support.visiting import MARKUP, chromium, follow, sign_in, submit, visit

BRIDGE, TUNNEL = "南京长江大桥", "秦岭隧道"
PAGES = ["/", "/trends", "/incidents?show=all", "/tasks", "/tasks/裂缝", "/nodes"]


@contextmanager
def reported_to(config):
    """A cloud that has heard of four structures, and holds versions 0 to 2 of a task."""
    now = time.time()
    with service.running(config) as app:
        database = app.state.database
        with database.write() as db:
            reason = {"text": MARKUP, "incident": "i1"}
            structure(db, "east/甲", BRIDGE, now, "changed", "warning", [reason])
            evidence = (Evidence("mode 1", 3.25, 3.125, "Hz"),)
            finding = Finding(BRIDGE, "change", "structure", now, MARKUP, evidence)
            [(found, _)] = apply_finding(finding, None, Grades(), now)
            report(db, "east/甲", "incident", "i1", found.for_cloud(), now)
            summary = {"modes_hz": {"mode 1": 3.125}, "sensors": {"桥面": "faulty"}}
            report(db, "east/甲", "summary", BRIDGE, summary | {"temperature_c": -2.5}, now)
            status = {"bytes_up": 1500, "tasks": {"裂缝": {"serving": 1, "epsilon_spent": 0.75}}}
            report(db, "east/甲", "status", "node", status, now)
            structure(db, "east/甲", MARKUP, now)
            structure(db, "west", "mill", now, "learning", None)
            structure(db, "west", TUNNEL, now - 3 * 86_400)
            incident(db, "west", TUNNEL, "i2", now, "west's own trouble", kind="sensor")
            history.note(db, now)
            registry.create(db, tensor_task(name="裂缝"), "ann")
        Cloud(database, time.time).seed("裂缝", zeros().to_bytes(), "ann")
        with database.write() as db:
            state = task_store.lock(db, "裂缝")
            for number in (1, 2):
                scores = {"east/甲": 0.875, "west": 0.625}
                gate = {"verdict": "promoted", "for": 2, "against": 0, "score": 0.75}
                record = {
                    "shares": {"east/甲": 0.4, "west": 0.6},
                    "gate": gate | {"scores": scores},
                }
                merging.publish(db, state, "cloud", 0, zeros().tensors["w"] + number, record)
            state.progress.stable = state.head
            task_store.save(db, state)
        yield app


def configured(folder, **settings):
    nodes = credentials(east="region", west="gateway")
    return CloudConfig(data_dir=folder, credentials=nodes, listen={"port": free_port()}, **settings)


@pytest.fixture
def app(tmp_path, database_url):
    with reported_to(configured(tmp_path, database_url=database_url)) as app:
        yield app


def metrics(app):
    text = TestClient(app).get("/metrics", headers={"Authorization": "Bearer reader"}).text
    return {
        (sample.name.removeprefix("spanwise_"), *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_every_page_needs_a_login_and_every_act_an_admin_and_a_form_key(app):
    stranger = TestClient(app, follow_redirects=False)
    reader, admin = (sign_in(TestClient(app), name) for name in ("reader", "admin"))
    database = app.state.database
    pages = routes.pages(Cloud(database, time.time), None, Orders(database, time.time))
    for route in pages.routes.routes:
        path, [method] = re.sub(r"{.*?}", "1", route.path), route.methods
        if path not in ("/login", "/logout", "/pages.css", "/language"):
            assert stranger.request(method, path).headers["location"].startswith("/login?")
            if method == "POST":
                assert submit(reader, path).status_code == admin.post(path).status_code == 403


def test_only_an_admin_sends_refused_events_again(app):
    with app.state.database.write() as db:
        engineer = accounts.create(db, "eve", "engineer", 0)
    visitors = (sign_in(TestClient(app), token) for token in (engineer, "admin"))
    assert [submit(http, "/notifications/resend").status_code for http in visitors] == [403, 303]


def test_an_owners_reader_sees_nothing_of_other_sites(app):
    with app.state.database.write() as db:
        accounts.assign_owner(db, "east", "江苏")
        token = accounts.create(db, "li", "reader", 0, "江苏")
    own, everyone = (sign_in(TestClient(app), each) for each in (token, "reader"))
    paths = [*PAGES, "/tasks/裂缝/versions/2", f"/structures/{BRIDGE}", "/incidents/i1"]
    seen, whole = ("".join(http.get(path).text for path in paths) for http in (own, everyone))
    for foreign in ("west", TUNNEL, "mill", "62.5%"):
        assert foreign in whole and foreign not in seen
    assert BRIDGE in seen and "87.5%" in seen
    for path in (f"/structures/{TUNNEL}", "/incidents/i2"):
        assert (own.get(path).status_code, everyone.get(path).status_code) == (404, 200)


def test_the_metrics_are_the_reports_and_the_versions(app):
    expected = {
        ("structure_condition", "east/甲", BRIDGE): 3,
        ("structure_condition", MARKUP, "east/甲"): 0,
        ("structure_condition", "mill", "west"): 1,
        ("structure_condition", "west", TUNNEL): 1,
        ("structure_state", "no data", "west", TUNNEL): 1,
        ("mode_hertz", "east/甲", "mode 1", BRIDGE): 3.125,
        ("temperature_celsius", "east/甲", BRIDGE): -2.5,
        ("sensor_health", "east/甲", BRIDGE, "桥面"): 2,
        ("incidents", "sensor", "west", TUNNEL): 1,
        ("incidents", "structure", "west", TUNNEL): 0,
        ("node_up", "east/甲", "gateway"): 1,
        ("node_up", "gateway", "west"): 0,
        ("node_sent_bytes_total", "east/甲", "gateway"): 1500,
        ("privacy_spent_epsilon", "east/甲", "裂缝"): 0.75,
        ("accuracy", "裂缝"): 0.75,
        ("node_accuracy", "west", "裂缝"): 0.625,
        ("share", "west", "裂缝"): 0.6,
    }
    found = metrics(app)
    assert {key: found.get(key) for key in expected} == expected


def test_an_unreadable_report_is_shown_as_such_and_hides_nothing_else(app):
    nonsense = {"state": "normal", "rank": "0th", "tasks": 3, "modes_hz": [1], "opened": 1e300}
    with app.state.database.write() as db:
        for kind in ("structure", "summary", "incident", "status"):
            report(db, "west", kind, "odd/one", nonsense, time.time())
    http = sign_in(TestClient(app), "reader")
    assert all(http.get(path).status_code == 200 for path in PAGES)
    for path in ("/structures/odd%2Fone", "/incidents/odd%2Fone"):
        assert "report cannot be read" in http.get(path).text
    assert metrics(app)["structure_condition", "odd/one", "west"] == 1


def test_a_wrong_address_gets_a_page_that_says_why(app):
    http = sign_in(TestClient(app), "admin")
    assert "has no version 9" in http.get("/tasks/裂缝/versions/9").text
    for path in ("/structures/%00", "/tasks/%00", "/trends?period=ever", "/incidents?offset=-1"):
        answer = http.get(path)
        assert answer.status_code == 422 and "Not done" in answer.text


def test_a_rollback_sent_twice_rolls_back_once_and_promote_lifts_no_pin_unasked(app):
    http, version = sign_in(TestClient(app), "admin"), "/tasks/裂缝/versions/{}".format
    for _ in range(2):
        assert submit(http, f"{version(1)}/rollback", sure="on", once="a").status_code == 303
    assert [http.get(version(number)).status_code for number in (3, 4)] == [200, 404]
    submit(http, f"{version(1)}/promote", pin="on")
    assert submit(http, f"{version(2)}/promote").status_code == 409
    submit(http, f"{version(2)}/promote", pin="move")
    assert "Version 2 is pinned" in http.get(version(1)).text
    assert "version 3 restores version 1" in http.get("/tasks/裂缝").text


def test_a_program_that_promotes_over_a_pin_is_told_and_the_lifting_is_audited(app):
    http = TestClient(app, headers={"Authorization": "Bearer admin"})
    asked = [{"version": 1, "pin": True}, {"version": 2}, {"version": 1}]
    answers = [http.put("/v1/tasks/裂缝/stable", json=each).json() for each in asked]
    assert [each["lifted_pin"] for each in answers] == [False, True, False]
    log = http.get("/v1/audit").json()["entries"][:4]
    assert [each["action"] for each in log] == ["promote", "promote", "unpin", "pin"]


def test_two_gateways_structures_of_one_name_have_a_page_each_and_a_retired_one_says_so(app):
    with app.state.database.write() as db:
        structure(db, "west", BRIDGE, time.time())
        report(db, "west", "structure", TUNNEL, {"retired": True}, time.time())
    http = sign_in(TestClient(app), "reader")
    assert "Choose one" in http.get(f"/structures/{BRIDGE}").text
    east, west = (http.get(f"/structures/{BRIDGE}?gateway={g}").text for g in ("east/甲", "west"))
    assert "/incidents/i1" in east and "/incidents/i1" not in west
    retired = http.get(f"/structures/{TUNNEL}").text
    assert "it was retired" in retired and "/incidents/i2" in retired


def test_a_large_fleet_is_searched_filtered_and_paged_and_silent_nodes_come_first(app):
    now = time.time()
    with app.state.database.write() as db:
        for n in range(60):
            structure(db, "east/甲", f"span {n:02}", now)
            place = {"place": "Wuhan" if n == 40 else "Nanjing", "latitude": n, "longitude": 110}
            report(db, "east/甲", "place", f"span {n:02}", place, now)
            incident(db, "east/甲", "span 00", f"old-{n}", now - n, status="closed", active=False)
    http = sign_in(TestClient(app), "reader")

    def cards(query):
        return re.findall(r"<h3><a [^>]*>(.*?)</a>", http.get(query).text)

    assert (cards("/?q=WUHAN span"), cards("/?show=attention")) == (["span 40"], [BRIDGE])
    assert len({name for n in range(0, 72, 12) for name in cards(f"/?offset={n}")}) == 64
    assert http.get("/").text.count("<circle") == 60
    assert "/incidents/old-59" in http.get("/structures/span 00?offset=50").text
    assert "list ends before" in http.get("/incidents?offset=50").text
    nodes = http.get("/nodes").text
    assert nodes.index("<td>west") < nodes.index(TUNNEL) < nodes.index("<td>east/甲")


def test_a_gateway_of_release_0_1_0_is_not_said_to_take_part_in_a_newer_task(app):
    def heard(status):
        with app.state.database.write() as db:
            report(db, "east/甲", "status", "node", status | {"tasks": {"t": {}}}, time.time())
        return http.get("/nodes").text, http.get("/tasks/t").text

    http, task = sign_in(TestClient(app), "reader"), ringing_task(model={"train": "solve"})
    with app.state.database.write() as db:
        registry.create(db, task, "ann")
        for node in ("east", "west"):
            report(db, node, "status", "node", {"version": "0.2.0"}, time.time())
    nodes, versions = heard({})
    assert "takes no part until" in nodes and "takes part" not in nodes
    assert "an upgrade at east/甲," in versions
    nodes, versions = heard({"version": "0.2.0"})
    assert "takes no part" not in nodes and "takes part" in nodes and "upgrade" not in versions


def test_sites_that_need_different_numbers_of_labels_are_counted_together(app):
    with app.state.database.write() as db:
        for node, count in (("east/甲", 53), ("west", 73)):
            work = {"not_sharing": f"its privacy budget is spent: it needs {count} new labels"}
            report(db, node, "status", "node", {"tasks": {"裂缝": work}}, time.time())
    page = sign_in(TestClient(app), "reader").get("/tasks/裂缝").text
    assert "(at 2 sites: its privacy budget is spent)" in page


def test_a_structures_page_lists_its_own_events_in_its_time_zone(app):
    event = {"id": "e", "structure": BRIDGE, "start": 0, "end": 9, "velocity_mm_s": 12.5}
    with app.state.database.write() as db:
        report(db, "east/甲", "place", BRIDGE, {"time_zone": "Asia/Shanghai"}, time.time())
        report(db, "east/甲", "event", "e", event, time.time())
        report(db, "west", "event", "e", event | {"velocity_mm_s": 77.5}, time.time())
    text = sign_in(TestClient(app), "reader").get(f"/structures/{BRIDGE}").text
    assert "1970-01-01 08:00:00 UTC+8" in text and "12.5 mm/s" in text and "77.5" not in text


def test_a_movement_that_lasts_has_the_date_of_its_figures_and_no_end(app):
    old = {"cause": "change:crack", "worst_t": 86_400, "latest": 86_400}
    with app.state.database.write() as db:
        incident(db, "west", "pier", "i3", time.time(), **old)
        reason = {"text": "it has moved", "incident": "i3", "as_of": 86_400}
        structure(db, "west", "pier", time.time(), "changed", "warning", [reason])
    http = sign_in(TestClient(app), "reader")
    assert "(as of 1970-01-02 00:00 UTC)" in http.get("/").text
    text = http.get("/incidents/i3").text
    assert "Figures of 1970-01-02 00:00 UTC" in text and "Not yet seen to end" in text


def test_a_gateway_in_quarantine_is_not_said_to_take_part(app):
    http = sign_in(TestClient(app), "reader")
    assert "takes part" in http.get("/nodes").text
    with app.state.database.write() as db:
        bulletins.post(db, "quarantine", {"east/甲": {"reason": "odd", "by": "ann", "since": 0}})
    assert "takes part" not in http.get("/nodes").text


def test_a_gateway_that_has_labels_and_cannot_share_is_not_said_to_have_none(app):
    work = {"idle": True, "not_sharing": "its budget is spent"}
    with app.state.database.write() as db:
        report(db, "east/甲", "status", "node", {"tasks": {"裂缝": work}}, time.time())
    page = sign_in(TestClient(app), "reader").get("/nodes").text
    assert "shares nothing (its budget is spent)" in page


def test_a_switch_that_is_off_is_named_with_its_remedy(app):
    with app.state.database.write() as db:
        report(db, "east/甲", "status", "node", {"office": []}, time.time())
    http = sign_in(TestClient(app), "admin")
    assert "`trends = true`" in http.get(f"/structures/{BRIDGE}").text
    for path in ("/incidents/i1", f"/settings?structure={BRIDGE}"):
        assert "`orders = true`" in (text := http.get(path).text) and 'name="once"' not in text


def test_on_a_phone_an_admin_follows_an_incident_then_promotes_and_rolls_back(tmp_path):
    with (
        chromium() as browser,
        serving(reported_to, configured(tmp_path)) as cloud,
        cloud.client() as client,
        visit(browser, cloud.url, "admin") as page,
    ):
        cards = page.locator("article")
        assert cards.locator("h3").all_inner_texts() == [BRIDGE, "mill", TUNNEL, MARKUP]
        edges = cards.evaluate_all("all => all.map(c => getComputedStyle(c).borderLeftColor)")
        assert edges[1] == edges[2] and len(set(edges)) == 3
        assert "3.125 Hz" in follow(page, BRIDGE)
        assert "3.25 Hz" in follow(page, MARKUP)
        follow(page, "Fleet")
        with page.expect_navigation():
            cards.last.get_by_role("link").click()
        assert page.inner_text("h1") == MARKUP
        assert "Incidents opened in each week" in follow(page, "Trends")
        assert "spent ε 0.75" in follow(page, "Nodes")
        for name in ("Versions", "裂缝", "Version 1"):
            follow(page, name)
        page.get_by_label("Pin it").check()
        follow(page, "Promote version 1", "button")
        assert (client.task("裂缝")["stable"], client.task("裂缝")["pinned"]) == (1, True)
        follow(page, "Lift the pin", "button")
        follow(page, "Version 1")
        page.get_by_label("Discard every update").check()
        text = follow(page, "Roll back to version 1", "button")
        assert "version 3 restores version 1" in text and "Promoted and pinned version 1" in text
        assert client.model("裂缝").tensors["w"].tolist() == [1, 1, 1, 1]
        log = client.request("GET", "/v1/audit")["entries"][:3]
        assert [(e["who"], e["action"]) for e in log] == [
            ("admin", action) for action in ("rollback", "unpin", "pin")
        ]
