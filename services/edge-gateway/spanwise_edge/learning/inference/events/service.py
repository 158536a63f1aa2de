"""Follows the events of every response task: it warns during each, and judges it afterwards."""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import cast

import numpy as np

from spanwise.errors import BadInput
from spanwise.federation.task_store import TaskState
from spanwise.federation.tasks.response import ResponseModel
from spanwise.monitoring.findings import Evidence, Finding
from spanwise.signals.types import Measurement, Record
from spanwise_edge.archive import Archive
from spanwise_edge.incidents import store
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.learning.inference.events.capture import Capture
from spanwise_edge.learning.inference.events.forecast import Forecast
from spanwise_edge.learning.inference.served_models import ServedModels
from spanwise_edge.learning.models.response import events
from spanwise_edge.learning.models.response.events import Event, from_rest, misfit, peaks

log = logging.getLogger(__name__)
_NEWS_S = 7 * 86_400
"""An older event that turns up in stored history is learned from, and pages nobody."""


def limit_cause(task: str) -> str:
    return f"response:{task}:limit"


def departure_cause(task: str) -> str:
    return f"response:{task}:departure"


def over_limit(
    task: str, settings: ResponseModel, event: Event, record: Record, forecast: Forecast | None
) -> Finding | None:
    """Return a finding if the predicted or the measured peak passes a limit. Either figure is
    enough: the response sensor may be dead, and the model may be wrong."""
    model = f"{task} version {forecast.version}" if forecast else None
    texts, evidence, severity = [], [], 0.0
    for index, (channel, measured) in enumerate(
        zip(settings.outputs, _measured(settings, record), strict=True)
    ):
        found = {
            "predicted": float(peaks(forecast.response[index])) if forecast else None,
            "measured": None if measured is None else float(peaks(measured)),
        }
        if channel.limit and any(peak and peak > channel.limit for peak in found.values()):
            both = ", ".join(f"{how} {peak:.3g}" for how, peak in found.items() if peak is not None)
            texts.append(
                f"{channel.name} passes its limit of {channel.limit:g} {channel.unit}: {both}"
            )
            expected, observed = found.values()
            severity = max(severity, max(expected or 0, observed or 0) / channel.limit)
            evidence.append(Evidence(channel.name, expected, observed, channel.unit, model=model))
    if not texts:
        return None
    finding = _finding(limit_cause(task), event, texts, evidence, forecast, "limit")
    return replace(finding, severity=severity)


def departures(task: str, event: Event, record: Record, forecast: Forecast) -> Finding | None:
    """Return a finding if a measured response misfits its forecast by more than is usual."""
    settings, usual = forecast.settings, forecast.usual_misfit()
    texts, evidence = [], []
    for index, measured in enumerate(_measured(settings, record)):
        if usual is None or measured is None:
            continue
        name, found = settings.outputs[index].name, misfit(measured, forecast.response[index])
        if found > usual[index]:
            texts.append(
                f"{name} departs from its predicted response by {found:.0%}, "
                f"where up to {usual[index]:.0%} is usual"
            )
            model = f"{task} version {forecast.version}"
            evidence.append(
                Evidence(name, float(usual[index]), float(found), "misfit", model=model)
            )
    if not texts:
        return None
    finding = _finding(departure_cause(task), event, texts, evidence, forecast, "response")
    return replace(finding, severity=max(each.observed or 0 for each in evidence))


def is_whole(settings: ResponseModel, record: Record) -> bool:
    """Return whether every channel was recorded, and moves."""
    try:
        samples = from_rest(record, (*settings.inputs, *settings.outputs), settings.rate_hz)
    except BadInput:
        return False
    return bool((np.nanmax(samples, axis=1) > np.nanmin(samples, axis=1)).all())


def _measured(settings: ResponseModel, record: Record) -> Iterator[np.ndarray | None]:
    for channel in settings.outputs:
        values = None
        with suppress(BadInput):
            [values] = from_rest(record, [channel], settings.rate_hz, most_missing=1)
        yield values


def _finding(
    cause: str,
    event: Event,
    texts: list[str],
    evidence: list[Evidence],
    forecast: Forecast | None,
    source: str,
) -> Finding:
    if forecast and forecast.beyond_training():
        texts = [*texts, "the event is beyond anything that the model was trained on"]
    summary = "; ".join(texts)
    return Finding(
        event.structure,
        cause,
        "structure",
        event.end,
        summary,
        tuple(evidence),
        source,
        since=event.start,
    )


