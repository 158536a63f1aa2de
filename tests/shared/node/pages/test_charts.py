import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanwise.node.pages import charts
from spanwise.node.pages.charts import Series
from spanwise.node.pages.formatting import tone

NEW_YEAR_2027 = 1_798_761_600


def points(shape):
    return np.array(re.findall(r"[ML]([-\d.]+) ([-\d.]+)", shape.path), float)


def test_ticks_are_round_and_tell_close_frequencies_apart():
    assert list(charts.linear(-0.3, 0.5).ticks.values()) == ["−0.2", "0", "0.2", "0.4"]
    assert list(charts.linear(3.10011, 3.10054).ticks.values())[:2] == ["3.1002", "3.1003"]
    assert list(charts.linear(0, 2, whole=True).ticks.values()) == ["0", "1", "2"]
    assert list(charts.decades(-2.5, -0.2).ticks.values()) == ["10⁻³", "10⁻²", "10⁻¹", "10⁰"]


def test_time_ticks_fall_on_the_calendar():
    def labels(seconds):
        return list(charts.times(NEW_YEAR_2027 - 1, NEW_YEAR_2027 + seconds).ticks.values())

    assert labels(50) == ["01 Jan", "00:00:15", "00:00:30", "00:00:45"]
    assert labels(300 * 86_400) == ["Jan 2027", "Apr 2027", "Jul 2027", "Oct 2027"]


def test_thinning_keeps_a_single_spike_and_a_gap_breaks_the_line():
    y = np.zeros(100_000)
    y[12_345], y[50_000:60_000] = 1, np.nan
    chart = charts.plot("", "", [Series("", np.arange(len(y)), y)])
    [shape] = chart.shapes
    drawn = points(shape)
    assert len(drawn) <= 1000 and shape.path.count("M") == 2
    x, top = drawn[drawn[:, 1].argmin()]
    assert (x, top) == pytest.approx((123.45, 1000 * 0.06 / 1.12), abs=1)


def test_bars_stand_on_one_another():
    chart = charts.stacked("", [0, 100], {("low", "c0"): [1], ("high", "c1"): [3]})
    assert [shape.path for shape in chart.shapes] == [
        "M100.0 1000.0V750.0H900.0V1000.0z",
        "M100.0 750.0V0.0H900.0V750.0z",
    ]


@given(st.lists(st.tuples(st.floats(-1e15, 1e15), st.none() | st.floats(width=32))))
def test_any_values_are_drawn_inside_the_frame(pairs):
    xs, ys = [x for x, _ in pairs], [y for _, y in pairs]
    chart = charts.plot("", "", [Series("", xs, ys, "dots")], charts.times)
    finite = np.isfinite(np.array(ys, float)).sum()
    drawn = points(chart.shapes[0]) if chart else np.empty((0, 2))
    assert len(drawn) == finite and ((drawn >= 0) & (drawn <= 1000)).all()


@pytest.mark.parametrize("state", ["learning", "no data", "outside learned conditions", "new"])
def test_a_structure_that_cannot_be_judged_is_never_good_and_keeps_a_bad_grade(state):
    levels = ["一类", "二类", "三类", "四类", "五类"]
    assert [tone(state, rank, levels) for rank in (None, 0, 1, 2, 3, 4)] == [
        *("unknown", "unknown", "watch", "watch", "warning", "alarm")
    ]
    assert (tone("normal", 0, levels), tone("changed", None, levels)) == ("good", "watch")
