import json

import numpy as np
import pytest

from spanwise.errors import Conflict
from spanwise.federation import reports
from spanwise.federation.tasks.task import Task
from spanwise.monitoring.findings import Finding
from spanwise.monitoring.settings import Grades
from spanwise.signals.types import Measurement, Reading, Record
from spanwise_edge.archive.tables import pinned_ranges
from spanwise_edge.incidents import store
from spanwise_edge.incidents.incident import Verdict
from support.watching import Rig, receiver

CRACK = {"unit": "mm", "above": 2}
LINING = Task(name="lining", model={"kind": "images", "labels": ["ok", "crack"], "normal": "ok"})


def send(rig, *widths_mm, every_s=10):
    for mm in widths_mm:
        rig.send(Measurement("bridge", "crack", Reading(rig.now + every_s, mm, "mm")))
    return only(rig)


def only(rig):
    [incident] = [each for each in rig.incidents.listed() if each.source in ("limit", "camera")]
    return incident


def values(incident):
    kept = (incident.first, incident.worst, incident.last)
    return pytest.approx([each.evidence[0].observed for each in kept], rel=0.01)


def events(incident):
    return [step.event for step in incident.history]


def test_an_incident_keeps_its_first_worst_and_latest_value_and_tells_of_the_worst():
    with receiver() as far_end:
        rig = Rig([far_end.hook], limits=[CRACK])
        incident = send(rig, 2.05, 3.5, 7.9, 6)
        rig.deliver()
    assert values(incident) == [2.05, 7.9, 6] and incident.latest == rig.now
    told = [(e["event"], e["incident"]["summary"][-6:]) for e in far_end.events]
    assert told == [("opened", ".05 mm"), ("worsened", "3.5 mm"), ("worsened", "7.9 mm")]
    assert {event["incident"]["level"] for event in far_end.events} == {"alarm"}
    with rig.archive.database.read() as db:
        assert reports.latest(db, "incident")[0].body["summary"].endswith("7.9 mm")


def test_worsening_is_paced_and_slow_growth_is_still_told():
    rig = Rig(limits=[CRACK])
    assert events(send(rig, *np.linspace(2.05, 8, 100), every_s=1)).count("worsened") == 3
    assert events(send(rig, 8, 8, 8, every_s=300)).count("worsened") == 4


def test_a_hard_impact_a_minute_after_a_light_one_is_told():
    rig = Rig(limits=[{"unit": "g", "peak": 0.1}])
    for size in (0.15, 1.5):
        samples = np.ones((1, 100))
        samples[0, 40] += size
        rig.send(Measurement("bridge", "deck", Record(rig.now + 60, 100, ("z",), ("g",), samples)))
    assert values(only(rig)) == [0.15, 1.5, 1.5] and events(only(rig)) == ["opened", "worsened"]


def test_a_mild_episode_does_not_erase_a_bad_one():
    rig = Rig(limits=[CRACK], clear_s=0)
    incident = send(rig, 9.5, 1, 2.01)
    assert incident.summary.endswith("9.5 mm") and values(incident) == [9.5, 9.5, 2.01]
    episodes = [(e.worst.summary[-7:], e.cleared is None) for e in incident.episodes]
    assert episodes == [(" 9.5 mm", False), ("2.01 mm", True)]


def test_a_closed_incident_reopens_only_when_it_is_clearly_worse():
    rig = Rig(limits=[CRACK])
    rig.incidents.close(send(rig, 2.05).id, "ann", Verdict(verdict="false-alarm"))
    assert send(rig, 2.2, 2.4, every_s=500).status == "closed"
    incident = send(rig, 2.7)
    assert (incident.status, incident.verdict, events(incident)[-1]) == ("open", None, "worsened")


def test_limits_at_three_levels_are_one_incident_that_escalates():
    levels = {"warning": 2.2, "alarm": 2.4, "watch": 2}
    bounds = [{"unit": "mm", "above": mm, "level": level} for level, mm in levels.items()]
    rig = Rig(limits=bounds)
    assert [send(rig, mm).level for mm in (2.1, 2.3, 2.5, 2.1)] == [
        "watch",
        "warning",
        "alarm",
        "alarm",
    ]
    assert events(only(rig)) == ["opened", "worsened", "worsened"]
    assert send(Rig(limits=bounds), 9).summary == "crack broke its limit (above 2.4 mm): 9 mm"


