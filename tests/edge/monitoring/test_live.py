import json
import math

import numpy as np
import pytest

from spanwise.federation import bulletins, reports
from spanwise.signals.types import Measurement
from spanwise_cloud.climate import pool
from spanwise_edge.incidents.incident import Verdict
from spanwise_edge.monitoring.assessment import Assessment
from spanwise_edge.monitoring.operator_actions import (
    Condition,
    Rebaseline,
    rebaseline,
    set_condition,
)
from support.sensors import T0, reading
from support.watching import Rig, ambient, receiver, record

TILT = {"unit": "mrad", "above": 2}
QUICK = {"learn_s": 720, "survey_s": 480}
SOUND, DAMAGED = (3.1, 8.4), (3.0, 8.13)


def tilt(at_s, mrad):
    return reading(at_s, mrad, "tilt", "mrad")


def shaking(minutes, modes_hz=SOUND):
    for minute in minutes:
        samples = ambient(np.random.default_rng(minute + 1000), modes_hz)
        yield Measurement("bridge", "deck", record(60 * minute, samples))


def shake(rig, minutes, modes_hz=SOUND):
    for item in shaking(minutes, modes_hz):
        rig.send(item)


def imported(rig, minutes, modes_hz=SOUND):
    rig.archive.add(shaking(minutes, modes_hz))
    rig.archive.note_import("bridge", T0 + 60 * minutes[0], T0 + 60 * minutes[-1] + 60)
    rig.wait(1)


def causes(rig):
    return [incident.cause for incident in rig.incidents.listed()]


def shown(rig):
    return rig.status()["state"], rig.status()["grade"]


def said(at_s, label, frame=None, score=0.9):
    normal = label == "sound"
    return Assessment("bridge", "cam", T0 + at_s, "task", 7, label, normal, {label: score}, frame)


def test_a_dark_hour_is_an_incident_of_its_own_and_resolves_nothing():
    with receiver() as far_end:
        rig = Rig([far_end.hook], limits=[TILT])
        for minute in range(5):
            rig.send(tilt(60 * minute, 3))
        [first] = rig.incidents.listed()
        rig.wait(3600)
        assert [incident.kind for incident in rig.incidents.listed()] == ["system", "structure"]
        rig.restart()
        rig.send(tilt(3900, 3.1))
        rig.deliver()
    dark, same = rig.incidents.listed()
    assert (same.id, same.status, same.active, dark.active) == (first.id, "open", True, False)
    assert [(event["event"], event["incident"]["id"]) for event in far_end.events] == [
        ("opened", first.id),
        ("opened", dark.id),
        ("cleared", dark.id),
    ]


def test_one_silent_sensor_is_named_and_an_hourly_one_is_left_in_peace():
    rig = Rig()
    for minute in range(0, 200, 5):
        items = [tilt(60 * minute, 1)] + [reading(60 * minute, 10)] * (minute % 60 == 0)
        rig.send(*items, *[reading(60 * minute, 1, "crack", "mm")] * (minute < 100))
    assert causes(rig) == ["silent:crack"] and shown(rig) == ("no data", None)
    assert rig.monitor.summary("bridge")["sensors"] == {
        "crack": "silent",
        "air": "ok",
        "tilt": "ok",
    }
    rebaseline(rig.monitor, "bridge", "ann", Rebaseline(reason="gauge removed"))
    assert shown(rig) == ("learning", None)


def test_learning_then_normal_then_a_change_with_a_restart_in_each_stage():
    rig = Rig(**QUICK)
    shake(rig, range(10))
    assert shown(rig) == ("learning", None)
    rig.restart()
    shake(rig, range(10, 18))
    assert shown(rig) == ("normal", "good") and causes(rig) == []
    for minute in range(18, 24):
        rig.restart()
        shake(rig, [minute], DAMAGED)
    assert shown(rig) == ("changed", "warning") and causes(rig) == ["change:modes"]
    assert [step.event for step in rig.incidents.listed()[0].history] == ["opened"]


def test_what_was_stored_but_not_assessed_is_caught_up_after_a_crash_once():
    rig = Rig(**QUICK, limits=[TILT])
    shake(rig, range(15))
    rig.send(tilt(900, 1))
    rig.archive.add([*shaking(range(15, 21), DAMAGED), tilt(960, 3), tilt(1020, 1)])
    for _ in range(2):
        rig.restart()
        rig.wait(30)
        rig.wait(100)
        assert sorted(causes(rig)) == ["change:modes", "limit:tilt:above 2 mrad"]


