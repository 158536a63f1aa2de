"""Five years of grades and accuracy, and their charts. Reports hold only the present."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Literal

import numpy as np
import sqlalchemy as sa

from spanwise.federation import task_store
from spanwise.federation.tasks.merge import DAY_S
from spanwise.node.loops import Loop
from spanwise.node.pages import charts
from spanwise.node.pages.charts import Chart, Series
from spanwise.node.pages.formatting import TONES, local
from spanwise.node.pages.language import _
from spanwise.node.store import state
from spanwise.node.store.database import Clock, Connection, Database, upsert
from spanwise.node.store.schema import metadata
from spanwise_cloud import reported
from spanwise_cloud.incidents import STALE_S
from spanwise_cloud.reported import stable_score

# A row only for a day on which the structure's tone changed. `last` holds until the next row.
tones = sa.Table(
    "structure_tones",
    metadata,
    sa.Column("gateway", sa.Text, primary_key=True),
    sa.Column("structure", sa.Text, primary_key=True),
    sa.Column("day", sa.Integer, primary_key=True),
    sa.Column("worst", sa.Text, nullable=False),
    sa.Column("last", sa.Text, nullable=False),
)

scores = sa.Table(
    "daily_scores",
    metadata,
    sa.Column("task", sa.Text, primary_key=True),
    sa.Column("day", sa.Integer, primary_key=True),
    sa.Column("score", sa.Double, nullable=False),
)

KEPT_DAYS = 1830
_EVERY_S = 60.0
_NOTED = "history/noted"
_RETIRED = "retired"
_ORDER = (*TONES, _RETIRED)

Period = Literal["month", "year", "five-years"]
_NAMES = {"unknown": "not judged"}
_BARS: dict[Period, tuple[int, int]] = {"month": (30, 1), "year": (52, 7), "five-years": (65, 28)}
"""How many bars a period has, and how many days each."""

_KINDS = {"structure": "c0", "sensor": "c2", "system": "c5"}


def recording(database: Database, clock: Clock) -> Loop:
    def step() -> float:
        with database.write() as db:
            note(db, clock())
        return _EVERY_S

    return Loop("history", step)


def note(db: Connection, now: float) -> None:
    today, noted = int(now // DAY_S), state.get(db, _NOTED, now)
    state.put(db, _NOTED, now)  # first, so that replicas take turns
    if now - noted > STALE_S:  # while the cloud was away, nothing was known to be good
        lapsed = [key for key, row in _latest(db).items() if row.last == "good"]
        _change(db, int((noted + STALE_S) // DAY_S), dict.fromkeys(lapsed, "unknown"))
    structures = reported.structures(db, now, reported.everything)
    present = {(each.gateway, each.structure): each.tone for each in structures}
    _change(db, today, dict.fromkeys(_latest(db), _RETIRED) | present)
    for task in task_store.every(db):
        if (score := stable_score(db, task)["score"]) is not None:
            upsert(db, scores, {"task": task.name, "day": today, "score": score})
    if noted // DAY_S != today:
        _forget(db, today - KEPT_DAYS)


def tone_counts(
    db: Connection, sees: reported.Sees, days: range, structure: str | None = None
) -> np.ndarray:
    """Count, for each of `TONES` and each day, the structures whose worst of the day it was."""
    query = tones.select().where(tones.c.day < days.stop).order_by(*tones.primary_key)
    rows = db.execute(query if structure is None else query.filter_by(structure=structure))
    counts = np.zeros((len(_ORDER), len(days)), int)  # the last row: retired, or not yet reported
    for key, changes in groupby(rows, lambda row: row[:2]):
        if sees(key[0]):
            daily = np.full(len(days), len(TONES))
            for day, worst, last in (row[2:] for row in changes):
                daily[max(day - days.start, 0) :] = _ORDER.index(last)
                if day in days:
                    daily[day - days.start] = _ORDER.index(worst)
            counts[daily, np.arange(len(days))] += 1
    return counts[:-1]


def daily_scores(db: Connection, first_day: int) -> dict[str, list[tuple[int, float]]]:
    query = scores.select().where(scores.c.day >= first_day).order_by(*scores.primary_key)
    by_task = groupby(db.execute(query), lambda row: row.task)
    return {task: [(row.day, row.score) for row in rows] for task, rows in by_task}


def _change(db: Connection, day: int, present: Mapping[tuple[str, str], str]) -> None:
    latest = _latest(db)
    for (gateway, structure), tone in present.items():
        before = latest.get((gateway, structure))
        if before is None or before.last != tone:
            earlier = tone if before is None else before.last if before.day < day else before.worst
            latest_day = max(day, before.day) if before else day  # a clock may step back
            key = {"gateway": gateway, "structure": structure, "day": latest_day}
            upsert(db, tones, key | {"worst": min(tone, earlier, key=_ORDER.index), "last": tone})


def _last_days(until: int | None = None) -> sa.Select:
    query = sa.select(tones.c.gateway, tones.c.structure, sa.func.max(tones.c.day))
    query = query.group_by(tones.c.gateway, tones.c.structure)
    return query if until is None else query.where(tones.c.day < until)


def _latest(db: Connection) -> dict[tuple[str, str], sa.Row]:
    query = tones.select().where(sa.tuple_(*tones.primary_key).in_(_last_days()))
    return {(row.gateway, row.structure): row for row in db.execute(query)}


def _forget(db: Connection, first_day: int) -> None:
    """But for the row that says how each structure stood on the first day."""
    superseded = sa.tuple_(*tones.primary_key).not_in(_last_days(first_day).correlate(None))
    db.execute(tones.delete().where(tones.c.day < first_day, superseded))
    db.execute(scores.delete().where(scores.c.day < first_day))


def grades(
    db: Connection, sees: reported.Sees, period: Period, now: float, structure: str | None = None
) -> Chart:
    edges, count, bar = _edges(period, now), _BARS[period][0], _bar(period)
    daily = tone_counts(db, sees, range(edges[0], edges[-1]), structure)
    daily = daily.reshape(len(TONES), count, -1)
    means = daily.sum(axis=2) / np.maximum(daily.any(axis=0).sum(axis=1), 1)
    layers = {
        (local(_NAMES.get(tone, tone)), str(tone)): row
        for tone, row in zip(TONES, means, strict=True)
    }
    title = _("Structures by their worst grade of the day")
    if structure:
        title = _("Its worst grade of the day, as shares of each {bar}", bar=bar)
    elif period != "month":
        title = _("{title}, averaged over each {bar}", title=title, bar=bar)
    return charts.stacked(title, edges * DAY_S, layers)


def incidents(found: Sequence[reported.ReportedIncident], period: Period, now: float) -> Chart:
    edges = _edges(period, now) * DAY_S
    layers = {
        (local(kind), colour): np.histogram([i.opened for i in found if i.kind == kind], edges)[0]
        for kind, colour in _KINDS.items()
    }
    return charts.stacked(_("Incidents opened in each {bar}", bar=_bar(period)), edges, layers)


def accuracy(db: Connection, period: Period, now: float) -> Chart | None:
    edges, series = _edges(period, now), []
    for index, (task, rows) in enumerate(daily_scores(db, int(edges[0])).items()):
        days, scores = np.transpose(rows)
        series.append(Series(task, (days + 0.5) * DAY_S, scores, "dots", charts.colour(index)))
    whole_period = charts.times(edges[0] * DAY_S, edges[-1] * DAY_S)
    title = _("Accuracy of the stable version (mean recall, or R²)")
    return charts.plot(title, "UTC", series, lambda low, high: whole_period)


def _bar(period: Period) -> str:
    return {"month": _("day"), "year": _("week"), "five-years": _("four weeks")}[period]


def _edges(period: Period, now: float) -> np.ndarray:
    """In days since 1970. The last bar ends with today."""
    count, days = _BARS[period]
    return int(now // DAY_S) + 1 + days * np.arange(-count, 1)
