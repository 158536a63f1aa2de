import numpy as np
import pytest

from spanwise.durations import DAY_S
from spanwise_sim.physics.structure import Thermal, deck, ring, shear_building
from spanwise_sim.physics.weather import Climate

SPAN_M, BENDING_NM2, KG_PER_M = 30, 4e10, 1e4
FIRST_HZ = np.pi / 2 / SPAN_M**2 * np.sqrt(BENDING_NM2 / KG_PER_M)


def beam(spans=1, **options):
    return deck([SPAN_M] * spans, BENDING_NM2, KG_PER_M, [0.5], **options)


def test_a_girder_has_the_frequencies_of_a_pinned_beam():
    assert beam().modes().hz[:4] == pytest.approx(FIRST_HZ * np.array([1, 4, 9, 16]))


@pytest.mark.parametrize(("spans", "roots"), [(2, [np.pi, 3.9266]), (3, [np.pi, 3.5564, 4.2975])])
def test_continuous_spans_have_the_roots_of_their_frequency_equation(spans, roots):
    expected = FIRST_HZ * (np.array(roots) / np.pi) ** 2
    assert beam(spans).modes().hz[:spans] == pytest.approx(expected, rel=1e-3)


def test_stays_act_as_an_elastic_bed():
    bed_pa = 2e7 * 7 / SPAN_M
    expected = np.sqrt(FIRST_HZ**2 + bed_pa / KG_PER_M / (2 * np.pi) ** 2)
    assert beam(stays_n_per_m=2e7).modes().hz[0] == pytest.approx(expected, rel=1e-3)


def test_a_shear_building_has_the_frequencies_of_a_fixed_free_chain():
    expected = np.sqrt(3e8 / 4e5) / np.pi * np.sin((2 * np.arange(1, 7) - 1) * np.pi / 26)
    assert shear_building(6, 4e5, 3e8, channels=3).modes().hz == pytest.approx(expected)


def test_a_lining_has_the_paired_frequencies_of_a_bedded_ring():
    n = np.array([2, 2, 3, 3])
    bending = 34e9 * 0.4**3 / 12 * (n**2 - 1) ** 2 / 5**4
    expected = np.sqrt((bending + 2e7) / (2500 * 0.4) * n**2 / (n**2 + 1)) / (2 * np.pi)
    assert ring(5, 0.4, 2e7, channels=3).modes().hz[:4] == pytest.approx(expected)


def test_slight_damage_lowers_each_mode_by_its_share_of_strain_energy():
    n = np.array([1, 2, 3])
    share = 0.2 - (np.sin(1.2 * n * np.pi) - np.sin(0.8 * n * np.pi)) / (2 * n * np.pi)
    drop = 1 - beam().modes(damage={"middle": 0.01}).hz[:3] / beam().modes().hz[:3]
    assert drop == pytest.approx(0.01 * share / 2, rel=0.02)


def test_frost_stiffens_steeply_and_then_levels_off():
    assert Thermal().stiffness(np.array([30, 0, -5, -30])) == pytest.approx(
        [0.98, 1.04, 1.125, 1.25]
    )
    assert beam().modes(-5).hz[0] == pytest.approx(FIRST_HZ * np.sqrt(1.125))


def test_a_climate_has_its_mean_its_spread_and_a_cold_january():
    year = Climate(mean_c=8, seasons_c=12, days_c=3, spells_c=3).temperature_c(
        np.arange(0, 365 * DAY_S, 3600)
    )
    assert year.mean() == pytest.approx(8, abs=0.3)
    assert year.std() == pytest.approx(np.sqrt(12**2 / 2 + 3**2 / 2 + 3**2), rel=0.05)
    assert year[: 31 * 24].mean() < 0
