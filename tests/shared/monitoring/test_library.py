import subprocess
import sys

import numpy as np
import pytest
from pydantic import BaseModel

from spanwise.errors import BadInput
from spanwise.monitoring import Monitor, detectors
from spanwise.monitoring.debounce import Debounce
from spanwise.monitoring.detectors.base import Detector
from spanwise.monitoring.findings import Cause, Cleared, Finding
from spanwise.monitoring.settings import MonitorSettings
from spanwise.signals.types import Measurement, Reading
from spanwise_edge.monitoring.operator_actions import Rebaseline, rebaseline
from support.sensors import T0
from support.watching import RATE_HZ, Rig, ambient


def test_the_library_loads_no_service_code():
    heavy = {"torch", "sqlalchemy", "fastapi", "paho", "spanwise_edge"}
    code = f"import sys; from spanwise.monitoring import Monitor; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("pieces", [1, 37])
def test_a_drop_in_frequency_is_found_however_the_arrays_are_cut(pieces):
    rng = np.random.default_rng(0)
    monitor = Monitor().fit(ambient(rng, seconds=1200), RATE_HZ)
    assert monitor.update(ambient(rng, seconds=300), RATE_HZ) == [] and monitor.state == "normal"
    damaged = np.array_split(ambient(rng, (2.9, 7.9), seconds=300), pieces, axis=1)
    [finding] = [change for piece in damaged for change in monitor.update(piece, RATE_HZ)]
    assert (finding.cause, monitor.state) == ("change:modes", "changed")
    assert finding.t == pytest.approx(1680)  # the third damaged record


def test_a_broken_limit_changes_the_state_until_it_clears():
    monitor = Monitor(settings=MonitorSettings(limits=[{"unit": "mm", "above": 2}]))
    [finding] = monitor.update([1, 3], t=[0, 60], channels=["crack"], unit="mm")
    assert (finding.cause, monitor.state) == ("limit:crack:above 2 mm", "changed")
    [cleared] = monitor.update([1, 1], t=[120, 720], channels=["crack"], unit="mm")
    assert (cleared, monitor.state) == (Cleared("structure", finding.cause, 720), "learning")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rate_hz": 50}, "no baseline"),
        ({}, "rate_hz"),
        ({"rate_hz": 50, "unit": "furlong"}, "furlong"),
        ({"rate_hz": 50, "channels": ["a"]}, "one row"),
    ],
)
def test_arrays_that_cannot_be_learned_are_refused(given, message):
    with pytest.raises(BadInput, match=message):
        Monitor().fit(ambient(np.random.default_rng(0)), **given)


def test_a_cause_is_its_stored_text():
    cause = Cause("model", "lining", "cam")
    assert (cause, cause.type, cause.subject) == ("model:lining:cam", "model", "lining:cam")


def test_a_vote_raises_on_three_of_five_and_clears_on_none():
    vote = Debounce(3, 5).vote
    assert vote(False, [True, False, True, False, True]) == "raised"
    assert vote(False, [True, True, True, False, False]) is None
    assert vote(True, [True, False, False, False, False]) is None
    assert vote(True, [False] * 5) == "cleared"


class Count(BaseModel):
    seen: int = 0


class Third(Detector):
    causes = ("third",)

    def observe(self, seen):
        count = self.context.saved.part("third", Count)
        count.seen += 1
        cause = Cause("third", seen.group)
        return [Finding(self.context.structure, cause, "structure", seen.t, "")] * (count.seen == 3)


def test_a_detector_in_the_table_runs_live_through_a_restart_and_a_new_baseline(monkeypatch):
    monkeypatch.setattr(detectors, "DETECTORS", [*detectors.DETECTORS, Third])
    rig = Rig()
    for minute in range(3):
        assert not rig.incidents.raised("bridge")
        rig.restart()
        rig.send(Measurement("bridge", "tilt", Reading(T0 + 60 * minute, minute, "mrad")))
    assert rig.incidents.raised("bridge") == {"third:tilt"}
    rebaseline(rig.monitor, "bridge", "ann", Rebaseline(reason="repaired"))
    assert not rig.incidents.raised("bridge")
