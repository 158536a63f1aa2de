from types import SimpleNamespace
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from spanwise.errors import BadInput
from spanwise.federation.orders.site import PlaceReport, SiteReport
from spanwise.federation.report_types import IncidentReport, StructureReport
from spanwise.monitoring.settings import Limit
from spanwise.owner_reports import figures
from spanwise.owner_reports.contents import Section
from spanwise.owner_reports.document import on_structure
from spanwise.owner_reports.request import ReportRequest
from spanwise.structure_pages.source import Channel, Values

DAY = 86_400
HOURS = np.arange(0, 30 * DAY, 3600.0)


def test_a_gap_runs_from_the_first_missed_reading_to_the_next_one():
    t = HOURS[(HOURS < 10 * DAY) | (HOURS >= 13 * DAY)]
    assert figures.gaps(t, 0, 30 * DAY) == [(10 * DAY, 13 * DAY)]
    assert figures.gaps(t, -DAY, 32 * DAY) == [
        (-DAY, 0),
        (10 * DAY, 13 * DAY),
        (30 * DAY, 32 * DAY),
    ]
    assert figures.gaps(np.empty(0), 0, 30 * DAY) == [(0, 30 * DAY)]


def test_two_readings_do_not_stand_for_a_month():
    found = figures.gaps(np.array([0.0, 20 * DAY]), 0, 30 * DAY)
    assert found == [(DAY, 20 * DAY), (21 * DAY, 30 * DAY)]


def section(role, t, spread=1.0, baseline=None, incidents=()):
    history = SimpleNamespace(unit="g", t=t, min=0 * t, mean=0 * t, max=0 * t + spread)
    subject = SimpleNamespace(
        name="span",
        gateway=None,
        place=PlaceReport(),
        status=StructureReport(structure="span", state="normal", baseline=baseline),
        channels=lambda: [Channel("a1", role, judged=True)],
        modes=dict,
        history=lambda *_: history,
        outlook=lambda *_: (None, []),
        incidents=lambda: incidents,
        events=lambda limit: [],
        site=lambda: SiteReport(version=1, settings={}),
    )
    return Section(subject, 0, 30 * DAY)


@pytest.mark.parametrize(
    ("role", "every_h", "share"),
    [("vibration", 1, 1), ("vibration", 48, 1 / 48), ("gauge", 24, 1), ("gauge", 48, 0.5)],
)
def test_a_burst_stands_for_an_hour_at_most_and_a_reading_for_a_day(role, every_h, share):
    found = section(role, HOURS[::every_h])
    assert found.availability == pytest.approx(share)
    assert ("only about once in 2 days" in on_structure(found, 0)) == (share < 1)


def test_a_flat_accelerometer_is_not_available():
    assert section("vibration", HOURS, spread=HOURS < 3 * DAY).availability == pytest.approx(0.1)


def test_one_late_baseline_does_not_make_the_whole_period_a_baseline():
    learned = {"to": 20 * DAY, "later": ["crack-9"], "others_to": -DAY, "imported_to": 9 * DAY}
    text = on_structure(section("gauge", HOURS, baseline=learned), 0)
    assert "crack-9 was still being learned until as late as 1970-01-21" in text
    assert "1970-01-10 00:00 UTC was imported" in text and "is the baseline" not in text


def test_an_incident_that_came_back_after_the_period_is_in_its_report_with_each_episode():
    spans = [(day * DAY, (day + 1) * DAY, "alarm") for day in (4, 19, 40)]
    names = {"id": "1", "structure": "span", "kind": "structure", "channels": ["a1"]}
    times = {"opened": 4 * DAY, "since": 40 * DAY, "latest": 41 * DAY, "episode_spans": spans}
    found = section("gauge", HOURS, incidents=[IncidentReport(summary="wide", **names, **times)])
    [chart] = found.charts()
    assert [(mark.start / DAY, mark.end / DAY) for mark in chart.marks] == [(4, 5), (19, 20)]
    text = on_structure(found, 0)
    assert ">1970-01-05 00:00 UTC</td>" in text and "href=" not in text


@pytest.mark.parametrize(("cleared_day", "count"), [(-1, 0), (20, 1)])
def test_an_earlier_fault_is_in_a_report_if_it_lasted_into_the_period(cleared_day, count):
    names = {"id": "1", "structure": "span", "kind": "sensor", "summary": "stuck"}
    times = {"opened": -9 * DAY, "episode_spans": [(-9 * DAY, cleared_day * DAY, "watch")]}
    fault = IncidentReport(status="closed", active=False, **names, **times)
    assert len(section("gauge", HOURS, incidents=[fault]).incidents) == count


def test_a_dense_spell_of_readings_does_not_tilt_a_trend():
    t = np.r_[HOURS, HOURS[-1] + np.arange(1, 500)]
    assert figures.trend(Values("mm", t, 1.0 * (t > HOURS[-1])), None).change < 0.01


def test_a_warm_spell_is_no_trend_if_a_thermometer_saw_it():
    degrees = 10 + 8.0 * (HOURS > 24 * DAY)
    crack = Values("mm", HOURS, 1 - 0.05 * degrees + 0.1 * HOURS / HOURS[-1])
    found = figures.trend(crack, Values("degC", HOURS, degrees))
    assert (found.change, found.allows_for_temperature) == (pytest.approx(0.1), True)
    broken = figures.trend(crack, Values("degC", HOURS[:300], np.sin(HOURS[:300])))
    assert broken.change < 0 and not broken.allows_for_temperature


@pytest.mark.parametrize(
    ("rules", "mm"),
    [({"above": 0.005}, 2), ({"above": 0.005, "below": 0.0015}, -0.5), ({"above": 0.003}, 0)],
)
def test_a_margin_is_in_the_channels_unit(rules, mm):
    crack = Values("mm", np.arange(3.0), np.array([1.0, 3, 2]))
    assert figures.margin(crack, Limit(unit="m", **rules)) == pytest.approx(mm)
    assert figures.margin(crack, Limit(unit="m", change=1)) is None


def test_a_month_is_the_structures_own_and_never_reaches_past_the_present():
    march, berlin = ReportRequest(month="2026-03"), ZoneInfo("Europe/Berlin")
    start, end = march.period(berlin, 2e9)
    assert (start, end - start) == (1_772_319_600, 31 * DAY - 3600)  # summer time begins
    assert march.period(berlin, start + 5) == (start, start + 5)
    with pytest.raises(BadInput, match="in the past"):
        march.period(berlin, start - 5)
