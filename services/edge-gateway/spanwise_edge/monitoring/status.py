"""A structure's state and advisory grade, with the reasons for both."""

from collections.abc import Iterable, Mapping
from typing import Any, get_args

from spanwise.monitoring.detectors.novelty import State
from spanwise.monitoring.settings import Grades
from spanwise_edge.incidents.incident import Incident

STATES: tuple[State, ...] = get_args(State)
_MOST_REASONS = 30


def worst(states: Iterable[State]) -> State:
    return min(states, key=STATES.index, default="learning")


def status(
    parts: Mapping[str, State], incidents: Iterable[Incident], grades: Grades
) -> dict[str, Any]:
    """`incidents` are those not closed, or whose cause is still there.

    With nothing against it, a structure gets the best grade only while its state is normal.
    """
    states = list(parts.values())
    reasons = []
    for incident in incidents:
        level = None
        dismissed = incident.verdict in ("false-alarm", "sensor-fault")
        if incident.kind == "structure":
            states += ["changed"] * incident.active
            if not dismissed or incident.source == "limit":
                chosen = incident.level in grades.levels
                level = incident.level if chosen else grades.level(incident.source)
        reasons.append({"text": incident.summary, "level": level, "incident": incident.id})
    ranks = {level: rank for rank, level in enumerate(grades.levels)}
    reasons.sort(key=lambda reason: -ranks.get(reason["level"] or "", -1))
    state = worst(states)
    grade = reasons[0]["level"] if reasons else None
    grade = grade or (grades.levels[0] if state == "normal" else None)
    texts = [f"{name}: {own}" for name, own in parts.items() if own not in ("normal", "changed")]
    for text in texts if parts else ["nothing that it sends has been assessed yet"]:
        reasons.append({"text": text, "level": None, "incident": None})
    return {
        "state": state,
        "grade": grade,
        "rank": ranks.get(grade or ""),
        "levels": list(grades.levels),
        "reasons": reasons[:_MOST_REASONS],
    }
