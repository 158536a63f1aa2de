from itertools import takewhile

import numpy as np

from spanwise.analysis.trigger import Trigger
from spanwise_sim.fleets.showcase import CRACK_LIMIT_MM, FLEET, Signals

NOW = 1_800_000_000
BY_NAME = {each.name: each for each in FLEET}


def until_now(signals):
    return [item for _, item in takewhile(lambda timed: timed[0] <= NOW, signals.live())]


def test_a_crack_grows_through_a_years_history_and_is_past_its_limit_live():
    signals = Signals(BY_NAME["east-viaduct"], NOW)
    t, mm = next(series[2:] for series in signals.past_readings() if series[0] == "crack-1")
    live = [item.value for item in until_now(signals) if item.sensor == "crack-1"]
    assert np.ptp(t) > 366 * 86_400
    assert mm[: len(mm) // 2].max() < CRACK_LIMIT_MM / 2
    assert t[-1] < live[0].t <= live[-1].t <= NOW
    assert min(each.value for each in live) > CRACK_LIMIT_MM


def test_the_impact_is_one_extreme_event_that_is_over_before_the_present():
    trigger, items = Trigger(), until_now(Signals(BY_NAME["mill-road"], NOW))
    events = [e for item in items if item.sensor == "accel" for e in trigger.add(item.value)]
    assert len([each for each in events if each.over and each.extreme_at]) == 1
