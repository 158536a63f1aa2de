import itertools

import pytest

from spanwise.federation.tasks.fusion import FusedModel
from spanwise.monitoring.settings import Grades
from spanwise_edge.archive import Archive
from spanwise_edge.incidents.incident import Verdict
from spanwise_edge.incidents.notifier import IncidentSettings
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.learning.inference.grading import Grader
from spanwise_edge.monitoring import store
from spanwise_edge.monitoring.assessment import Assessment
from spanwise_edge.schema import open_database
from support.grades import MODEL

SENSORS = (
    "vibration:ring/x",
    "vibration:ring/z",
    *(f"environment:gauge-{number}" for number in range(40)),
    "images:crown",
    "images:wall",
)
RAISED, CLEARED = [("warning", True)], [("warning", False)]
POOR, GOOD = ["poor"] * 3, ["good"] * 5


class Tunnel:
    def __init__(self):
        self.archive, self.times = Archive(open_database(None)), itertools.count()
        self.restart()

    def restart(self):
        self.incidents = Incidents("gateway", IncidentSettings(), self.archive)
        self.grader = Grader(self.archive.database, self.incidents, Grades())

    def say(self, *labels, silent=None):
        heard = tuple(name for name in SENSORS if name != silent)
        for label, t in zip(labels, self.times, strict=False):
            facts = "tube", "", t, "safety", 1, label, label == "good", {label: 1.0}
            self.grader.add(FusedModel(**MODEL), Assessment(*facts, end=t + 1, heard=heard))
        return [(incident.level, incident.active) for incident in self.incidents.listed()]

    def close(self, verdict):
        self.incidents.close(self.incidents.listed()[0].id, "engineer", Verdict(verdict=verdict))

    def rebaseline(self):
        with self.archive.database.write() as db:
            store.add_action(db, "tube", store.OperatorAction("baseline", {}))


@pytest.fixture
def tunnel():
    return Tunnel()


def test_the_grade_is_the_worst_that_three_of_five_reach(tunnel):
    assert tunnel.say("good", "critical", "good", "poor") == []
    assert tunnel.say("poor") == RAISED
    assert tunnel.say("critical", "critical") == RAISED
    assert tunnel.say("critical") == [("alarm", True)]


@pytest.mark.parametrize("lost", ["vibration:ring/x", "environment:gauge-39", "images:wall"])
def test_losing_one_sensor_among_others_clears_nothing_even_after_a_restart(tunnel, lost, caplog):
    tunnel.say(*POOR)
    assert tunnel.say(*GOOD * 2, silent=lost) == RAISED
    assert caplog.text.count(lost) == 1
    tunnel.restart()
    assert tunnel.say(*GOOD * 2, silent=lost) == RAISED
    assert tunnel.say(*GOOD[1:]) == RAISED
    assert tunnel.say("good") == CLEARED


def test_a_grade_that_worsens_without_a_sensor_still_waits_for_it(tunnel):
    tunnel.say(*POOR)
    assert tunnel.say(*["critical"] * 5, *GOOD, silent="images:wall") == [("alarm", True)]


def test_a_sensor_that_joins_and_sees_the_damage_once_is_waited_for(tunnel):
    tunnel.say(*POOR, *GOOD[1:], silent="images:wall")
    tunnel.say("poor")
    assert tunnel.say(*GOOD, silent="images:wall") == RAISED


def test_a_sensor_that_was_gone_before_the_incident_is_not_waited_for(tunnel):
    tunnel.say(*POOR, *GOOD)
    assert tunnel.say(*POOR, silent="images:wall") == RAISED
    assert tunnel.say(*GOOD, silent="images:wall") == CLEARED


@pytest.mark.parametrize("verdict", ["confirmed", "inconclusive"])
def test_a_verdict_that_leaves_the_damage_standing_still_waits(tunnel, verdict):
    tunnel.say(*POOR)
    tunnel.close(verdict)
    assert tunnel.say(*GOOD, silent="images:wall") == RAISED


@pytest.mark.parametrize("verdict", ["false-alarm", "sensor-fault"])
def test_a_dismissed_incident_does_not_hide_the_next_behind_a_dead_sensor(tunnel, verdict):
    tunnel.say(*POOR)
    tunnel.close(verdict)
    assert tunnel.say(*GOOD, *POOR, silent="images:wall") == RAISED + CLEARED


def test_a_new_baseline_ends_the_wait_but_only_for_sensors_that_were_lost_before_it(tunnel):
    tunnel.say(*POOR)
    assert tunnel.say(*GOOD, silent="images:wall") == RAISED
    tunnel.rebaseline()
    tunnel.say("poor", silent="images:wall")
    assert tunnel.say(*GOOD, silent="images:crown") == RAISED
    assert tunnel.say(*GOOD, silent="images:wall") == CLEARED
