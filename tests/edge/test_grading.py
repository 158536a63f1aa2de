import itertools

import pytest

from spanwise.tasks.fusion import FusedModel
from spanwise_edge.archive import Archive
from spanwise_edge.assessment import Assessment
from spanwise_edge.grading import Grader
from spanwise_edge.incidents.book import Incidents
from spanwise_edge.incidents.settings import IncidentSettings
from spanwise_edge.monitoring.settings import Grades
from spanwise_edge.schema import open_database
from support.grades import MODEL


@pytest.fixture
def say():
    archive, times = Archive(open_database(None)), itertools.count()
    incidents = Incidents("gateway", IncidentSettings(), archive)
    grader = Grader(archive.database, incidents, Grades())

    def say(*labels, missing=()):
        for label, t in zip(labels, times, strict=False):
            facts = "tube", "", t, "safety", 1, label, label == "good", {label: 1.0}
            grader.add(FusedModel(**MODEL), Assessment(*facts, end=t + 1, missing=missing))
        return [(incident.level, incident.active) for incident in incidents.listed()]

    return say


def test_the_grade_is_the_worst_that_three_of_five_reach(say):
    assert say("good", "critical", "good", "poor") == []
    assert say("poor") == [("warning", True)]
    assert say("critical", "critical") == [("warning", True)]
    assert say("critical") == [("alarm", True)]


def test_losing_the_sensor_that_saw_the_damage_clears_nothing(say):
    say("poor", "poor", "poor")
    assert say(*["good"] * 9, missing=("environment",)) == [("warning", True)]
    assert say(*["good"] * 5) == [("warning", False)]


def test_losing_one_gauge_among_others_clears_nothing(say):
    say("poor", "poor", "poor")
    assert say(*["good"] * 9, missing=("seepage",)) == [("warning", True)]
