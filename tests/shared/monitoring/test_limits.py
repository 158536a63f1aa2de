import numpy as np
import pytest

from spanwise.errors import BadInput
from spanwise.monitoring.detectors.base import Context
from spanwise.monitoring.detectors.limits import Limits
from spanwise.monitoring.findings import Cleared
from spanwise.monitoring.settings import MonitorSettings
from spanwise.settings import parse
from spanwise.signals.types import Reading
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
        assert [bool(c) for c in changes] == [False] * 4 + [fires, False, False]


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
    assert [(isinstance(c, Cleared), c.t) for c in changes] == [(False, 0), (True, 780)]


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
