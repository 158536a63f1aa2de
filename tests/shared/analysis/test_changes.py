import numpy as np
import pytest

from spanwise.analysis.changes import locate
from spanwise.analysis.layouts import Layout
from spanwise.signals.modes import Mode
from spanwise_sim.physics.structure import DECK_ZONES, RING_ZONES, deck, ring

NAMES, AT = ("a", "b", "c", "d"), np.array([0.12, 0.4, 0.55, 0.87])
BRIDGE = deck([30, 40, 30], 4e10, 1e4, AT)
LAYOUT = Layout(
    form="beam",
    supports_m=[0, 30, 70, 100],
    sensors_m=dict(zip(NAMES, 100 * AT, strict=True)),
    zones={zone: (20 * k, 20 * k + 20) for k, zone in enumerate(DECK_ZONES)},
)


def modes(temperature_c=20, **damage):
    exact = BRIDGE.modes(temperature_c, damage)
    shapes = [s / s[abs(s).argmax()] for s in (BRIDGE.sensors @ exact.shapes).T[:5]]
    return [
        Mode(hz, 0.01, tuple(shape), False, 20, True, 1e-3 * hz, 1e-3, (0.01,) * 4)
        for hz, shape in zip(exact.hz, shapes, strict=False)
    ]


@pytest.mark.parametrize("zone", DECK_ZONES)
def test_the_weakened_zone_is_named_despite_a_frost(zone):
    found = locate(modes(), modes(-8, **{zone: 0.2}), NAMES, LAYOUT)
    assert (found.zone, found.loss) == (zone, pytest.approx(0.2, abs=0.06))


def test_a_frost_alone_is_located_nowhere():
    found = locate(modes(), modes(-8), NAMES, LAYOUT)
    assert (found.zone, found.sensors) == (None, ())
    assert "temperature" in found.reason


def test_with_no_layout_only_sensors_are_named():
    found = locate(modes(), modes(start=0.4), NAMES)
    assert found.zone is None
    assert 0 < len(found.sensors) < 4


def test_a_change_that_fits_one_zone_is_named_though_no_sensor_stands_out():
    assert locate(modes(), modes(start=0.03), NAMES, LAYOUT).zone == "start"
    assert "chance" in locate(modes(), modes(start=0.03), NAMES).reason


@pytest.mark.parametrize("zone", [*RING_ZONES, None])
def test_a_ring_is_located_whichever_mixture_of_each_pair_shows(zone):
    lining, rng = ring(5, 0.5, 3e7, 3), np.random.default_rng(0)

    def mixed(damage):
        exact = lining.modes(20, damage)
        pairs = (lining.sensors @ exact.shapes).T[:8].reshape(4, 2, 3)
        return [
            Mode(hz, 0.04, tuple(rng.normal(size=2) @ pair), False, 20, True, 0.1, 0.01, (0.1,) * 3)
            for hz, pair in zip(exact.hz[::2], pairs, strict=False)
        ]

    layout = Layout(
        form="ring",
        supports_m=[-4, 28],
        sensors_m={"a": 0, "b": 4.8, "c": 9.6},
        zones={name: (8 * k - 4, 8 * k + 4) for k, name in enumerate(RING_ZONES)},
    )
    found = locate(mixed({}), mixed({zone: 0.3}), NAMES[:3], layout)
    is_far = zone in ("invert", "left")  # from every sensor, so the two can look alike
    assert found.zone == zone or (is_far and "invert" in found.reason and "left" in found.reason)
