"""What a finding does to its cause's incident: open it, renew it, or only move its time on."""

from collections.abc import Iterator

from spanwise.monitoring.findings import Evidence, Finding
from spanwise_edge.incidents.incident import Incident

__all__ = ["Evidence", "Finding", "apply_finding"]


def apply_finding(finding: Finding, old: Incident | None) -> Iterator[tuple[Incident, str | None]]:
    """Yield each incident to store, with its event or None. `old` is the cause's latest.

    An incident that is yielded with no event, and is still active, has only been seen again.
    """
    # Closing an incident whose cause is still there must not page everyone again. A camera
    # may send only when something moves, though, so there each new frame is news.
    news = finding.worse or (old and old.status == "closed" and finding.frame != old.frame)
    if old and old.active and not news:
        if old.status != "closed" and finding.t > old.latest:
            old.latest = finding.t
            yield old, None
        return
    incident = Incident.of(finding)
    if old and old.status != "closed":
        incident.id, incident.opened, incident.history = old.id, old.opened, old.history
        if old.active:
            incident.since = old.since
        yield incident, "worsened" if old.active else "recurred"
        return
    if old and old.active:
        old.active = False
        yield old, None
    yield incident, "opened"
