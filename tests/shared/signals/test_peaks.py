import numpy as np
import pytest
from scipy import signal

from spanwise.signals.peaks import find_peaks


@pytest.mark.parametrize("distance", [1, 2.5, 12])
@pytest.mark.parametrize("length", [0, 1, 3, 400])
def test_peaks_and_prominences_are_scipys(length, distance):
    rng = np.random.default_rng(length)
    for curve in (rng.normal(size=length).cumsum(), rng.normal(size=length).round()):
        expected, about = signal.find_peaks(curve, prominence=0.7, distance=distance)
        places, prominences = find_peaks(curve, 0.7, distance)
        assert places.tolist() == expected.tolist()
        assert prominences == pytest.approx(about["prominences"])
