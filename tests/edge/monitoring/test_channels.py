"""A structure is good only while each of its channels is judged."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from spanwise.federation import reports
from spanwise.monitoring.detectors.limits import Limits
from spanwise.monitoring.detectors.novelty import NoveltyDetector
from spanwise.monitoring.findings import Finding
from spanwise.monitoring.settings import MonitorSettings
from spanwise.signals.types import Frame, Measurement, Reading, Record
from spanwise_edge.archive import align
from spanwise_edge.monitoring.assessment import Assessment
from support.sensors import T0, reading
from support.watching import RATE_HZ, Rig, ambient, cable_stayed

QUICK = {"learn_s": 720, "survey_s": 480}
GOOD = ("normal", "good")


def block(sensor, minute, row, clock_s=0.0):
    record = Record(T0 + 60 * minute + clock_s, RATE_HZ, ("z",), ("m/s2",), row[None])
    return Measurement("bridge", sensor, record)


def shake(rig, minutes, factor=1.0, clocks_s=(0, 0)):
    """Two accelerometers on one deck, whose clocks are off by `clocks_s`."""
    for minute in minutes:
        rows = ambient(np.random.default_rng(minute + 1000), (3.1 * factor, 8.4 * factor), 2)
        items = map(block, ("a1", "a2"), (minute, minute), rows, clocks_s)
        rig.arrive(60 * minute + 60, *items)


def gauge(rig, minutes, level, unit, name="gauge", clock_s=0.0):
    for minute in minutes:
        value = level * np.random.default_rng(minute).normal(1, 0.001)
        rig.arrive(60 * minute, reading(60 * minute + clock_s, value, name, unit))


def shown(rig):
    return rig.status()["state"], rig.status()["grade"]


def channels(rig):
    return {channel.name: channel.to_json() for channel in rig.monitor.channels("bridge")}


def raised(rig):
    return rig.incidents.raised("bridge")


def reported(rig):
    with rig.archive.database.read() as db:
        return reports.latest(db, "structure")[0].body


@pytest.fixture
def learned():
    rig = Rig(**QUICK)
    shake(rig, range(15))
    assert shown(rig) == GOOD
    return rig


@pytest.mark.parametrize("back_s", [3600, T0 - 946_684_800])
def test_a_clock_that_goes_back_is_named_and_the_other_sensor_is_still_judged(learned, back_s):
    shake(learned, range(15, 21), clocks_s=(0, -back_s))
    assert raised(learned) == {"clock:a2"} and shown(learned) == ("not judged", None)
    assert [each["judged"] for each in channels(learned).values()] == [True, False]
    learned.restart()
    shake(learned, range(21, 27), 0.95, clocks_s=(0, -back_s))
    assert raised(learned) == {"clock:a2", "change:modes"}
    shake(learned, [27], 0.95)
    assert raised(learned) == {"change:modes"}


def test_clocks_that_run_hours_ahead_for_minutes_do_not_blind_it_afterwards(learned):
    shake(learned, range(15, 18), clocks_s=(21_600, 21_600))
    assert raised(learned) == {"clock:a1", "clock:a2"} and shown(learned)[1] is None
    shake(learned, range(18, 20))
    assert shown(learned) == GOOD
    shake(learned, range(20, 26), 0.95)
    assert raised(learned) == {"change:modes"}


def test_a_restart_does_not_teach_it_that_a_sensor_is_slow():
    rig = Rig(**QUICK | {"stale_s": 600})
    gauge(rig, range(15), 1, "mm")
    with rig.monitor.runner("bridge") as runner:
        rig.monitor.save(runner)
    gauge(rig, range(15, 23), 1, "mm")  # these arrivals are not saved
    rig.restart()
    gauge(rig, [23], 1, "mm")
    assert shown(rig) == GOOD
    rig.wait(660)
    assert shown(rig) == ("no data", None)


def test_a_stored_reading_from_2099_does_not_outlast_a_restart():
    rig = Rig(**QUICK)
    gauge(rig, range(15), 1, "mm")
    rig.archive.add([reading(4_080_000_000 - T0, 1, "gauge", "mm")])
    rig.restart()
    rig.wait(1)
    gauge(rig, range(15, 17), 1, "mm")
    assert shown(rig) == GOOD


def test_a_backlog_is_judged_and_is_no_fault_of_a_clock(learned):
    for minute in range(15, 75):  # an hour's data, delivered in ten minutes
        rows = ambient(np.random.default_rng(minute), channels=2)
        items = map(block, ("a1", "a2"), (minute, minute), rows)
        learned.arrive(60 * 65 + 10 * (minute - 14), *items)
        assert minute > 40 or shown(learned)[1] is None
    assert shown(learned) == GOOD and learned.incidents.listed() == []


@pytest.mark.parametrize("rate_hz", [1e5, 1e6])
def test_one_message_at_an_absurd_rate_stops_nothing_and_takes_little_memory(learned, rate_hz):
    noise = np.random.default_rng(0).standard_normal((1, 100))
    tracemalloc.start()
    for sensor in ("a1", "stray"):
        odd = Record(T0 + 901, rate_hz, ("z",), ("m/s2",), noise)
        learned.arrive(902, Measurement("bridge", sensor, odd))
    shake(learned, range(15, 22), 0.95)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert raised(learned) == {"change:modes"} and peak < 50e6


def test_judging_resumes_after_every_sensor_has_sent_at_an_absurd_rate(learned):
    noise = np.random.default_rng(0).standard_normal((1, 100))
    for minute in (15, 16):
        odd = Record(T0 + 60 * minute, 1e6, ("z", "y"), ("m/s2",) * 2, noise.repeat(2, 0))
        learned.arrive(60 * minute + 60, *(Measurement("bridge", s, odd) for s in ("a1", "a2")))
    shake(learned, range(17, 24), 0.95)
    assert "change:modes" in raised(learned)


def test_records_too_large_to_read_are_not_judged_and_stop_nothing(learned, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(align, "MAX_VALUES", 1000)
        shake(learned, range(15, 31))
        assert shown(learned) == ("not judged", None)
    shake(learned, range(31, 33))
    assert shown(learned) == GOOD


@pytest.mark.parametrize(
    ("unit", "before", "after"), [("kPa", 120, 320), ("MPa", 5, 25), ("Hz", 850, 950)]
)
def test_pressure_stress_and_vibrating_wires_are_judged_as_gauges(unit, before, after):
    rig = Rig(**QUICK)
    gauge(rig, range(15), before, unit)
    assert channels(rig)["gauge"] == {
        **{"name": "gauge", "role": "gauge", "unit": unit, "t": T0 + 840},
        **{"value": pytest.approx(before, rel=0.01), "judged": True, "reason": None},
    }
    gauge(rig, range(15, 21), after, unit)
    assert "change:gauge" in raised(rig)


def test_a_fan_that_slows_is_not_the_structure():
    rig = Rig(**QUICK)
    gauge(rig, range(15), 1450, "rpm", "fan")
    gauge(rig, range(15, 25), 1200, "rpm", "fan")
    fan = channels(rig)["fan"]
    assert (raised(rig), fan["role"], fan["judged"]) == (set(), "other", False)


def test_a_slack_stay_is_named():
    rig, names = Rig(**QUICK), ("deck1", "deck2", "stay1", "stay2", "stay3", "stay4")
    for minute in range(21):
        assert minute != 15 or shown(rig) == GOOD
        rows = cable_stayed(np.random.default_rng(minute), 60, slack=3 if minute >= 15 else None)
        rig.arrive(60 * minute + 60, *map(block, names, [minute] * 6, rows))
        if minute == 17:
            rig.restart()
    assert [each["role"] for each in channels(rig).values()] == ["vibration"] * 2 + ["member"] * 4
    [incident] = rig.incidents.listed()
    assert incident.channels == ["stay4/z"] and "stay4" in incident.summary


@pytest.mark.parametrize(
    ("value", "health"),
    [
        (lambda t: Record(t - 60, RATE_HZ, ("z",), ("g",), np.zeros((1, 3000))), "faulty"),
        (lambda t: Reading(t - 400 * 86_400, t % 7, "mm"), "faulty"),
        (lambda t: Reading(t, -9999, "deg"), "faulty"),
        (lambda t: Reading(t, t % 7, "V"), "not judged"),
    ],
    ids=["all zero", "400 days behind", "tilt of -9999", "volts"],
)
def test_a_sensor_that_cannot_be_judged_is_never_ok(value, health):
    rig = Rig(**QUICK)
    for minute in range(1, 20):
        rig.arrive(60 * minute, Measurement("bridge", "odd", value(T0 + 60 * minute)))
        assert rig.monitor.summary("bridge")["sensors"]["odd"] != "ok" and shown(rig) != GOOD
    assert rig.monitor.summary("bridge")["sensors"] == {"odd": health}


@pytest.mark.parametrize("cause", ["refused:crack-9", "logger-file", "sensor-limit"])
def test_a_structure_is_not_good_while_some_of_its_data_is_set_aside(cause):
    rig = Rig(**QUICK)
    gauge(rig, range(15), 1, "mm")
    rig.incidents.raise_cause(Finding("bridge", cause, "sensor", rig.now, "it cannot be read"))
    assert shown(rig) == ("not judged", None)
    rig.incidents.clear_cause("bridge", cause)
    assert shown(rig) == GOOD


@pytest.mark.parametrize(
    ("name", "roles", "is_good"),
    [
        ("crack-2", [], False),
        ("crack-2", [{"channel": "crack-2", "role": "other"}], True),
        ("crack-1.battery", [], True),
        ("solar", [], True),
    ],
)
def test_a_gauge_that_sends_volts_to_a_limit_in_mm_is_not_good(name, roles, is_good):
    rig = Rig(**QUICK, roles=roles, limits=[{"channel": "crack-*", "unit": "mm", "above": 2}])
    gauge(rig, range(15), 1, "mm", "crack-1.width")
    gauge(rig, [15], 3, "V", name)
    assert shown(rig) == (GOOD if is_good else ("not judged", None))
    assert is_good or "a limit names it in mm, but it sends V" in channels(rig)[name]["reason"]


def test_a_gauge_that_turns_to_volts_is_not_judged_until_it_turns_back():
    rig = Rig(**QUICK)
    gauge(rig, range(15), 1, "mm")
    gauge(rig, [15], 2.5, "V")
    assert shown(rig) == ("not judged", None)
    assert rig.status()["reasons"][0]["text"] == (
        "gauge not judged: it now sends V, but its baseline is of displacement"
    )
    gauge(rig, [16], 1, "mm")
    assert shown(rig) == GOOD


def test_an_accelerometer_that_turns_to_degrees_does_not_just_stop_counting(learned):
    for minute in (15, 16):
        rows = ambient(np.random.default_rng(minute), channels=2)
        sound, wrong = map(block, ("a1", "a2"), (minute, minute), rows)
        wrong = replace(wrong, value=replace(wrong.value, units=("degC",)))
        learned.arrive(60 * minute + 60, sound, wrong)
    assert shown(learned) == ("not judged", None) and channels(learned)["a1/z"]["judged"]
    shake(learned, [17])
    assert shown(learned) == GOOD


def fail(*_):
    raise KeyError("a bug")


@pytest.mark.parametrize("method", [(NoveltyDetector, "observe"), (Limits, "arrive")])
def test_a_detector_that_raises_ends_good_until_it_works_again(learned, monkeypatch, method):
    learned.allows_errors = True
    with monkeypatch.context() as patch:
        patch.setattr(*method, fail)
        shake(learned, [15])
        assert shown(learned) == ("not judged", None) and learned.monitor.errors
        assert "failed" in reported(learned)["channels"][0]["reason"]
    shake(learned, [16])
    assert shown(learned) == GOOD


def test_a_monitor_that_hangs_stops_being_good_here_and_at_the_cloud(learned, monkeypatch):
    monkeypatch.setattr(learned.monitor, "step", lambda: 1)
    shake(learned, range(15, 29))
    assert shown(learned) == ("not judged", None) and reported(learned)["grade"] == "good"
    learned.monitor.report()
    assert reported(learned)["grade"] is None
    assert reported(learned)["channels"][0] == {
        **{"name": "a1/z", "role": "vibration", "judged": False},
        "reason": "its latest data has not been judged",
    }


def test_an_hourly_reading_that_waits_unjudged_ends_good_within_minutes(monkeypatch):
    rig = Rig(learn_s=12 * 3600)
    gauge(rig, range(0, 900, 60), 1, "mm")
    rig.wait(3500)
    assert shown(rig) == GOOD
    monkeypatch.setattr(rig.monitor, "step", lambda: 1)
    gauge(rig, [900], 1, "mm")
    rig.wait(800)
    assert shown(rig) == ("not judged", None)


def test_a_camera_whose_model_stops_is_not_judged():
    rig = Rig()
    for minute in range(20):
        frame = Frame(T0 + 60 * minute, bytes([minute]))
        rig.arrive(60 * minute, Measurement("bridge", "cam", frame))
        if minute < 5:
            said = Assessment("bridge", "cam", frame.t, "task", 1, "sound", True, {"sound": 1})
            rig.monitor.assessed(replace(said, frame=frame.sha256))
            assert shown(rig) == GOOD
    assert shown(rig) == ("not judged", None)


def test_new_limits_and_roles_apply_at_once_and_end_what_the_old_ones_raised():
    rig = Rig(**QUICK, limits=[{"unit": "m", "above": 2}])
    gauge(rig, range(15), 1, "m", "tide")
    gauge(rig, range(15, 21), 3, "m", "tide")
    assert raised(rig) >= {"limit:tide:above 2 m", "change:tide"}
    changed = {"limits": [{"unit": "m", "above": 4}], "roles": [{"channel": "ti*", "role": "load"}]}
    rig.monitor.configure(MonitorSettings(**QUICK, **changed))
    rig.wait(1)
    assert raised(rig) == set() and channels(rig)["tide"]["role"] == "load"
    gauge(rig, [21], 5, "m", "tide")
    assert raised(rig) == {"limit:tide:above 4 m"}
