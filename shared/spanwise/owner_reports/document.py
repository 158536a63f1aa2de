"""Writes a report as one file of HTML, which holds its styles and charts and loads nothing."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment
from markupsafe import Markup

from spanwise.errors import NotFound
from spanwise.node.pages import language
from spanwise.node.pages.formatting import TONES, current_zone, in_zone, tone
from spanwise.node.pages.templating import environment
from spanwise.owner_reports.contents import ChannelRow, Section, Subject
from spanwise.owner_reports.request import ReportRequest
from spanwise.signals import display
from spanwise.structure_pages.channel_chart import limit_text
from spanwise.structure_pages.drawing import began, event_margin_s
from spanwise.version import __version__

POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'"
"""The Content Security Policy of a report."""


def report(subjects: Sequence[Subject], asked: ReportRequest, now: float) -> str:
    """Return the report on an event, on the one structure that was named, or on a fleet."""
    with language.using(asked.language or language.current()):
        if asked.event:
            return _on_event(subjects, asked, now)
        if asked.structure:
            [subject] = subjects
            with in_zone(asked.time_zone or subject.place.time_zone):
                return on_structure(Section(subject, *asked.period(current_zone(), now)), now)
        return _on_fleet(subjects, asked, now)


def on_structure(section: Section, now: float, remarks: Sequence[str] = ()) -> str:
    """Return one structure's report, in the current language and time zone."""
    return _render("structure_report.html", s=section, now=now, remarks=remarks)


def _on_fleet(subjects: Sequence[Subject], asked: ReportRequest, now: float) -> str:
    """Return the report on a fleet, the worst first. Each structure has its own midnight."""
    lines, parts = [], []
    for number, subject in enumerate(sorted(subjects, key=_worst_first), 1):
        with in_zone(asked.time_zone or subject.place.time_zone):
            section = Section(subject, *asked.period(current_zone(), now))
            macros: Any = _templates().get_template("report_parts.html").module
            lines.append(macros.fleet_line(section, number))
            parts.append(macros.fleet_part(section, number))
    zones = {subject.place.time_zone for subject in subjects}
    with in_zone(asked.time_zone or (zones.pop() if len(zones) == 1 else None)):
        start, end = asked.period(current_zone(), now)
        return _render("fleet_report.html", lines=lines, parts=parts, start=start, end=end, now=now)


def _worst_first(subject: Subject) -> tuple[int, str]:
    status = subject.status
    return TONES.index(tone(status.state, status.rank, status.levels)), subject.name


def _on_event(subjects: Sequence[Subject], asked: ReportRequest, now: float) -> str:
    for subject in subjects:
        for event in (each for each in subject.events(None) if each.id == asked.event):
            margin_s = event_margin_s(subject.gateway)
            end = max(min(event.end + margin_s, now), event.end)
            with in_zone(asked.time_zone or subject.place.time_zone):
                section = Section(subject, event.start - margin_s, end)
                return _render("event_report.html", s=section, event=event, now=now)
    raise NotFound(f"there is no event {asked.event!r}")


def _render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)


@cache
def _templates() -> Environment:
    templates = environment("spanwise.owner_reports")
    sheets = files("spanwise.node.pages") / "static/pages.css", files(__package__) / "report.css"
    templates.globals.update(
        styles=Markup("".join(sheet.read_text("utf-8") for sheet in sheets)),
        policy=POLICY,
        release=__version__,
        began=began,
        longest=_longest,
        rare=_rare,
        strongest=_strongest,
    )
    templates.filters.update(limit_text=limit_text, change=_change, floored=_floored)
    return templates


def _change(value: float, unit: str) -> str:
    return f"{'+' if value > 0 else ''}{display.amount(float(f'{value:.3g}'), unit)}"


def _floored(share: float | None) -> float | None:
    """Round a share down to a thousandth, so that only a whole period reads as 100%."""
    return None if share is None else math.floor(1000 * share + 1e-9) / 1000


def _longest(gaps: Sequence[tuple[float, float]], count: int) -> list[tuple[float, float]]:
    return sorted(sorted(gaps, key=lambda gap: gap[0] - gap[1])[:count])


def _rare(rows: Iterable[ChannelRow]) -> dict[str, list[str]]:
    """Return the names of the channels that are seldom measured, by their spacing in words."""
    names: dict[str, list[str]] = {}
    for row in rows:
        if row.rare_s:  # a duration is rounded down, and a logger may wake a little early
            names.setdefault(display.duration(1.02 * row.rare_s), []).append(row.channel.name)
    return names


def _strongest(events: Sequence[Any]) -> list[Any]:
    return sorted(events, key=lambda event: (event.extreme, event.velocity_mm_s or 0), reverse=True)