@pytest.mark.parametrize(
    ("kind", "source", "level"),
    [
        ("structure", "response", "alarm"),
        ("structure", "fused", "watch"),
        ("structure", "slow", "warning"),
        ("sensor", "other", "watch"),
        ("system", "other", "warning"),
    ],
)
def test_every_incident_has_a_level_that_its_source_can_set(kind, source, level):
    rig = Rig()
    sources = {"response": "alarm", "fused": "watch", "system": "warning"}
    rig.incidents.grades = Grades(sources=sources)
    rig.incidents.raise_cause(Finding("bridge", "cause", kind, 0, "text", source=source))
    assert rig.incidents.listed()[0].level == level


def test_a_verdict_on_evidence_that_has_since_worsened_is_refused():
    rig = Rig(limits=[CRACK])
    seen = send(rig, 2.05)
    assert send(rig, 2.06).revision == seen.revision
    now = send(rig, 7.9)
    for stale in ({"verdict": "confirmed", "seen": seen.revision}, {"verdict": "false-alarm"}):
        with pytest.raises(Conflict, match=r"7\.9 mm"):
            rig.incidents.close(seen.id, "ann", Verdict(**stale))
    assert rig.incidents.close(seen.id, "ann", Verdict(verdict="confirmed")).status == "closed"
    rig.incidents.withdraw(seen.id, "ann")
    verdict = Verdict(verdict="false-alarm", seen=now.revision)
    assert rig.incidents.close(seen.id, "ann", verdict).status == "closed"


@pytest.mark.parametrize("crack_score", [0.99, 0.6])
@pytest.mark.parametrize("seen", [1, None])
def test_a_frame_that_nobody_saw_is_kept_and_is_never_dismissed(crack_score, seen):
    rig = Rig(tasks=lambda: [LINING])
    for t, (frame, score) in enumerate({"a" * 64: 0.7, "b" * 64: crack_score}.items()):
        model = {"task": "lining", "frame": frame, "label": "crack", "severity": score}
        rig.incidents.raise_cause(Finding("t", "c", "structure", t, "", source="camera", **model))
    incident = only(rig)
    assert [each.frame[0] for each in incident.frames] == ["a", "b"]
    assert incident.frame[0] == ("b" if crack_score > 0.7 else "a")
    with pytest.raises(Conflict, match="look at it again"):
        rig.incidents.close(incident.id, "ann", Verdict(verdict="false-alarm", seen=seen))
    assert rig.archive.labels("lining") == []


def test_a_second_persons_note_is_kept():
    rig = Rig(limits=[CRACK])
    key = send(rig, 3).id
    rig.incidents.acknowledge(key, "ann", "on my way")
    rig.incidents.acknowledge(key, "bob", "lane closed")
    notes = [(step.by, step.note) for step in only(rig).history[1:]]
    assert notes == [("ann", "on my way"), ("bob", "lane closed")]


def test_an_incident_stored_by_the_first_release_goes_on():
    rig = Rig(limits=[CRACK])
    row = {"id": "old", "structure": "bridge", "cause": "limit:crack:above 2 mm"}
    row |= {"kind": "structure", "status": "acknowledged"}
    body = row | dict.fromkeys(("since", "opened", "latest"), rig.now)
    body |= {"source": "limit", "level": None, "active": True, "summary": "9.5 mm"}
    evidence = {"channel": "crack", "expected": 2, "observed": 9.5, "unit": "mm"}
    body |= {"channels": ["crack"], "evidence": [evidence]}
    with rig.archive.database.write() as db:
        db.execute(store.incidents.insert(), row | {"current": True, "body": json.dumps(body)})
    rig.restart()
    incident = send(rig, 3)
    assert (incident.id, incident.status, incident.level) == ("old", "acknowledged", "alarm")
    assert values(incident) == [9.5, 9.5, 3]
    assert events(send(rig, 15)) == ["worsened"]


def test_the_data_around_the_first_and_worst_finding_is_pinned_unless_it_is_dismissed():
    def pinned():
        with rig.archive.database.read() as db:
            return sorted((row.start + row.end) / 2 for row in db.execute(pinned_ranges.select()))

    rig = Rig(limits=[CRACK])
    incident = send(rig, 2.05, 3, 7.9, 4, every_s=300)
    assert pinned() == [incident.first.t, incident.first.t + 600]
    rig.incidents.close(incident.id, "ann", Verdict(verdict="sensor-fault", seen=incident.revision))
    assert pinned() == []


def test_a_cause_with_no_size_is_described_by_its_newest_episode():
    rig = Rig()
    for t, fault in enumerate(("stuck", "clipping")):
        rig.incidents.raise_cause(Finding("bridge", "sensor:a", "sensor", t, fault))
        rig.incidents.clear_cause("bridge", "sensor:a")
    [incident] = rig.incidents.listed()
    assert (incident.first.summary, incident.summary) == ("stuck", "clipping")
