from dataclasses import replace

import numpy as np
import pytest

from spanwise.monitoring import tracking
from spanwise.monitoring.monitor import StructureMonitor
from spanwise.monitoring.settings import MonitorSettings
from support.sensors import tone
from support.watching import RATE_HZ, ambient, found, record


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def learned(records):
    watch = StructureMonitor("bridge", MonitorSettings())
    assert [change for each in records for change in watch.record(each)] == []
    assert watch.states()["modes"] == "learning" and watch.freeze("modes", np.inf)
    return watch


def watched(rng, alter, minutes=8, **motion):
    watch = learned(record(60 * i, ambient(rng)) for i in range(15))
    later = (record(60 * i, alter(ambient(rng, **motion), i - 15)) for i in range(15, 15 + minutes))
    return watch, [change for each in later for change in watch.record(each)]


def on_a2(fault):
    def alter(samples, minute):
        samples[1] = fault(samples[1], minute)
        return samples

    return alter


@pytest.mark.parametrize("factor", [1, 0.97, 1.08, 0.8])
def test_close_modes_keep_their_names_on_one_channel_when_all_move_together(rng, factor):
    modes = np.array([5.0, 5.5])
    survey = [record(0, ambient(rng, modes, damping=0.006)[:1]) for _ in range(15)]
    tracks = tracking.identify_modes(survey)
    later = [record(0, ambient(rng, modes * factor, damping=0.006)[:1]) for _ in range(5)]
    followed = [list(tracking.follow(tracks, each).values()) for each in later]
    assert np.median(followed, axis=0) == pytest.approx(modes * factor, rel=0.005)


@pytest.mark.parametrize("modes_hz", [(3.1 * 0.97, 8.4 * 0.97), (3.1, 8.4 * 0.96)])
def test_a_drop_opens_one_incident_that_gives_expected_and_observed_hertz(rng, modes_hz):
    watch, changes = watched(rng, lambda samples, _: samples, modes_hz=modes_hz)
    [finding] = changes
    second = finding.evidence[-1]
    assert (second.channel, second.unit, second.model) == ("mode 2", "Hz", "baseline 1")
    assert (second.expected, second.observed) == pytest.approx((8.4, modes_hz[1]), rel=0.006)
    assert watch.states() == {"modes": "changed"}


def test_one_odd_record_opens_nothing(rng):
    def alter(samples, minute):
        return ambient(rng, (2.8, 7.6)) if minute == 2 else samples

    assert watched(rng, alter)[1] == []


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("missing", lambda x, _: np.nan),
        ("stuck", lambda x, _: 0.42),
        ("too small", lambda x, _: x / 200),
        ("gain change", lambda x, _: x * 10),
        ("gain change", lambda x, _: x / 10),
        ("spikes", lambda x, _: x + 30 * (np.arange(x.size) % 500 == 250)),
        ("clipping", lambda x, _: np.clip(x, -1, 1)),
        ("trend", lambda x, _: x + np.linspace(-20, 20, x.size)),
        ("drift", lambda x, minute: x + 12 + minute),
    ],
)
def test_a_faulty_channel_is_a_sensor_incident_that_names_it(rng, name, fault):
    watch, [finding] = watched(rng, on_a2(fault))
    assert (finding.kind, finding.channels, finding.summary) == ("sensor", ["a2"], f"a2: {name}")
    assert watch.states() == {"modes": "normal"}


def test_a_gain_jump_is_found_while_learning_and_is_not_learned(rng):
    watch, gains = StructureMonitor("bridge", MonitorSettings()), [1] * 10 + [10] * 4
    records = (record(60 * i, ambient(rng) * [[1], [gain], [1]]) for i, gain in enumerate(gains))
    assert [c.summary for each in records for c in watch.record(each)] == ["a2: gain change"]
    assert watch.memory.vibration.usual["a2"].records == 10


def test_a_drop_is_still_found_with_a_channel_stuck(rng):
    _, changes = watched(rng, on_a2(lambda x, _: 0), modes_hz=(3.0, 8.14))
    assert sorted(finding.kind for finding in changes) == ["sensor", "structure"]


def test_a_storm_on_every_channel_is_no_fault(rng):
    assert watched(rng, lambda samples, _: samples * 15)[1] == []


