"""What a finding does to its cause's incident, and whether people are told of it."""

import secrets
from collections.abc import Iterator
from dataclasses import replace

from spanwise.monitoring.findings import Evidence, Finding, is_worse
from spanwise.monitoring.settings import Grades
from spanwise_edge.incidents.incident import AlarmFrame, EpisodeSummary, Incident, Mark, Measured

__all__ = ["Evidence", "Finding", "apply_finding", "level_of"]

# Ratios of severity, each to that of the last message. So a value that grows tenfold within
# minutes gives six messages at most, however many readings it takes.
_WORSE, _REOPENS, _MUCH_WORSE = 1.1, 1.25, 1.5
_PACE_S = 600
_MOST_EPISODES, _MOST_FRAMES, _MOST_CHANNELS = 100, 200, 32


def apply_finding(
    finding: Finding, old: Incident | None, grades: Grades, now: float
) -> Iterator[tuple[Incident, str | None]]:
    """Yield each incident to store, with its event or None. `old` is the cause's latest."""
    finding = replace(finding, level=level_of(finding, grades))
    mark = Mark(at=now, severity=Measured.of(finding).severity, level=finding.level)
    if old and old.status == "closed" and old.active and _is_new_frame(finding, old):
        # The verdict was on other frames, and a camera may send only when something moves.
        old.active, old.episodes[-1].cleared = False, finding.t
        yield old, None
    if old is None or (old.status == "closed" and not old.active):
        yield _opened(finding, mark), "opened"
        return
    old.level = old.level or level_of(old, grades)
    event = _event(old, finding, mark, grades)
    _record(old, finding, mark, grades)
    if event:
        old.status, old.verdict, old.told = "open", None, mark
        old.alerts += 1
    elif old.told.severity is None:
        old.told.severity = mark.severity
    yield old, event


def level_of(found: Finding | Incident, grades: Grades) -> str:
    """Return a finding's own level, or else that of its source or kind."""
    if found.level and found.level in grades.levels:
        return found.level
    if found.kind == "structure":
        return grades.level(found.source)
    return grades.sources.get(found.kind, grades.levels[1])


def _opened(finding: Finding, mark: Mark) -> Incident:
    measured, episode = Measured.of(finding), _episode(finding)
    named = ("structure", "cause", "kind", "source", "level", "task", "frame", "label")
    return Incident(
        id=secrets.token_hex(5),
        **{name: getattr(finding, name) for name in named},
        since=episode.since,
        opened=finding.t,
        latest=finding.t,
        summary=measured.summary,
        channels=finding.channels[:_MOST_CHANNELS],
        evidence=measured.evidence,
        first=measured,
        worst=measured,
        last=measured,
        episodes=[episode],
        frames=[_frame(finding, 1)] if finding.frame else [],
        revised=mark.model_copy(),
        told=mark,
    )


def _event(incident: Incident, finding: Finding, mark: Mark, grades: Grades) -> str | None:
    if not incident.active:
        return "recurred"
    ratio = _WORSE if mark.at - incident.told.at >= _PACE_S else _MUCH_WORSE
    ratio = _REOPENS if incident.status == "closed" else ratio
    return "worsened" if finding.worse or _exceeds(mark, incident.told, ratio, grades) else None


def _record(incident: Incident, finding: Finding, mark: Mark, grades: Grades) -> None:
    """Keep a finding as the first, the worst or the latest, and in its episode."""
    measured, new = Measured.of(finding), _episode(finding)
    # Findings with no size cannot be ranked, so the newest episode's describes the incident.
    is_unranked = not incident.active and finding.severity is incident.worst.severity is None
    if not incident.active:
        incident.active, incident.since, incident.latest = True, new.since, finding.t
        incident.episodes.append(new)
        incident.episode_count += 1
        if len(incident.episodes) > _MOST_EPISODES:
            mildest = min(incident.episodes[1:-1], key=lambda each: each.worst.severity or 0)
            incident.episodes.remove(mildest)
    episode = incident.episodes[-1]
    if finding.t >= incident.latest:
        incident.last, incident.latest, episode.latest = measured, finding.t, finding.t
    if finding.t == incident.first.t and is_worse(finding, incident.first.severity):
        incident.first = measured
    if _replaces(finding, episode.worst, grades):
        episode.worst = new.worst

    is_worst = is_unranked or _replaces(finding, incident.worst, grades)
    if is_worst:
        incident.worst = measured
        incident.summary, incident.evidence = measured.summary, measured.evidence
        incident.level, incident.frame, incident.label = finding.level, finding.frame, finding.label
    channels = dict.fromkeys([*incident.channels, *finding.channels])
    incident.channels = list(channels)[:_MOST_CHANNELS]

    is_new_frame = _is_new_frame(finding, incident)
    grown = is_new_frame or _exceeds(mark, incident.revised, _WORSE, grades)
    if finding.worse or (is_worst and grown):
        incident.revision += 1
        incident.worse_revision, incident.revised = incident.revision, mark.model_copy()
    elif is_new_frame:
        incident.revision += 1
    elif incident.revised.severity is None:
        incident.revised.severity = mark.severity
    if is_new_frame:
        incident.frames.append(_frame(finding, incident.revision))
        if len(incident.frames) > _MOST_FRAMES:
            spare = [each for each in incident.frames[1:-1] if each.frame != incident.frame]
            incident.frames.remove(min(spare, key=lambda each: each.score or 0))


def _replaces(finding: Finding, worst: Measured, grades: Grades) -> bool:
    """Return whether a finding is worse: by its level, or at the same level by its severity."""
    rise = _rise(finding.level, worst.level, grades)
    return rise > 0 if rise else is_worse(finding, worst.severity)


def _exceeds(mark: Mark, base: Mark, ratio: float, grades: Grades) -> bool:
    if _rise(mark.level, base.level, grades) > 0:
        return True
    return bool(mark.severity and base.severity and mark.severity >= ratio * base.severity)


def _rise(level: str | None, before: str | None, grades: Grades) -> int:
    if level in grades.levels and before in grades.levels:
        return grades.levels.index(level) - grades.levels.index(before)
    return 0


def _is_new_frame(finding: Finding, incident: Incident) -> bool:
    return bool(finding.frame) and all(each.frame != finding.frame for each in incident.frames)


def _episode(finding: Finding) -> EpisodeSummary:
    since = finding.t if finding.since is None else finding.since
    worst = Measured.of(replace(finding, evidence=()))
    return EpisodeSummary(since=since, latest=finding.t, worst=worst)


def _frame(finding: Finding, revision: int) -> AlarmFrame:
    score = Measured.of(finding).severity
    return AlarmFrame(
        frame=finding.frame or "", t=finding.t, label=finding.label, score=score, revision=revision
    )
