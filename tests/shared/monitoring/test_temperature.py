from collections import deque

import numpy as np
import pytest

from spanwise.monitoring import baseline
from spanwise.monitoring.monitor import StructureMonitor
from spanwise.monitoring.settings import MonitorSettings
from spanwise.monitoring.temperature import ThermalModel
from spanwise_cloud.climate import pool
from support.watching import found


def ramp(celsius):
    return np.clip(-celsius / 5, 0, 1)


def step(celsius):
    return celsius < 0


class Bridge:
    """Hourly frequencies that fall 0.1% a degree and stiffen 8% in frost."""

    def __init__(self, frost=ramp, slope=-0.001, seed=0):
        self.watch = StructureMonitor("bridge", MonitorSettings())
        self._frost, self._slope, self._hour = frost, slope, 0
        self._rng = np.random.default_rng(seed)

    def live(self, days, from_c, to_c=None, factor=1.0, swing_c=4, thermometer=float):
        changes = []
        for mean_c in np.linspace(from_c, from_c if to_c is None else to_c, 24 * days):
            self._hour += 1
            celsius = mean_c + swing_c * np.sin(2 * np.pi * self._hour / 24)
            share = factor * (1 + self._slope * (celsius - 15) + 0.08 * self._frost(celsius))
            hz = np.array([3.9, 5.0, 9.8]) * share * self._rng.normal(1, 0.003, 3)
            values = {f"f{i}": (value, "Hz") for i, value in enumerate(hz.tolist())}
            values["air"] = (float(thermometer(celsius)), "degC")
            changes += self.watch.readings(3600.0 * self._hour, values)
        return changes

    def learn(self, *spell, **options):
        self.live(*spell, **options)
        assert self.watch.freeze("modes", np.inf)
        return self

    @property
    def state(self):
        return self.watch.states()["modes"]


def test_the_slope_and_the_knee_are_recovered_despite_wild_values():
    rng = np.random.default_rng(1)
    celsius = rng.uniform(-12, 30, 2000)
    y = -0.001 * (celsius - 15) + 0.01 * np.maximum(-celsius, 0) + rng.normal(0, 0.002, 2000)
    y[::50] += 0.1
    learned = ThermalModel.fit(celsius, y)[0].learned()
    assert learned["slope"][0] == pytest.approx(-0.001, rel=0.03)
    assert learned["frost -6 to -12"][0] == pytest.approx(0.06, abs=0.002)
    assert "frost -12 to -30" not in learned


@pytest.mark.parametrize("frost", [ramp, step])
def test_after_a_winter_frost_opens_nothing_and_a_drop_at_15_degrees_opens_exactly_one(frost):
    bridge = Bridge(frost).learn(60, -8, 22)
    assert bridge.live(10, 15, -9) + bridge.live(10, -9, 15) == []
    [finding] = bridge.live(10, 15, factor=0.97, swing_c=0.2)
    first = finding.evidence[0]
    assert (first.expected, first.observed) == pytest.approx((3.9, 3.9 * 0.97), rel=0.005)
    assert first.temperature_c == pytest.approx(15, abs=0.5)
    assert bridge.live(10, 15, -9, factor=0.97) + bridge.live(10, -9, 15, factor=0.97) == []


def test_a_deck_that_freezes_a_day_after_the_air_opens_nothing():
    day = deque(maxlen=24)

    def slowly(celsius):
        day.append(celsius)
        return np.mean(day) < 0

    bridge = Bridge(slowly).learn(60, -8, 22)
    assert bridge.live(10, 15, 4) + bridge.live(3, -3) + bridge.live(20, -3, 6) == []


def test_a_first_frost_is_outside_learned_conditions_and_opens_nothing():
    bridge = Bridge().learn(14, 20)
    assert bridge.live(10, 20, -9) == []
    assert bridge.state == "outside learned conditions"
    assert bridge.live(10, -9, 20) == [] and bridge.state == "normal"


def test_stiffening_with_no_frost_to_explain_it_is_an_incident():
    assert len(Bridge().learn(14, 20).live(2, 20, factor=1.04)) == 1


def test_a_failed_thermometer_is_a_sensor_incident_and_the_state_is_not_normal():
    bridge = Bridge().learn(30, 5, 25)
    [finding] = bridge.live(2, 25, thermometer=lambda _: -127)
    assert (finding.kind, finding.channels) == ("sensor", ["air"])
    assert bridge.state == "outside learned conditions"


def test_a_frost_that_comes_while_the_thermometer_is_broken_opens_no_structural_incident():
    bridge = Bridge().learn(14, 12)
    changes = bridge.live(8, 12, -12, thermometer=lambda _: -127)
    assert [each.kind for each in changes] == ["sensor"]
    assert bridge.state == "outside learned conditions"


def test_the_baseline_is_frozen_so_a_slow_decline_is_not_learned():
    bridge = Bridge().learn(14, 20)
    changes = [c for day in range(40) for c in bridge.live(1, 20, factor=1 - 0.0005 * day)]
    assert len(found(changes, "structure")) == 1


@pytest.fixture(scope="module")
def bulletin():
    bridges = [Bridge(slope=-0.001 - 2e-5 * i, seed=i).learn(20, -8, 25) for i in range(6)]
    return pool(
        baseline.temperature_behaviour(b.watch.history("modes", 0, np.inf)) for b in bridges
    )


def test_the_fleet_lets_a_summer_baseline_find_a_drop_in_its_first_frost(bulletin):
    for prior, incidents in (({}, 0), (baseline.fleet_prior(bulletin), 1)):
        bridge = Bridge(seed=9).learn(14, 20)
        bridge.watch.use_fleet(prior)
        assert bridge.live(10, 20, -9, swing_c=1) == []
        assert len(bridge.live(2, -9, factor=0.95, swing_c=1)) == incidents


