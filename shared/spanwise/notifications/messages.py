"""Every word that a message to people holds, in the language of their route."""

from collections.abc import Sequence
from typing import NamedTuple

from spanwise.node.pages.formatting import local, when
from spanwise.node.pages.language import _
from spanwise.notifications.events import TEST, Event
from spanwise.signals.display import duration

TEST_SUMMARY = "This is a test from Spanwise. Nothing is wrong, and nothing needs doing."
_LONGEST_SUMMARY = 1000
_LISTED = 10
"""Incidents in one grouped message. Chat services refuse long ones."""


class Message(NamedTuple):
    title: str
    body: str


def single(event: Event, now: float) -> Message:
    """Return a message that says what, where, how much and since when."""
    incident, zone = event.incident, event.time_zone
    if event.event == TEST:
        return Message(_title(event), f"{local(incident['summary'])}\n{event.link}")
    lines = [local(incident["summary"][:_LONGEST_SUMMARY], zone)]
    latest = incident.get("last", incident)["summary"]
    if latest != incident["summary"]:
        lines.append(_("Latest: {summary}").format(summary=local(latest, zone)))
    since = incident.get("since") or incident["opened"]
    age = local(duration(now - since))
    lines.append(_("Since {time} ({age} ago).", time=when(since, zone=zone), age=age))
    if not incident["active"]:
        lines.append(_("The cause is no longer measured."))
    if event.by:
        lines.append(_("By {name}.").format(name=event.by))
    lines.append(_("Incident {id} at {node}.").format(id=incident["id"], node=event.gateway))
    return Message(_title(event), "\n".join([*lines, event.link or ""]).rstrip())


def grouped(events: Sequence[Event]) -> Message:
    """Return one message for a storm of incidents, given the most serious first."""
    lines = []
    for event in events[:_LISTED]:
        incident = event.incident
        since = when(incident.get("since") or incident["opened"], zone=event.time_zone)
        summary = local(incident["summary"], event.time_zone)[:200]
        text = _("{title}: {summary}, since {time}")
        lines.append(text.format(title=_title(event), summary=summary, time=since))
        lines += [event.link] if event.link else []
    if rest := events[_LISTED:]:
        names = list(dict.fromkeys(event.incident["structure"] for event in rest))
        shown = ", ".join(names[:_LISTED] + ["…"] * bool(names[_LISTED:]))
        lines.append(_("And {count} more, on {names}.").format(count=len(rest), names=shown))
    title = _("{count} incidents, led by {title}")
    return Message(title.format(count=len(events), title=_title(events[0])), "\n".join(lines))


def _title(event: Event) -> str:
    steps = {
        "opened": _("new incident"),
        "worsened": _("has got worse"),
        "recurred": _("has come back"),
        "cleared": _("has cleared"),
        "acknowledged": _("acknowledged"),
        "closed": _("closed"),
        "withdrawn": _("verdict withdrawn"),
        "unacknowledged": _("still not acknowledged"),
        "test": _("test message"),
    }
    incident = event.incident
    title = _("[{level}] {structure}: {step}").format(
        level=local(incident["level"]), structure=incident["structure"], step=steps[event.event]
    )
    return " ".join(title.split())[:250]  # it becomes a mail's header, and a node chose its words
