import numpy as np
import pytest

from spanwise.analysis.changes import locate
from spanwise.analysis.layouts import Layout
from spanwise.signals.modes import Mode
from spanwise_sim.physics.structure import DECK_ZONES, deck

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
