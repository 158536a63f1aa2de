"""Charts of the fleet's grades, incidents and accuracy over months and years."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from spanwise.pages import axes, charts
from spanwise.pages.charts import Chart, Series
from spanwise.pages.standing import TONES
from spanwise.store.database import Connection
from spanwise.tasks.merge import DAY_S
from spanwise_cloud import reported
from spanwise_cloud.pages import history

Period = Literal["month", "year", "five-years"]

_NAMES = {"unknown": "not judged"}
_BARS: dict[Period, tuple[int, int, str]] = {
    "month": (30, 1, "day"),
    "year": (52, 7, "week"),
    "five-years": (65, 28, "four weeks"),
}
_KINDS = {"structure": "c0", "sensor": "c2", "system": "c5"}


def grades(
    db: Connection, sees: reported.Sees, period: Period, now: float, structure: str | None = None
) -> Chart:
    edges, (count, _, bar) = _edges(period, now), _BARS[period]
    daily = history.tone_counts(db, sees, range(edges[0], edges[-1]), structure)
    daily = daily.reshape(len(TONES), count, -1)
    means = daily.sum(axis=2) / np.maximum(daily.any(axis=0).sum(axis=1), 1)
    layers = {
        (_NAMES.get(tone, tone), str(tone)): row for tone, row in zip(TONES, means, strict=True)
    }
    title = "Structures by their worst grade of the day"
    if structure:
        title = f"Its worst grade of the day, as shares of each {bar}"
    elif bar != "day":
        title += f", averaged over each {bar}"
    return charts.stacked(title, edges * DAY_S, layers)


def incidents(found: Sequence[reported.Incident], period: Period, now: float) -> Chart:
    edges = _edges(period, now) * DAY_S
    layers = {
        (kind, colour): np.histogram([i.opened for i in found if i.kind == kind], edges)[0]
        for kind, colour in _KINDS.items()
    }
    return charts.stacked(f"Incidents opened in each {_BARS[period][2]}", edges, layers)


def accuracy(db: Connection, period: Period, now: float) -> Chart | None:
    edges, series = _edges(period, now), []
    for index, (task, rows) in enumerate(history.daily_scores(db, int(edges[0])).items()):
        days, scores = np.transpose(rows)
        series.append(Series(task, (days + 0.5) * DAY_S, scores, "dots", charts.colour(index)))
    whole_period = axes.times(edges[0] * DAY_S, edges[-1] * DAY_S)
    title = "Accuracy of the stable version (mean recall, or R²)"
    return charts.plot(title, "UTC", series, lambda *_: whole_period)


def _edges(period: Period, now: float) -> np.ndarray:
    """In days since 1970. The last bar ends with today."""
    count, days, _ = _BARS[period]
    return int(now // DAY_S) + 1 + days * np.arange(-count, 1)
