import numpy as np
import pytest
from scipy.signal import welch

from spanwise_edge.pages.plots import density, live
from support.sensors import T0, block, tone
from support.watching import Rig


def test_the_spectrum_is_welchs_and_leaves_out_gaps():
    samples = tone(4, 60) + np.random.default_rng(0).normal(0, 0.1, 6000)
    np.testing.assert_allclose(density(samples, 100), welch(samples, 100, nperseg=1024))
    samples[2000:2500] = np.nan
    hz, power = density(samples, 100)
    assert power.sum() * hz[1] == pytest.approx(0.5 + 0.01, rel=0.02)
    assert density(np.full(6000, np.nan), 100)[0].size == 0


def test_a_message_from_a_clock_far_ahead_does_not_freeze_the_signal():
    rig = Rig()
    for each in (block(1e8, tone(4, 10)), block(0, tone(4, 10))):
        rig.monitor.listen(rig.archive.add([each]))
    assert live(rig.monitor, "bridge", "deck/z").trace.x.high == pytest.approx(T0 + 9.99, abs=1e-3)
