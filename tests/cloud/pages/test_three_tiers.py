"""In Chromium: a real gateway behind a real region, and the cloud on Postgres over HTTPS."""

import re
import time
from contextlib import closing
from dataclasses import replace
from hashlib import sha256

import numpy as np
import pytest

from spanwise.monitoring.findings import Finding
from spanwise.mqtt import Publisher
from spanwise.signals import wire
from spanwise.signals.types import Frame, Measurement, Reading
from spanwise_cli.deploy import certificates
from spanwise_edge.archive import Archive
from spanwise_edge.config import GatewayConfig
from spanwise_edge.incidents.notifier import IncidentSettings
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.schema import open_database
from support.office import Tiers
from support.pictures import photo
from support.served import Served
from support.servers import Mosquitto, eventually
from support.visiting import DESKTOP, chromium, follow, sign_in, submit, visit

HOURS = 240
LAST = time.time() // 3600 * 3600
PEAK_HOUR, PEAK_MM = 100, 2.75
PLACE = {
    "title": "南京长江大桥",
    "time_zone": "Asia/Shanghai",
    "latitude": 32.1,
    "longitude": 118.7,
}


def history():
    """Ten days of a crack that follows the air, with one reading far above its limit of 2.5 mm."""
    noise = np.random.default_rng(0).normal(0, 0.003, HOURS)
    for hour in range(HOURS):
        t, air = LAST - 3600 * (HOURS - 1 - hour), 12 + 6 * np.sin(hour * np.pi / 12)
        width = PEAK_MM if hour == PEAK_HOUR else round(2 - 0.01 * air + noise[hour], 4)
        yield Measurement("bridge", "air", Reading(t, air, "degC"))
        yield Measurement("bridge", "crack", Reading(t, width, "mm"))


@pytest.fixture(scope="module")
def tiers(tmp_path_factory, postgres):
    folder, authority = tmp_path_factory.mktemp("tiers"), certificates.new_authority()
    identity = certificates.issue(authority, ["127.0.0.1"])
    (folder / "ca").write_text(authority.certificate_pem)
    (folder / "cert").write_text(identity.certificate_pem)
    (folder / "key").write_text(identity.key_pem)
    monitoring = {"learn_s": 3 * 86_400, "limits": [{"unit": "mm", "above": 2.5}]}
    with (
        Mosquitto() as broker,
        Tiers(folder, broker.port, monitoring=monitoring, structures={"bridge": PLACE}) as tiers,
    ):
        url = tiers.served["cloud"].url.replace("http:", "https:")
        tiers.served["cloud"] = Served(url)
        tiers.configs["cloud"]["database_url"] = postgres.new_database()
        tiers.configs["cloud"]["listen"] |= {
            "cert_file": folder / "cert",
            "key_file": folder / "key",
        }
        tiers.configs["north"]["parent"] |= {"url": url, "ca_file": folder / "ca"}
        tiers.start()
        tiers.publish(*history())
        eventually(lambda: limit_incidents(tiers))
        yield tiers


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def limit_incidents(tiers):
    found = tiers.local.request("GET", "/v1/incidents")["incidents"]
    return [each for each in found if each["source"] == "limit"]


def reloaded_until(page, text):
    eventually(lambda: page.reload() and text in page.inner_text("main"))


@pytest.mark.parametrize("tier", ["gw", "cloud"])
def test_a_gauge_has_its_value_limit_history_zoom_and_csv_in_the_unit_sent(tiers, browser, tier):
    with visit(browser, tiers.served[tier].url, "eve", DESKTOP) as page:
        reloaded_until(page, PLACE["title"])
        follow(page, PLACE["title"])
        reloaded_until(page, "limit: above 2.5 mm")
        eventually(lambda: page.reload() and page.locator("path.band").count())
        row = page.locator("tr", has=page.get_by_role("link", name="crack", exact=True))
        assert re.search(r"1\.\d+ mm\s.*UTC\+8", row.inner_text())
        assert "air, °C" in page.inner_text("main") and page.locator(".mark.alarm").count()
        assert f",{PEAK_MM}\n" in (whole := csv(page))
        assert whole.startswith("\ufefftime,crack (mm)\n")

        page.locator("[data-zoom]").first.scroll_into_view_if_needed()
        box = page.locator("[data-zoom]").first.bounding_box()
        page.mouse.move(box["x"] + 0.4 * box["width"], box["y"] + 60)
        page.mouse.down()
        page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 60)
        with page.expect_navigation():
            page.mouse.up()
        assert csv(page).count("\n") == pytest.approx(HOURS / 10, abs=5)


def csv(page):
    return page.request.get(page.get_by_role("link", name="CSV").get_attribute("href")).text()


def test_the_office_tries_and_sets_a_limit_and_closes_an_incident_in_chinese(tiers, browser):
    with visit(browser, tiers.served["cloud"].url, "eve") as page:
        reloaded_until(page, "broke its limit")
        follow(page, "中文")
        follow(page, "crack 超限（高于 2.5 mm）：2.75 mm")
        reloaded_until(page, "限值：高于 2.5 mm")
        page.get_by_label("备注").fill("已派人")
        page.get_by_label("传感器故障").check()
        assert "已派人" in follow(page, "以此结论关闭", "button")
        reloaded_until(page, "已完成")
        [closed] = limit_incidents(tiers)
        assert (closed["verdict"], closed["history"][-1]["note"]) == ("sensor-fault", "已派人")

        for name in (PLACE["title"], "限值与设置"):
            follow(page, name)
        page.locator("[name=channel]").first.select_option("crack")
        page.get_by_label("高于").fill("2.6")
        follow(page, "它在历史上会触发几次？", "button")
        assert page.locator("#trial .value").inner_text() == "1"
        follow(page, "添加此限值", "button")
        reloaded_until(page, "高于 2.6 mm")
        added = tiers.local.request("GET", "/v1/site")["settings"]["limits"][-1]
        assert added == {"structure": "bridge", "channel": "crack", "unit": "mm", "above": 2.6}

    with tiers.served["gw"].http(None) as late:
        path = f"/incidents/{closed['id']}"
        answer = submit(sign_in(late, "admin"), f"{path}/acknowledge", note="on my way")
        assert answer.status_code == 409 and "on my way" in late.get(path).text