def test_many_channels_clipping_together_is_escalated_at_once(rng):
    _, [finding] = watched(rng, lambda samples, _: np.clip(samples * 50, -40, 40), minutes=1)
    assert (finding.kind, finding.cause) == ("structure", "strong motion")
    assert finding.channels == ["a1", "a2", "a3"]


def test_drift_on_a_tiltmeter_is_the_signal(rng):
    def with_tilt(minute, mrad):
        samples = np.vstack([ambient(rng), 1e-3 * rng.normal(mrad, 0.01, 3000)])
        return replace(record(60 * minute, samples), units=("m/s2",) * 3 + ("rad",))

    watch = learned(with_tilt(minute, 1) for minute in range(15))
    assert watch.freeze("a4", np.inf)
    changes = [c for i in range(15, 23) for c in watch.record(with_tilt(i, 1 + 0.2 * (i - 14)))]
    causes = {(finding.kind, finding.cause) for finding in changes}
    assert causes == {("structure", "change:a4"), ("structure", "speeding:a4")}


def test_one_nan_changes_no_frequency_and_all_nan_is_never_normal(rng):
    watch, changes = watched(rng, on_a2(lambda x, _: np.where(x == x[100], np.nan, x)))
    assert changes == [] and watch.states() == {"modes": "normal"}
    samples, tracks = ambient(rng), watch.memory.vibration.tracks
    whole = tracking.follow(tracks, record(0, samples))
    samples[1, 100] = np.nan
    assert tracking.follow(tracks, record(0, samples)) == pytest.approx(whole, rel=5e-4)
    watch.record(record(3000, samples * np.nan))
    assert watch.states() == {"modes": "no data"}


def test_modes_that_vanish_are_not_shown_as_normal(rng):
    watch, changes = watched(rng, lambda samples, _: rng.standard_normal(samples.shape) / 2)
    assert watch.states() == {"modes": "outside learned conditions"}
    assert found(changes, "structure") == []


@pytest.mark.parametrize(("before_hz", "after_hz"), [(12.5, 0), (0, 12.5), (12.5, 12), (0, 7.9)])
def test_a_strong_fan_that_stops_starts_or_slows_on_day_three_opens_nothing(
    rng, before_hz, after_hz
):
    def hourly(hour, fan_hz):
        return record(3600 * hour, ambient(rng) + 8 * tone(fan_hz, 60, RATE_HZ))

    watch = learned(hourly(hour, before_hz) for hour in range(48))
    tracks = watch.memory.vibration.tracks
    assert [track.hz for track in tracks] == pytest.approx([3.1, 8.4], rel=0.01)
    assert [c for hour in range(48, 72) for c in watch.record(hourly(hour, after_hz))] == []
    assert watch.states() == {"modes": "normal"}


@pytest.mark.parametrize("fan_hz", [2.95, 3.0, 3.2])
def test_a_machine_that_starts_right_beside_a_mode_opens_nothing(rng, fan_hz):
    assert watched(rng, lambda samples, _: samples + 2 * tone(fan_hz, 60, RATE_HZ))[1] == []


def test_a_mode_that_is_hidden_does_not_take_its_neighbours_peak(rng):
    tracks = tracking.identify_modes([record(0, ambient(rng, (3.8, 4.9))[:1]) for _ in range(15)])
    for _ in range(5):
        followed = tracking.follow(tracks, record(0, ambient(rng, (3.8,))[:1]))
        assert followed == pytest.approx({"mode 1": 3.8}, rel=0.015)


def test_a_loud_machine_by_one_sensor_is_no_change_of_gain(rng):
    assert watched(rng, on_a2(lambda x, _: x + 10 * tone(12.5, 60, RATE_HZ)))[1] == []


@pytest.mark.parametrize("seed", range(6))
def test_a_lone_damped_mode_at_one_hertz_shows_a_3_percent_drop_and_nothing_before(seed):
    rng = np.random.default_rng(seed)

    def minutes(span, hz):
        return (record(60 * i, ambient(rng, (hz,), 2, damping=0.04)) for i in span)

    watch = learned(minutes(range(30), 1))
    assert [c for each in minutes(range(30, 60), 1) for c in watch.record(each)] == []
    changes = [c for each in minutes(range(60, 105), 0.97) for c in watch.record(each)]
    assert [finding.cause for finding in changes] == ["change:modes"]
