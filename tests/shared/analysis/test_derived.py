import numpy as np
import pytest

from spanwise.analysis.derived import Derived
from spanwise.errors import BadInput
from spanwise.settings import parse

DAYS = 1_735_689_600 + 86400.0 * np.arange(6)  # from 1 January 2025


def derived(**tables):
    return parse(Derived, tables, "settings")


def test_a_vibrating_wire_is_corrected_for_temperature_and_a_silent_one_is_missing():
    gauge = {"vibrating_wire": True, "polynomial": [900, -0.1], "per_c": 0.1319, "reference_c": 22}
    wire = {"source": "f", "temperature": "t", "unit": "kPa", "gauges": [gauge]}
    channels = {"f": (np.array([2000.0, 0]), "Hz"), "t": (np.array([59.0, 59]), "degF")}
    values, _ = derived(calibrations={"p": wire}).apply(DAYS[:2], channels)["p"]
    assert values == pytest.approx([900 - 400 - 0.1319 * 7, np.nan], nan_ok=True)


def test_a_replacement_makes_no_step_and_the_zero_holds_also_reading_by_reading():
    gauges = [{}, {"since": "2025-01-04T00:00Z", "polynomial": [0, 2]}]
    crack = {"source": "raw", "unit": "mm", "zero_at": "2025-01-02T00:00Z", "gauges": gauges}
    settings, offsets = derived(calibrations={"crack": crack}), {}
    raw = np.array([10, 11, 12, np.nan, 50, 51])
    values, _ = settings.apply(DAYS, {"raw": (raw, "")}, offsets)["crack"]
    assert values == pytest.approx([-1, 0, 1, np.nan, 1, 3], nan_ok=True)
    assert settings.apply(DAYS[5:], {"raw": (raw[5:], "")}, offsets)["crack"][0] == [3]


def test_formulas_build_on_each_other_and_are_missing_where_undefined():
    formulas = {
        "root": {"formula": "sqrt(gap) / 2", "unit": "mm"},
        "gap": {"formula": "max(a, 0) - b", "unit": "mm", "names": {"a": "pier 1"}},
    }
    channels = {"pier 1": (np.array([5.0, 0]), "mm"), "b": (np.ones(2), "mm")}
    found = derived(formulas=formulas).apply(DAYS[:2], channels)
    assert found["root"][0] == pytest.approx([1, np.nan], nan_ok=True)
    with pytest.raises(BadInput, match="mixes mm and m"):
        derived(formulas=formulas).apply(DAYS[:2], channels | {"b": (np.ones(2), "m")})


@pytest.mark.parametrize(
    "formula", ["a.real", "a[0]", "open(a)", "a + 'x'", "a ^ 2", "a +", "3", "sqrt(a, a)", "x + 1"]
)
def test_what_is_not_arithmetic_on_other_channels_is_refused(formula):
    with pytest.raises(BadInput, match=r"formula|itself"):
        derived(formulas={"x": {"formula": formula, "unit": "mm"}})