def test_a_rejected_sensor_and_a_new_frame_appear_with_no_reload_or_loss_of_focus(tiers, browser):
    with visit(browser, tiers.served["gw"].url, "reader") as page:
        page.clock.install()
        follow(page, PLACE["title"])
        page.get_by_role("link", name="air", exact=True).focus()
        topic, _ = wire.encode(Measurement("bridge", "tilt", Reading(LAST, 1, "deg")))
        with Publisher(tiers.broker) as publisher:
            publisher.publish(topic, b'{"t": %d, "value": 1, "unit": "degres"}' % LAST)
        tiers.publish(Measurement("bridge", "camera", Frame(time.time(), photo(0, cracked=False))))

        def redrawn():
            page.clock.run_for(10_000)
            return page.locator("#lists img").count() and "degres" in page.inner_text("#lists")

        eventually(redrawn)
        assert page.evaluate("document.activeElement.textContent") == "air"

    with tiers.served["cloud"].http(None) as http:
        assert "degres" not in sign_in(http, "eve").get("/structures/bridge").text
        submit(http, "/rejections?structure=bridge&gateway=north/gw")
        eventually(lambda: "unknown unit &#39;degres" in http.get("/structures/bridge").text)


def test_each_form_of_the_settings_page_makes_one_version_and_a_stale_one_none(tiers):
    def site():
        return tiers.local.request("GET", "/v1/site")

    with tiers.served["gw"].http(None) as http:

        def send(form, **fields):
            fields.setdefault("base", site()["version"])
            return submit(http, f"/settings/{form}?structure=bridge", **fields)

        sign_in(http, "eve")
        before = site()
        assert (
            "measures anything in deg" in send("limit", channel="crack", unit="deg", above=1).text
        )
        assert (
            ">1</span>"
            in http.get(send("try", channel="crack", above=2.7).headers["location"]).text
        )
        send("role", channel="air", role="load")
        send("place", title="Old bridge")
        for form in ("limit", "remove-limit"):  # the first limit is every structure's
            assert "is shared" in send(form, index=0, channel="*", unit="mm", above=9).text
        asked = {"structure": "bridge", "index": 0, "base": site()["version"]}
        assert 'name="above" value="2.5"' in http.get("/settings", params=asked).text
        send("limit", index=0, channel="*", unit="mm", above=9, everywhere="on")
        changed, *others = site()["settings"]["limits"]
        assert (changed.get("structure", "*"), changed["above"]) == ("*", 9)
        assert others == before["settings"]["limits"][1:]
        send("remove-limit", index=0, everywhere="on")
        assert send("remove-limit", index=0, base=before["version"]).status_code == 409
        now = site()["settings"]
        assert now["limits"] == before["settings"]["limits"][1:]
        assert (now["roles"][0]["role"], now["structures"]) == (
            "load",
            {"bridge": {"title": "Old bridge"}},
        )
        submit(http, "/settings/rollback?structure=bridge", version=before["version"])
        assert (site()["version"], site()["settings"]) == (
            before["version"] + 5,
            before["settings"],
        )


def test_the_office_fetches_the_samples_of_an_incident(tiers):
    path = f"/incidents/{limit_incidents(tiers)[0]['id']}"
    with tiers.served["cloud"].http(None) as http:
        eventually(lambda: sign_in(http, "eve").get(path).is_success)
        assert submit(http, f"{path}/record").status_code == 303
        link = eventually(lambda: re.search(r"/records/\w+", http.get(path).text))
        assert http.get(link[0]).text.count("\n") > 1


def test_the_office_sees_an_incidents_episodes_and_fetches_its_frames_the_worst_first(tiers):
    now, scores = time.time(), (0.61, 0.93, 0.72)
    frames = [Frame(now + n, photo(n + 1, cracked=True)) for n in range(3)]
    with closing(open_database(GatewayConfig(**tiers.configs["gw"]).database_path)) as database:
        archive = Archive(database)
        archive.add([Measurement("bridge", "eye", frame) for frame in frames])
        book = Incidents("gw", IncidentSettings(), archive)
        for frame, score in zip(frames, scores, strict=True):
            book.clear_cause("bridge", "model:eye")
            seen = {"frame": sha256(frame.data).hexdigest(), "label": "crack", "severity": score}
            finding = Finding("bridge", "model:eye", "structure", frame.t, "a crack", **seen)
            book.raise_cause(replace(finding, source="camera"))
        path = f"/incidents/{book.listed(1)[0].id}"

    with tiers.served["cloud"].http(None) as http:

        def shown():
            return re.findall(r"crack, ([\d.]+)%", http.get(path).text)

        sign_in(http, "eve")
        eventually(lambda: "3 episodes" in http.get(path).text)
        submit(http, f"{path}/record")
        assert eventually(shown) == ["93.0"]
        assert "only at the gateway: 2." in http.get(path).text
        submit(http, f"{path}/record")
        eventually(lambda: shown() == ["93.0", "72.0", "61.0"])
        assert "Fetch" not in http.get(path).text