def test_sensors_that_arrive_apart_are_assessed_together():
    rig = Rig(**QUICK)
    for minute, item in enumerate(shaking(range(16))):
        rig.send(item)
        rig.send(Measurement("bridge", "pier", record(60 * minute, item.value.samples[:1] / 2)))
    [track, _] = rig.monitor._runners["bridge"].monitor.memory.vibration.tracks
    assert "pier/a1" in track.weights and causes(rig) == [] and shown(rig) == ("normal", "good")


def test_one_message_from_a_clock_years_ahead_does_not_blind_it():
    rig = Rig(**QUICK)
    shake(rig, range(15))
    rig.monitor.listen(rig.archive.add(shaking([5_000_000])))
    rig.wait(1)
    shake(rig, range(15, 21), DAMAGED)
    assert causes(rig) == ["change:modes", "clock:deck"]
    assert rig.incidents.raised("bridge") == {"change:modes"}


def test_data_from_a_clock_that_was_set_back_is_not_shown_as_normal():
    rig = Rig(**QUICK)
    shake(rig, range(15))
    rig.monitor.listen(rig.archive.add(shaking([-60])))
    rig.wait(1)
    assert shown(rig) == ("not judged", None)
    shake(rig, [15])
    assert shown(rig) == ("normal", "good")


def test_a_gateway_shares_its_slope_and_takes_the_fleets_into_its_evidence():
    rig, rng = Rig(learn_s=5 * 86_400), np.random.default_rng(0)

    def hours(span, factor):
        for hour in span:
            celsius = 15 + 6 * math.sin(hour / 4)
            hz = 4 * factor * (1 - 0.001 * (celsius - 15)) * rng.normal(1, 0.001)
            rig.send(reading(3600 * hour, celsius), reading(3600 * hour, hz, "f1", "Hz"))

    hours(range(125), 1)
    with rig.archive.database.write() as db:
        [report] = reports.latest(db, "climate")
        bulletins.post(db, "climate", pool([report.body] * 5))
    assert report.body == {
        "terms": {"slope": pytest.approx({"mean": -1e-3, "spread": 0}, abs=1e-4)}
    }
    hours(range(125, 135), 0.98)
    assert "fleet" in rig.incidents.listed()[0].evidence[0].model


@pytest.mark.parametrize("live_first", [False, True])
def test_imported_history_becomes_the_baseline(live_first):
    rig = Rig(**QUICK)
    shake(rig, range(live_first))
    imported(rig, range(-30, 0))
    assert shown(rig)[1] is None
    shake(rig, range(1, 6), DAMAGED)
    assert causes(rig) == ["change:modes"]
    assert rig.status()["baseline"]["from"] == pytest.approx(T0 - 29 * 60)


def test_a_change_in_imported_history_pages_nobody_until_live_data_shows_it():
    rig = Rig(**QUICK)
    shake(rig, range(15))
    imported(rig, range(15, 25), DAMAGED)
    assert causes(rig) == []
    shake(rig, [26], DAMAGED)
    assert causes(rig) == ["change:modes"]


@pytest.mark.parametrize("span", [{}, {"from": T0 + 15 * 60, "to": T0 + 28 * 60}])
def test_rebaselining_is_a_recorded_act_that_makes_a_new_version(span):
    rig = Rig(**QUICK)
    shake(rig, range(15))
    shake(rig, range(15, 30), DAMAGED)
    act = rebaseline(rig.monitor, "bridge", "ann", Rebaseline(reason="new surfacing", **span))
    assert (act["version"], act["by"], act["reason"]) == (2, "ann", "new surfacing")
    rig.restart()
    shake(rig, range(30, 32 if span else 46), DAMAGED)
    [incident] = rig.incidents.listed()
    assert not incident.active and shown(rig) == ("normal", "warning")
    rig.incidents.close(incident.id, "ann", Verdict(verdict="confirmed"))
    assert shown(rig) == ("normal", "good") and rig.status()["baseline"]["version"] == 2


