import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanwise.errors import BadInput
from spanwise.monitoring.detectors.base import Context
from spanwise.monitoring.detectors.limits import Limits
from spanwise.monitoring.findings import Cause, Cleared, episodes
from spanwise.monitoring.settings import MonitorSettings
from spanwise.settings import parse
from spanwise.signals.types import Reading, Record
from support.sensors import T0
from support.watching import record


def limits(**limit):
    return Limits(Context("bridge", MonitorSettings(limits=[limit])))


def test_a_limit_fires_on_the_first_reading_and_speaks_in_the_engineers_unit():
    [finding] = limits(unit="mrad", above=2).reading("tilt", Reading(0, 0.18, "deg"))
    [evidence] = finding.evidence
    assert (finding.kind, evidence.channel, evidence.expected) == ("structure", "tilt", 2)
    assert (evidence.observed, evidence.unit) == (pytest.approx(np.pi), "mrad")


@pytest.mark.parametrize(
    "limit",
    [
        {"unit": "mm", "above": 1},
        {"unit": "mrad", "above": 1, "channel": "pier*"},
        {"unit": "mrad", "above": 1, "structure": "tunnel"},
        {"unit": "mrad", "above": 7},
    ],
)
def test_a_limit_leaves_other_quantities_channels_structures_and_its_own_value_alone(limit):
    assert limits(**limit).reading("tilt", Reading(0, 7, "mrad")) == []


def test_a_rate_limit_sees_a_quick_change_and_not_the_same_change_made_slowly():
    for step_s, fires in ((600, True), (3600, False)):
        watched = limits(unit="mm", change=1, within_s=3600)
        changes = [watched.reading("crack", Reading(i * step_s, 0.3 * i, "mm")) for i in range(7)]
        assert [bool(c) for c in changes] == [False] * 4 + [fires] * 3


def test_a_peak_is_measured_from_rest_so_gravity_does_not_count_and_nan_hides_nothing():
    watched, samples = limits(unit="g", peak=0.1), np.full((2, 100), 9.81)
    assert watched.record(record(0, samples)) == []
    samples[1, [10, 11]] = np.nan, 9.81 - 1.96133
    [finding] = watched.record(record(2, samples))
    assert finding.channels == ["a2"] and finding.evidence[0].observed == pytest.approx(0.2)


def test_a_limit_clears_only_after_ten_minutes_within_it():
    watched = limits(unit="degC", below=-20)
    values = {0: -21, 60: -19, 120: -21, 180: -19, 700: -19, 780: -19}
    changes = [c for t, v in values.items() for c in watched.reading("air", Reading(t, v, "degC"))]
    assert [(isinstance(c, Cleared), c.t) for c in changes] == [
        (False, 0),
        (False, 120),
        (True, 780),
    ]


@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        ({"unit": "mm"}, "needs `above`"),
        ({"unit": "furlong", "above": 1}, "unknown unit"),
        ({"unit": "mm", "above": 1, "below": 2}, "every value"),
        ({"unit": "mm", "above": 1, "level": "red"}, "'red' is not one of"),
    ],
)
def test_a_limit_that_cannot_work_is_refused_with_the_cause(limit, cause):
    with pytest.raises(BadInput, match=cause):
        parse(MonitorSettings, {"limits": [limit]}, "test")


def in_messages(watched, samples, cuts, rate_hz=50.0):
    edges = sorted({0, *cuts, len(samples)})
    return [
        change
        for a, b in itertools.pairwise(edges)
        for change in watched.record(
            Record(T0 + a / rate_hz, rate_hz, ("z",), ("g",), samples[None, a:b])
        )
    ]


@pytest.mark.parametrize("message_s", [0.02, 0.25, 10])
@pytest.mark.parametrize("phase", np.arange(0, 6.2, 0.8))
def test_a_slow_sway_has_its_true_peak_in_messages_of_any_length(message_s, phase):
    sway = 1 + 0.25 * np.sin(2 * np.pi * 0.3 * np.arange(1500) / 50 + phase)
    cuts = range(0, 1500, round(50 * message_s))
    [episode] = episodes(in_messages(limits(unit="g", peak=0.1), sway, cuts))
    assert episode.worst.evidence[0].observed == pytest.approx(0.25, rel=0.02)
    assert in_messages(limits(unit="g", peak=0.255), sway, cuts) == []


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.sets(st.integers(1, 4999), max_size=60))
def test_no_result_depends_on_how_samples_are_cut_into_messages(seed, cuts):
    rng = np.random.default_rng(seed)
    samples = 1 + 0.01 * rng.standard_normal(5000)
    for start, size in zip(rng.integers(0, 4800, 4), rng.uniform(0.15, 1, 4), strict=True):
        samples[start : start + 200] += size * np.sin(np.arange(200) * rng.uniform(0.02, 1))
    gap = rng.integers(0, 5000)
    samples[gap : gap + rng.integers(0, 900)] = np.nan
    bounds = [
        {"unit": "g", "peak": 0.1, "level": "watch", "above": 1.3, "below": 0.6},
        {"unit": "g", "peak": 0.5, "change": 0.05, "within_s": 5},
    ]

    def told(cuts):
        watched = Limits(Context("bridge", MonitorSettings(limits=bounds, clear_s=12)))
        found = sorted(episodes(in_messages(watched, samples, cuts)), key=lambda e: e.first.cause)
        findings = [each for e in found for each in (e.first, e.worst, e.latest)]
        numbers = [value for each in findings for value in (each.t - T0, each.severity)]
        numbers += [(e.cleared or T0) - T0 for e in found]
        return [(each.cause, each.level) for each in findings], numbers

    (whole, numbers), (cut, cut_numbers) = told(()), told(cuts)
    assert whole and cut == whole and cut_numbers == pytest.approx(numbers, abs=1e-5)


def test_the_cause_of_a_limit_that_was_removed_clears_and_no_other_does():
    watched = limits(unit="mm", above=2)
    kept, gone = Cause("limit:a:b:above 2 mm"), Cause("limit:crack:above 1 mm")
    watched.resume({kept, gone, Cause("silent:crack")}, 0)
    assert watched.tick(5) == [Cleared("bridge", gone, 5)] and watched.tick(6) == []
