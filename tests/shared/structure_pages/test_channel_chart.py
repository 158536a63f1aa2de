import re
from types import SimpleNamespace

import numpy as np
import pytest

from spanwise.monitoring.settings import Limit
from spanwise.structure_pages.channel_chart import channel_chart
from spanwise.structure_pages.source import Values


def extremes(t, peaks):
    history = SimpleNamespace(unit="mm", t=t, min=-peaks, mean=0 * peaks, max=peaks)
    chart = channel_chart("gap", history, t[0], t[-1])
    return next(shape.path for shape in chart.shapes if shape.colour == "extremes")


def test_a_sudden_peak_is_not_drawn_as_a_ramp_from_the_step_before():
    path = extremes(86_400.0 * np.arange(3), np.array([0.1, 0.1, 7.0]))
    places = [re.findall(r"[ML](\S+) ", "M" + stroke) for stroke in path.split("M")[1:]]
    assert places == [["0.0", "0.0"], ["500.0", "500.0"], ["1000.0", "1000.0"]]


def test_thinning_keeps_a_peak_beside_a_gap():
    t = 3600.0 * np.r_[np.arange(1000), 1100 + np.arange(2000)]
    for step in range(994, 1006):
        peaks = np.where(np.arange(3000) == step, 7.0, 0.1)
        heights = re.findall(r" ([\d.]+)", extremes(t, peaks))
        assert min(map(float, heights)) < 100


@pytest.mark.parametrize(
    ("rule", "is_drawn"),
    [({"above": 0.5}, True), ({"below": 2}, True), ({"above": 2}, False), ({"below": 0.5}, False)],
)
def test_a_limit_far_from_the_data_is_drawn_only_if_it_is_broken(rule, is_drawn):
    crack = Values("mm", np.arange(2.0), np.array([0.88, 0.89]))
    chart = channel_chart("crack", crack, 0, 1, [Limit(unit="mm", **rule)])
    assert (chart.y.low <= next(iter(rule.values())) <= chart.y.high) == is_drawn
