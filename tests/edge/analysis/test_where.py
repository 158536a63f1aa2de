import numpy as np
import pytest
from scipy import signal

from spanwise.analysis.layouts import Layout
from spanwise.federation import reports
from spanwise_edge.analysis import modes
from support.analysing import AnalysisRig
from support.sensors import block

LAYOUT = {
    "form": "beam",
    "supports_m": [0, 30, 70, 100],
    "sensors_m": {"a": 12, "b": 40, "c": 55, "d": 87},
    "zones": {"west": (0, 30), "main": (30, 70), "east": (70, 100)},
}


def twenty_minutes(number, zone=None):
    """The layout's own beam, with 1% damping: this tests the path, and not the method."""
    rng, samples = np.random.default_rng(number), np.zeros((4, 60_000))
    model = next(Layout(**LAYOUT).models("abcd")).modes(zone, 0.25)
    for hz, shape in zip(2 * model.hz[:4], model.shapes, strict=False):
        turn = 2 * np.pi * hz / 50
        poles = [1, -2 * np.exp(-0.01 * turn) * np.cos(turn), np.exp(-0.02 * turn)]
        motion = signal.lfilter([1, 0, -1], poles, rng.standard_normal(60_000))
        samples += np.outer(shape, motion / motion.std())
    samples += 0.05 * rng.standard_normal(samples.shape)
    return [block(1200 * number, 0.01 * samples[i], 50, name) for i, name in enumerate("abcd")]


def test_shapes_and_damping_are_tracked_and_an_incident_names_the_zone():
    rig = AnalysisRig({"layout": LAYOUT}, learn_s=1500, survey_s=600, stale_s=1500)
    for number in range(2):
        rig.send(*twenty_minutes(number))
    found = modes.latest(rig.archive, "bridge", Layout(**LAYOUT))
    assert found["positions_m"] == {"a/z": 12, "b/z": 40, "c/z": 55, "d/z": 87}
    assert [mode["damping"] for mode in found["modes"]] == pytest.approx([0.01] * 4, abs=0.004)
    damping = next(c.name for c in rig.monitor.channels("bridge") if c.name.startswith("damping"))
    assert rig.series(damping).mean == pytest.approx([1, 1], abs=0.4)
    for number in range(2, 4):
        rig.send(*twenty_minutes(number, "east"))
    [incident] = rig.incidents.listed(kind="structure")
    assert "The likeliest zone is east" in incident.where
    with rig.archive.database.read() as db:
        assert reports.latest(db, "incident", incident.id)[0].body["where"] == incident.where
