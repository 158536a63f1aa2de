"""Chooses what to draw of a structure: a range of time, its channels, and the marks on them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from spanwise.durations import DAY_S, HOUR_S
from spanwise.errors import BadInput, Conflict, NotFound
from spanwise.federation.orders.site import SiteSettings
from spanwise.monitoring.channels import sensor_of
from spanwise.monitoring.settings import Limit
from spanwise.node.pages.charts import LATEST_S, Chart, Mark
from spanwise.node.pages.formatting import current_zone, local, to_the_second
from spanwise.node.pages.language import _
from spanwise.node.pages.templating import url
from spanwise.settings import parse
from spanwise.structure_pages.channel_chart import STEPS, History, channel_chart, limits_on
from spanwise.structure_pages.source import Channel, Source

Period = Literal["hour", "day", "week", "month", "year", "all"]
_PERIODS_S: dict[Period, float] = {
    "hour": HOUR_S,
    "day": DAY_S,
    "week": 7 * DAY_S,
    "month": 31 * DAY_S,
    "year": 366 * DAY_S,
    "all": math.inf,
}
_MOST_MARKS = 300
_INCIDENT_CHANNELS = 3
_CLOSE_S = 60.0
_ENOUGH_STEPS = 30


@dataclass(frozen=True)
class Drawn:
    """One channel's chart over a range, or the `problem` that stands in its place."""

    channel: str
    start: float
    end: float
    chart: Chart | None = None
    problem: str | None = None
    notes: Sequence[str] = field(default_factory=list)


def moment(text: str) -> float:
    """Return the Unix seconds of a number, or of a date and time in the current zone."""
    try:
        t = float(text)
    except ValueError:
        try:
            typed = datetime.fromisoformat(text)
        except ValueError:
            raise BadInput(f"{text[:40]!r} is not a time such as 2026-03-01T12:00") from None
        t = typed.replace(tzinfo=typed.tzinfo or current_zone()).timestamp()
    if not abs(t) < LATEST_S:
        raise BadInput(f"{text[:40]!r} is not a time such as 2026-03-01T12:00")
    return t


def span(
    channel: Channel, period: Period, start: str | None, end: str | None, now: float
) -> tuple[float, float]:
    """Return the range that was asked for. A period ends now, unless that would show nothing."""
    length_s = _PERIODS_S[period]
    latest = now if channel.t is None else channel.t + 1
    high = moment(end) if end else now if now - length_s < latest < now else latest
    low = moment(start) if start else high - length_s
    if low >= high:
        raise BadInput("`from` must come before `to`")
    return low, high


def limits(source: Source) -> tuple[Limit, ...]:
    """Return the limits of the structure's gateway, or none if it does not share them."""
    with suppress(Conflict, BadInput):
        sections = {"limits": source.site().settings.get("limits", ())}
        return parse(SiteSettings, sections, "site settings").limits
    return ()


def draw(source: Source, channel: str, start: float, end: float, fit: bool = False) -> Drawn:
    """Draw a channel. With `fit`, the range starts no earlier than its data."""
    try:
        history = source.history(channel, start, end, STEPS)
    except (Conflict, NotFound) as error:
        return Drawn(channel, max(start, 0), end, problem=str(error))
    if fit and len(history.t):
        start = max(start, float(history.t[0]) - 1)
    return _drawn(source, channel, history, max(start, -LATEST_S), end)


def around(source: Source, incident: Any, now: float) -> Iterator[Drawn]:
    """Draw an incident's channels: the two minutes around its worst finding, and the trend."""
    names = [each.name for each in source.channels() if each.role != "camera"]
    named = [
        name
        for each in incident.channels
        for name in [n for n in names if each in (n, sensor_of(n))] or [each]
    ]
    (since, latest), worst = episodes(incident)[-1], incident.worst_t or incident.opened
    since = min(since, worst)  # the worst finding may be of an earlier episode
    for channel in named[:_INCIDENT_CHANNELS]:
        try:
            start, end = worst - _CLOSE_S, worst + _CLOSE_S
            if len((close := source.history(channel, start, end, STEPS)).t) >= _ENOUGH_STEPS:
                yield _drawn(source, channel, close, start, end)
            for margin_s in (HOUR_S, DAY_S, 14 * DAY_S):
                margin_s = max(margin_s, 2 * (latest - since))
                start, end = since - margin_s, max(min(latest + margin_s, now), latest + 1)
                if len((trend := source.history(channel, start, end, STEPS)).t) >= _ENOUGH_STEPS:
                    break
        except (BadInput, NotFound):
            continue
        except Conflict as error:
            yield Drawn(channel, since, latest, problem=str(error))
            return
        if len(trend.t):
            start = max(start, min(float(trend.t[0]), since) - 1)
            yield _drawn(source, channel, trend, start, end)


def _drawn(source: Source, channel: str, history: History, start: float, end: float) -> Drawn:
    band, notes = source.outlook(channel, history) if len(history.t) else (None, [])
    own = limits_on(limits(source), source.name, channel, history.unit)
    marks = [*event_marks(source.events()), *incident_marks(source.incidents(_MOST_MARKS), channel)]
    chart = channel_chart(channel, history, start, end, own, band, marks)
    return Drawn(channel, start, end, chart, notes=notes)


def event_margin_s(gateway: str | None) -> float:
    """Return how much to draw each side of an event. The cloud has only hourly values."""
    return 30 if gateway is None else 12 * HOUR_S


def episodes(incident: Any) -> list[tuple[float, float]]:
    """Return the start and end of each known stretch in which an incident's cause was present."""
    spans = [(since, latest) for since, latest, _ in incident.episode_spans]
    return spans or [(incident.since or incident.opened, incident.latest or incident.opened)]


def began(incident: Any) -> float:
    """Return when an incident's cause first came. Its `since` is of the latest episode alone."""
    return min(incident.opened, episodes(incident)[0][0])


def incident_marks(incidents: Iterable[Any], channel: str) -> Iterator[Mark]:
    """Yield a mark for each episode of the incidents that concern a channel."""
    for incident in incidents:
        if not {channel, sensor_of(channel)} & set(incident.channels):
            continue
        colour = "alarm" if incident.kind == "structure" else "warning"
        spans = episodes(incident)
        if incident.active and not incident.is_event:
            spans[-1] = spans[-1][0], math.inf
        for start, end in spans:
            text = f"{to_the_second(start)}: {local(incident.summary)}"
            yield Mark(start, end, text, colour, url("/incidents/{}", incident.id))


def event_marks(events: Iterable[Any]) -> Iterator[Mark]:
    for event in events:
        text = _("Event at {time}", time=to_the_second(event.start))
        yield Mark(event.start, event.end, text, "c1")
