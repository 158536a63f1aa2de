import numpy as np
import pytest

from spanwise.analysis.cables import Cable, tension
from spanwise.signals.modes import Mode

STAY = Cable(length_m=50, mass_kg_m=40)
XI = 80  # L·√(T/EI)


def peaks(hz):
    return [Mode(f, 0.003, (1.0,), False, 20, True, hz_std=0.001) for f in sorted(hz)]


@pytest.mark.parametrize("numbers", [range(1, 9), range(3, 12), [1, 3, 5, 7, 9, 11], [2, 3, 4, 6]])
def test_tension_and_bending_come_from_any_run_of_harmonics_among_the_decks_modes(numbers):
    n = np.array(numbers)
    hz = n / 100 * np.sqrt(2.5e6 / 40 * (1 + (n * np.pi / XI) ** 2))
    found = tension(STAY, peaks([*hz, 0.9, 3.3]))
    assert found.tension_kn == pytest.approx(2500, rel=1e-3)
    assert found.bending_knm2 == pytest.approx(2500 * (50 / XI) ** 2, rel=0.02)


def test_clamped_ends_are_allowed_for():
    n = np.arange(1, 9)
    hz = n * 2.5 * (1 + 2 / XI + (4 + (n * np.pi) ** 2 / 2) / XI**2)
    clamped = STAY.model_copy(update={"ends": "clamped"})
    assert tension(clamped, peaks(hz)).tension_kn == pytest.approx(2500, rel=0.005)


@pytest.mark.parametrize("hz", [[], [2.5, 5], [2, 8, 18, 32], [1.88, 2.41, 2.69, 5.9, 6.34]])
def test_peaks_that_are_no_series_give_no_tension(hz):
    assert tension(STAY, peaks(hz)) is None