class EventService:
    """Captures the events of every response task, and raises their incidents."""

    def __init__(self, archive: Archive, incidents: Incidents, models: ServedModels) -> None:
        self._archive = archive
        self._incidents = incidents
        self._models = models
        self._captures: dict[tuple[str, ResponseModel, str], Capture] = {}
        self._live: set[int] = set()
        self._lock = threading.Lock()

    def arrived(self, state: TaskState, items: Sequence[Measurement]) -> None:
        blocks: dict[str, list[Record]] = defaultdict(list)
        for item in items:
            if isinstance(item.value, Record):
                blocks[item.structure].append(item.value)
        with self._lock:
            for structure, records in blocks.items():
                capture = self._capture(state, structure)
                capture.note(records)
                capture.scan(min(r.start for r in records), max(r.end for r in records))
                self._follow(state, capture, live=True)

    def tick(self, state: TaskState) -> bool:
        """Finish events that are over, and return whether there is history left to scan."""
        behind = False
        known = {
            sensor.structure for sensor in self._archive.sensors() if sensor.kind == "vibration"
        }
        for structure in sorted(known.intersection(state.task.structures or known)):
            with self._lock:
                capture = self._capture(state, structure)
                behind |= capture.catch_up()
                self._follow(state, capture, live=False)
                self._heed_verdict(state.name, structure)
        return behind

    def _capture(self, state: TaskState, structure: str) -> Capture:
        key = (state.name, cast(ResponseModel, state.task.model), structure)
        if key not in self._captures:
            self._captures[key] = Capture(self._archive, *key)
        return self._captures[key]

    def _follow(self, state: TaskState, capture: Capture, live: bool) -> None:
        """Warn of each open event, or close it. Closing one can uncover the next in its range."""
        seen: set[int] = set()
        while waiting := [event for event in capture.open_events() if event.id not in seen]:
            opened = waiting[0]
            seen.add(opened.id)
            event, over = capture.outcome(opened)
            if live:
                self._live.add(opened.id)
            is_news = opened.id in self._live or self._archive.clock() - event.end < _NEWS_S
            if over:
                capture.close(opened, self._judge(state, event, is_news))
                self._live.discard(opened.id)
            elif live:
                self._warn(state, event)

    def _warn(self, state: TaskState, event: Event) -> tuple[Record | None, Forecast | None]:
        settings = cast(ResponseModel, state.task.model)
        record, forecast = events.record(self._archive, settings, event), None
        if record is None:
            return None, None
        try:
            if loaded := self._models.get(state):
                forecast = Forecast.of(loaded, event.structure, record)
        except BadInput as error:
            log.info("%s cannot predict for %s: %s", state.name, event.structure, error)
        if finding := over_limit(state.name, settings, event, record, forecast):
            self._incidents.raise_cause(finding)
        return record, forecast

    def _judge(self, state: TaskState, event: Event, is_news: bool) -> Event:
        """Return a finished event in its final state.

        One that departs is not trained on, or the model would take damage for normal.
        """
        settings, task = cast(ResponseModel, state.task.model), state.name
        if is_news:
            record, forecast = self._warn(state, event)
            self._incidents.clear_cause(event.structure, limit_cause(task), event.end)
        else:
            record, forecast = events.record(self._archive, settings, event), None
        if event.state != events.LEARNED or record is None or not is_whole(settings, record):
            return replace(event, state=events.INCOMPLETE)
        if forecast is None or forecast.usual_misfit() is None:
            return event
        if finding := departures(task, event, record, forecast):
            self._incidents.raise_cause(replace(finding, worse=True))
            return replace(event, state=events.DEPARTED)
        self._incidents.clear_cause(event.structure, departure_cause(task), event.end)
        return event

    def _heed_verdict(self, task: str, structure: str) -> None:
        """Clear a departure whose verdict blames no damage, since the next event may be years away.

        If it was a false alarm, its events are trained on.
        """
        cause = departure_cause(task)
        with self._archive.database.read() as db:
            incident = store.latest(db, structure, cause)
        if not incident or not incident.active or incident.verdict in (None, "confirmed"):
            return
        for event in events.stored_events(self._archive, task, structure):
            accepted = incident.verdict == "false-alarm" and event.start >= incident.since
            if accepted and event.state == events.DEPARTED:
                events.put(self._archive, task, replace(event, state=events.LEARNED))
        self._incidents.clear_cause(structure, cause)