def test_a_bridge_unlike_the_fleet_is_not_judged_by_it(bulletin):
    bridge = Bridge(frost=lambda _: 0, slope=0.001, seed=9).learn(14, 20)
    bridge.watch.use_fleet(baseline.fleet_prior(bulletin))
    assert bridge.live(15, 20, -9) == []


@pytest.mark.parametrize("stuck_c", [-20, 0, 12, 60])
def test_a_thermometer_that_sticks_at_a_likely_value_opens_no_structural_incident(stuck_c):
    changes = Bridge(slope=-0.002).learn(30, 5, 25).live(2, 25, thermometer=lambda _: stuck_c)
    assert [(finding.kind, finding.summary) for finding in changes] == [("sensor", "air: stuck")]


@pytest.mark.parametrize(
    ("mean_c", "wrong"),
    [
        (20, lambda c: 10 * c),
        (5, lambda c: 10 * c),
        (1, lambda c: 10 * c),
        (20, lambda c: c / 10),
        (8, lambda c: c / 10),
        (20, lambda c: 1.8 * c + 32),
        (20, lambda c: c + 25),
        (20, lambda c: c - 15),
    ],
)
def test_a_thermometer_on_the_wrong_scale_is_a_sensor_incident_until_it_is_mended(mean_c, wrong):
    bridge = Bridge(frost=lambda _: 0, slope=-0.002).learn(40, -8, 25)
    assert bridge.live(10, 25, mean_c) + bridge.live(15, mean_c) == []
    [finding] = bridge.live(10, mean_c, thermometer=wrong)
    assert (finding.kind, finding.channels) == ("sensor", ["air"])
    assert bridge.state == "outside learned conditions"
    [cleared] = bridge.live(4, mean_c)
    assert (cleared.cause, bridge.state) == ("sensor:air", "normal") and not found([cleared])


@pytest.mark.parametrize("leap_c", [-12, 12])
def test_a_leap_within_the_weather_seen_is_a_fault_only_if_the_structure_does_not_follow(leap_c):
    def bridge():
        return Bridge(frost=lambda _: 0, slope=-0.002).learn(8, 20 + leap_c, 20, swing_c=2)

    assert bridge().live(4, 20 + leap_c, swing_c=2) == []
    [finding] = bridge().live(4, 20, swing_c=2, thermometer=lambda c: c + leap_c)
    assert (finding.kind, finding.channels) == ("sensor", ["air"])


def test_a_leap_out_of_frost_is_not_borne_out_by_a_little_thaw():
    bridge = Bridge().learn(40, 25, -8)
    assert bridge.live(3, -8, -5, swing_c=1) == []
    changes = bridge.live(5, -3, swing_c=1, thermometer=lambda c: c + 20)
    assert [finding.kind for finding in found(changes)] == ["sensor"]


def test_an_offset_is_not_believed_once_a_cool_spell_brings_it_back_into_range():
    bridge = Bridge(slope=-0.002).learn(30, 5, 22)
    changes = bridge.live(8, 22, 6, thermometer=lambda c: c + 20)
    assert [each.kind for each in found(changes)] == ["sensor"] and bridge.state != "normal"


def test_a_thermometer_that_shrinks_without_a_leap_is_left_out_within_half_a_day():
    bridge = Bridge(slope=-0.002).learn(14, -6, 3)
    assert [each.kind for each in bridge.live(5, 3, 9, thermometer=lambda c: c / 10)] == ["sensor"]


def test_a_thermometer_that_comes_back_into_range_on_the_wrong_scale_is_not_believed():
    bridge = Bridge(frost=lambda _: 0).learn(40, -8, 25)
    changes = bridge.live(20, 25, 2, swing_c=1, thermometer=lambda c: 10 * c)
    assert [finding.kind for finding in found(changes)] == ["sensor"]


def test_a_cold_front_opens_nothing_and_a_drop_after_it_is_found():
    bridge = Bridge().learn(14, 22)
    assert bridge.live(3, 14) == [] and bridge.state == "normal"
    assert [finding.kind for finding in bridge.live(2, 14, factor=0.97)] == ["structure"]


def test_a_thermometer_that_the_sun_strikes_every_day_stays_in_use():
    bridge = Bridge()
    sunlit = {"thermometer": lambda c: c + 9 * (c > 22)}
    assert bridge.learn(14, 20, **sunlit).live(5, 20, **sunlit) == []
    assert all(row.lagged_c for row in bridge.watch.history("modes", 3 * 86_400, np.inf))


def strain_changes(learn_days, step):
    """10 µε a degree and 2 of noise, over 50 °C: a range of 500 µε. The step is in the last day."""
    watch, rng = StructureMonitor("bridge", MonitorSettings()), np.random.default_rng(0)
    changes = []
    for hour in range(24 * (learn_days + 30)):
        celsius = 25 + 20 * np.sin(hour / 50) + 5 * np.sin(2 * np.pi * hour / 24)
        strain = rng.normal(10 * celsius, 2) + step * (hour >= 24 * (learn_days + 29))
        if hour == 24 * learn_days:
            assert watch.freeze("g", np.inf)
        changes += watch.readings(3600.0 * hour, {"air": (celsius, "degC"), "g": (strain, "um/m")})
    return changes


@pytest.mark.parametrize(("learn_days", "step"), [(14, 150), (365, -40)])
def test_a_gauge_that_moves_by_a_part_of_its_thermal_range_is_found_that_day(learn_days, step):
    [finding] = strain_changes(learn_days, step)
    assert finding.t > 86_400 * (learn_days + 29) and finding.cause == "change:g"
    [evidence] = finding.evidence
    assert evidence.observed - evidence.expected == pytest.approx(step, abs=10)
