from dataclasses import replace

import numpy as np
import pytest

from spanwise.signals.types import Record
from spanwise_edge.archive import quota
from spanwise_edge.incidents.incident import Verdict
from spanwise_edge.learning.inference.events.forecast import Forecast
from spanwise_edge.learning.models.response import events
from support.sensors import T0
from support.shaking import RATE_HZ, burst, quake


def at(number, **changes):
    return quake(number, start=T0 + 16 * number, **changes)


def part(record, first_s, last_s):
    samples = record.samples[:, first_s * RATE_HZ : last_s * RATE_HZ]
    return replace(record, start=record.start + first_s, samples=samples)


def states(site):
    return [event.state for event in site.events()]


@pytest.fixture
def taught(site):
    for number in range(4):
        site.send(at(number), block=400)
    site.wait()
    site.learn()
    return site


@pytest.mark.parametrize("block", [25, 10_000])
def test_an_event_runs_from_before_its_trigger_to_after_its_last(site, block):
    record = at(0)
    site.send(replace(record, samples=record.samples + 9.81), block)
    shaking_s = np.flatnonzero(np.abs(record.samples[0]) > 0.02) / RATE_HZ
    [event] = site.events()
    assert event.state == "event"
    expected = shaking_s[0] - 2, shaking_s[-1] + 4
    assert (event.start - T0, event.end - T0) == pytest.approx(expected, abs=0.05)


def test_motion_under_the_trigger_is_no_event(site):
    site.send(at(0, peak=0.015))
    site.wait()
    assert site.events() == []


def test_events_in_one_message_are_told_apart(site):
    site.send(replace(at(0), samples=np.hstack([at(n).samples for n in range(3)])), 10_000)
    assert [round(event.start - T0) for event in site.events()] == [1, 17, 33]


def test_a_restart_in_the_midst_of_shaking_loses_nothing(site):
    site.send(part(at(0), 0, 6))
    assert states(site) == ["open"]
    site.restart()
    site.send(part(at(0), 6, 16))
    assert [(event.state, round(event.end - T0)) for event in site.events()] == [("event", 13)]


def test_events_stored_before_the_task_are_found_once(site):
    site.send(at(0), tell=False)
    site.send(at(5000), tell=False)
    site.wait()
    site.restart()
    site.wait()
    assert states(site) == ["event", "event"]


@pytest.mark.parametrize(
    "record",
    [part(at(0), 0, 6), part(at(0), 5, 16), replace(at(0), samples=at(0).samples * [[1], [0]])],
)
def test_an_event_that_is_cut_or_has_a_dead_sensor_is_not_trained_on(site, record):
    site.send(record)
    site.wait()
    assert states(site) == ["incomplete"]


def test_an_event_outlives_the_disk_quota(site):
    site.send(at(0))
    noise = np.random.default_rng(0).normal(0, 1e-4, (2, 300_000))  # which does not compress
    quiet = Record(T0 + 16, RATE_HZ, ("ground", "roof"), ("m/s2",) * 2, noise)
    site.send(quiet, 3000, tell=False)
    quota.enforce(site.archive.database, 1_500_000)
    assert site.archive.record("tower", T0 + 16, T0 + 60) is None
    kept = site.archive.record("tower", T0 + 2, T0 + 12).samples
    assert kept == pytest.approx(part(at(0), 2, 12).samples, abs=1e-6)


def test_traffic_cannot_push_out_an_earthquake(site, monkeypatch):
    monkeypatch.setattr(events, "MOST_EVENTS", 3)
    monkeypatch.setattr(events, "_NEWEST", 2)
    for number, peak in enumerate([0.1, 1, 0.3, 0.2, 0.05, 0.06]):
        site.send(at(number, peak=peak), 10_000)
    peaks = [2 * event.strength for event in site.events()]
    assert peaks == pytest.approx([1, 0.05, 0.06], rel=0.01)


def test_shaking_that_never_stops_is_cut_into_events_of_the_longest_length(site):
    endless = np.hstack([at(0).samples[:, :200], *(at(n).samples[:, 200:400] for n in range(20))])
    site.send(replace(at(0), samples=endless), 500)
    assert states(site) == ["event", "event", "open"]


def test_a_predicted_excess_is_raised_during_the_shaking_with_no_response_sensor(taught):
    strong = at(20, peak=4)
    ground = Record(strong.start, RATE_HZ, ("ground",), ("m/s2",), strong.samples[:1])
    taught.send(part(ground, 0, 10))
    [incident] = taught.incidents.listed()
    assert (incident.source, incident.active, states(taught)[-1]) == ("limit", True, "open")
    assert "beyond anything" in incident.summary
    assert 5 < incident.evidence[0].expected < 1.05 * np.abs(strong.samples[1]).max()
    taught.wait()
    [incident] = taught.incidents.listed()
    assert (incident.status, incident.active) == ("open", False)


def test_a_measured_excess_is_raised_before_there_is_any_model(site):
    site.send(at(0, peak=4))
    assert "measured" in site.incidents.listed()[0].summary


def test_a_departure_is_raised_and_learned_only_once_it_is_called_a_false_alarm(taught):
    taught.send(at(20), 400)
    assert taught.incidents.listed() == []
    taught.send(at(21, hz=2.5), 400)
    [incident] = taught.incidents.listed()
    assert (incident.cause, states(taught)[-1]) == ("response:sway:departure", "departed")
    taught.incidents.close(incident.id, "ada", Verdict(verdict="false-alarm"))
    taught.wait()
    assert states(taught)[-1] == "event"
    assert taught.incidents.listed(current=True) == []


def test_a_motion_is_beyond_training_by_its_size_or_its_frequencies(taught):
    def reasons(ground):
        record = Record(0, RATE_HZ, ("ground",), ("m/s2",), ground[None])
        return Forecast.of(taught.models.get(taught.state), "tower", record).beyond_training()

    slow = 0.3 * np.sin(2 * np.pi * 0.5 * np.arange(800) / RATE_HZ)
    assert reasons(burst(9, 0.3)) == []
    assert (
        reasons(burst(9, 1))[0] == "ground reaches 1 m/s2, and the most that was trained on is 0.5"
    )
    assert "stronger just under 0.78 Hz" in reasons(slow)[0]
