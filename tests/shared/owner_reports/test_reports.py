"""Reports from running services. The tilt is simulated: hourly in January 2026, less three days."""

import html
import re
from contextlib import closing

import pytest

from spanwise.errors import BadInput, NotFound
from spanwise.node.access.accounts import hash_token
from spanwise.node.store.database import Database
from spanwise.owner_reports.routes import Reports
from spanwise.owner_reports.schedule import send_due
from spanwise.owner_reports.settings import MonthlyReport
from support.command import spanwise
from support.mail import mailbox
from support.office import Tiers
from support.sensors import T0, reading
from support.servers import Mosquitto, eventually
from support.visiting import MARKUP, sign_in

JANUARY = 1_767_196_800  # its first midnight in Shanghai
ASKED = {"structure": "bridge", "month": "2026-01"}


def words(document):
    body = document.decode().partition("</style>")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


@pytest.fixture(scope="module")
def tiers(tmp_path_factory):
    shown = {"bridge": {"title": MARKUP, "time_zone": "Asia/Shanghai"}}
    with (
        Mosquitto() as broker,
        Tiers(tmp_path_factory.mktemp("reports"), broker.port, structures=shown) as tiers,
    ):
        stranger = {"name": "rail", "role": "reader", "owner": "rail"}
        tiers.configs["cloud"]["credentials"] += [stranger | {"token_sha256": hash_token("rail")}]
        tiers.start()
        hours = [hour for hour in range(744) if not 240 <= hour < 312]
        mrad = {hour: 1 + hour / 7430 for hour in hours} | {743: 2.5}
        tiers.publish(
            *(reading(JANUARY - T0 + 3600 * h, value, "tilt", "mrad") for h, value in mrad.items())
        )
        eventually(
            lambda: "exceeded by" in words(tiers.office.owner_report({"month": "2026-01"})), 60
        )
        yield tiers


@pytest.mark.parametrize("where", ["local", "office"])
def test_a_report_gives_the_range_the_limit_and_the_gap_in_the_structures_zone(tiers, where):
    document = getattr(tiers, where).owner_report(ASKED)
    text = words(document)
    assert "2026-01-01 00:00 UTC+8 to 2026-02-01 00:00 UTC+8" in text
    assert "tilt gauge 90.3% 1 mrad 2.5 mrad" in text  # 672 of 744 hours
    assert "above 2 mrad exceeded by 0.5 mrad" in text
    assert "No usable data from tilt: 2026-01-11 00:00 UTC+8 to 2026-01-14 00:00 UTC+8" in text
    assert MARKUP in text
    assert not re.search(rb"<(img|script|link)|url\(|href=\"[^#]", document)


def test_the_command_writes_a_report_to_standard_output(tiers):
    address = "--url", tiers.office.url, "--token", "eve"
    printed = spanwise("structure", "report", "--month", "2026-01", "--out", "-", *address)
    assert printed.startswith("<!doctype html>") and "exceeded by" in printed


def test_a_verdict_is_reported_in_chinese(tiers):
    route = "/v1/incidents?kind=structure"
    found = eventually(lambda: tiers.local.request("GET", route)["incidents"])
    verdict = {"verdict": "confirmed", "note": "bearing shifted"}
    tiers.local.request("POST", "/v1/incidents/{}/close", found[0]["id"], json=verdict)
    text = words(tiers.local.owner_report(ASKED | {"language": "zh"}))
    assert all(each in text for each in ("属实", "eve: bearing shifted", "超出 0.5 mrad"))


def test_an_owner_gets_no_report_on_anothers_structure(tiers):
    assert "exceeded by" in words(tiers.office.owner_report({"month": "2026-01"}))
    with tiers.served["cloud"].client("rail") as rail:
        assert "No structure is monitored" in words(rail.owner_report({"month": "2026-01"}))
        with pytest.raises(NotFound):
            rail.owner_report(ASKED)


@pytest.mark.parametrize(
    "asked", [{"month": "2026-13"}, {"month": "2999-01"}, {"from": "soon"}, {"time_zone": "Mars"}]
)
def test_a_period_that_cannot_be_is_refused(tiers, asked):
    with pytest.raises(BadInput):
        tiers.office.owner_report(asked)


def test_the_pages_form_gives_the_report_with_its_blank_fields(tiers):
    with tiers.served["cloud"].http(None) as http:
        sign_in(http, "eve")
        assert '<option value="bridge" selected>' in http.get("/reports?structure=bridge").text
        page = http.get("/reports/document", params=ASKED | {"from": "", "to": "", "gateway": ""})
    assert "exceeded by" in page.text
    assert "style-src 'unsafe-inline'" in page.headers["content-security-policy"]


def test_a_months_report_is_mailed_once_and_again_after_a_failure(tmp_path):
    askers, now = [], [1_769_968_800]  # 2026-02-01 at 18:00 UTC
    reports = Reports(lambda who: askers.append(who.owner) or [], lambda: now[0])
    with mailbox() as box, closing(Database(tmp_path / "node.db")) as database:
        wanted = [MonthlyReport(name="city", owner="city", send_to=box.url("ann"))]
        for answer, later_s in [
            ("451 busy", 0),
            ("250 OK", 60),
            ("250 OK", 3600),
            ("250 OK", 7200),
        ]:
            box.answer, now[0] = answer, now[0] + later_s
            send_due(reports, wanted, database, tmp_path / "reports")
    assert askers == ["city", "city"]
    assert box.subjects("ann") == ["Monitoring report: city, 2026-01"]
    [attached] = box.mails[0].iter_attachments()
    assert (
        attached.get_payload(decode=True) == (tmp_path / "reports/city-2026-01.html").read_bytes()
    )


def test_the_cloud_says_what_a_gateway_does_not_share_and_claims_no_figure(tmp_path):
    with Mosquitto() as broker, Tiers(tmp_path, broker.port, office={}) as tiers:
        tiers.start()
        tiers.incident()
        eventually(lambda: "tilt gauge" in words(tiers.office.owner_report({})))
        text = words(tiers.office.owner_report({"structure": "bridge"}))
    assert "Not shown here: limits." in text
    assert "Not shown here: tilt." in text
    assert "Availability –" in text
    assert "No usable data" not in text
    assert "No channel has a limit" not in text