def test_history_imported_late_is_learned_when_a_person_asks():
    rig = Rig(**QUICK)
    shake(rig, range(15), DAMAGED)
    imported(rig, range(-15, 0))
    assert rig.status()["baseline"]["unread_import"] and causes(rig) == []
    span = {"from": T0 - 900, "to": T0}
    rebaseline(rig.monitor, "bridge", "ann", Rebaseline(reason="as built", **span))
    rig.wait(1)
    assert causes(rig) == []
    shake(rig, range(15, 17), DAMAGED)
    assert causes(rig) == ["change:modes"]


def test_the_grade_is_the_worst_source_in_the_owners_levels_and_apart_from_the_inspectors_class():
    grades = {"levels": ["一级", "二级", "三级", "四级"], "sources": {"camera": "二级"}}
    rig = Rig(limits=[TILT], grades=grades)
    rig.monitor.assessed(said(0, "crack", "a" * 64))
    set_condition(rig.monitor, "bridge", "ann", Condition(condition_class="1.0"))
    assert shown(rig) == ("changed", "二级")
    rig.send(tilt(0, 3))
    rig.incidents.close(rig.incidents.listed()[0].id, "ann", Verdict(verdict="false-alarm"))
    status = rig.status()
    assert (status["grade"], status["condition_class"]) == ("四级", "1.0")
    assert [reason["level"] for reason in status["reasons"]] == ["四级", "二级", None]


def test_a_frame_alarms_alone_vibration_must_persist_and_a_nan_score_is_not_normal():
    rig = Rig()
    rig.monitor.assessed(said(0, "sound"))
    assert shown(rig) == ("normal", "good")
    rig.monitor.assessed(said(1, "sound", score=math.nan))
    assert shown(rig) == ("outside learned conditions", None)
    rig.monitor.assessed([said(2, "loose"), said(3, "sound"), said(4, "loose")])
    assert causes(rig) == []
    rig.monitor.assessed(said(5, "loose"))
    [incident] = rig.incidents.listed()
    assert (incident.since, incident.evidence[0].model) == (T0 + 2, "task version 7")


def test_reports_hold_summaries_and_nothing_raw():
    rig = Rig(**QUICK)
    shake(rig, range(15))
    shake(rig, range(15, 20), DAMAGED)
    rig.incidents.acknowledge(rig.incidents.listed()[0].id, "ann", "rang Bob at home")
    with rig.archive.database.read() as db:
        incident, structure, summary = sorted(reports.unsent(db), key=lambda report: report.kind)
    assert set(summary.body) == {"t", "modes_hz", "temperature_c", "sensors"}
    assert list(summary.body["modes_hz"]) == ["mode 1", "mode 2"]
    assert (incident.kind, structure.body["grade"]) == ("incident", "warning")
    assert set(incident.body) == {
        *("id", "structure", "cause", "kind", "source", "level", "status", "active", "since"),
        *("opened", "latest", "summary", "channels", "evidence", "verdict", "task"),
        *("where", "revision", "alerts", "worst_t"),
    }
    assert len(text := json.dumps([incident.body, structure.body])) < 2000 and "Bob" not in text


def test_a_rate_limit_spans_a_restart():
    rig = Rig(limits=[{"unit": "mrad", "change": 1, "within_s": 3600}])
    for step, mrad in enumerate((0, 0.6, 1.2, 1.2, 1.2, 1.2)):
        rig.send(tilt(400 * step, mrad))
        rig.restart()
    [incident] = rig.incidents.listed()
    assert (incident.opened, incident.active) == (T0 + 800, True)


def test_a_retired_structure_is_left_alone_until_it_is_heard_again():
    rig = Rig(limits=[TILT])

    def reported():
        with rig.archive.database.read() as db:
            return reports.latest(db, "structure")[0].body

    rig.send(tilt(0, 3))
    rig.monitor.retire("bridge", {"reason": "demolished", "by": "ann", "at": rig.now})
    for _ in range(2):
        rig.wait(86_400)
        assert (rig.monitor.structures(), reported()) == ([], {"retired": True})
        assert [incident.active for incident in rig.incidents.listed()] == [False]
        rig.restart()
    rig.send(tilt(200_000, 3))
    assert (rig.monitor.structures(), reported()["grade"]) == (["bridge"], "alarm")
