import pytest

from spanwise.monitoring.findings import Cleared, Evidence, Finding, episodes


def test_evidence_converts_to_the_unit_that_was_sent():
    shown = Evidence("crack", 0.0005, 0.002, "m").in_unit("mm")
    assert (shown.expected, shown.observed, shown.unit) == (pytest.approx(0.5), 2, "mm")


def test_each_episode_keeps_its_first_worst_and_latest_finding():
    def crack(t, mm):
        return Finding("b", "crack", "structure", t, f"{mm} mm", severity=mm / 2)

    changes = [crack(0, 2.05), crack(1, 9.5), crack(2, 3), Cleared("b", "crack", 3), crack(4, 2.01)]
    told = [(e.first.t, e.worst.t, e.latest.t, e.cleared) for e in episodes(changes)]
    assert told == [(0, 1, 2, 3), (4, 4, 4, None)]
