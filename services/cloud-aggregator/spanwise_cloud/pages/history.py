"""Five years of grades, incidents and accuracy, kept by the day, and their charts."""

from collections.abc import Mapping
from itertools import groupby
from typing import Literal

import numpy as np
import sqlalchemy as sa

from spanwise.durations import DAY_S
from spanwise.federation import task_store
from spanwise.federation.report_types import IncidentReport
from spanwise.node.loops import Loop
from spanwise.node.pages import charts
from spanwise.node.pages.charts import Chart, Series
from spanwise.node.pages.formatting import TONES, local
from spanwise.node.pages.language import _
from spanwise.node.store import state
from spanwise.node.store.database import Clock, Connection, Database, upsert
from spanwise.node.store.schema import metadata
from spanwise.node.store.schema import reports as stored
from spanwise_cloud import reported
from spanwise_cloud.incidents import STALE_S
from spanwise_cloud.reported import stable_score

# `worst` has one byte for each day up to `day`, on which the tone last changed. `last` has held
# since. Both give a tone by its place in `_ORDER`.
tones = sa.Table(
    "daily_grades",
    metadata,
    sa.Column("gateway", sa.Text, primary_key=True),
    sa.Column("structure", sa.Text, primary_key=True),
    sa.Column("day", sa.Integer, nullable=False),
    sa.Column("last", sa.Integer, nullable=False),
    sa.Column("worst", sa.LargeBinary, nullable=False),
)

openings = sa.Table(
    "incident_days",
    metadata,
    sa.Column("gateway", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("day", sa.BigInteger, nullable=False),
    sa.Index("incidents_by_day", "kind", "day", "gateway"),
)
_ITS_REPORT = (
    (stored.c.kind == IncidentReport.KIND)
    & (stored.c.origin == openings.c.gateway)
    & (stored.c.key == openings.c.key)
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
_ORDER = (*TONES, "retired")
_UNKNOWN, _GOOD, _RETIRED = map(_ORDER.index, ("unknown", "good", "retired"))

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
        lapsed = [key for key, last in _latest(db).items() if last == _GOOD]
        _change(db, int((noted + STALE_S) // DAY_S), dict.fromkeys(lapsed, _UNKNOWN))
    structures = reported.each_structure(db, now, reported.everything)
    present = {(each.gateway, each.structure): _ORDER.index(each.tone) for each in structures}
    _change(db, today, dict.fromkeys(_latest(db), _RETIRED) | present)
    _note_openings(db)
    for task in task_store.every(db):
        if (score := stable_score(db, task)["score"]) is not None:
            upsert(db, scores, {"task": task.name, "day": today, "score": score})
    if noted // DAY_S != today:
        _forget(db, today - KEPT_DAYS)


def tone_counts(
    db: Connection, sees: reported.Sees, days: range, structure: str | None = None
) -> np.ndarray:
    """Count, for each of `TONES` and each day, the structures whose worst of the day it was."""
    query = tones.select() if structure is None else tones.select().filter_by(structure=structure)
    rows = [row for row in db.execute(query) if sees(row.gateway)]
    daily = np.full((len(rows), len(days)), _RETIRED, np.uint8)  # or not yet reported
    for own, (*_names, day, last, worst) in zip(daily, rows, strict=True):
        stop = day + 1 - days.start
        start = stop - len(worst)
        own[max(stop, 0) :] = last
        known = own[max(start, 0) : max(stop, 0)]
        known[:] = np.frombuffer(worst, np.uint8)[max(-start, 0) :][: len(known)]
    return np.array([(daily == tone).sum(axis=0, dtype=np.int32) for tone in range(len(TONES))])


def incident_counts(
    db: Connection, sees: reported.Sees, edges: np.ndarray
) -> dict[str, np.ndarray]:
    """Count the incidents of each kind that opened between each two of `edges`, in days."""
    query = sa.select(openings.c.day, sa.func.count()).group_by(openings.c.day)
    query = query.where(openings.c.day.between(int(edges[0]), int(edges[-1]) - 1))
    gateways = db.scalars(sa.select(openings.c.gateway).distinct()).all()
    if len(seen := list(filter(sees, gateways))) < len(gateways):
        query = query.where(openings.c.gateway.in_(seen))
    counts = {}
    for kind in _KINDS:
        by_day = dict(db.execute(query.where(openings.c.kind == kind)).all())
        counts[kind] = np.histogram(list(by_day), edges, weights=list(by_day.values()))[0]
    return counts


def daily_scores(db: Connection, first_day: int) -> dict[str, list[tuple[int, float]]]:
    query = scores.select().where(scores.c.day >= first_day).order_by(*scores.primary_key)
    by_task = groupby(db.execute(query), lambda row: row.task)
    return {task: [(row.day, row.score) for row in rows] for task, rows in by_task}


def _change(db: Connection, day: int, present: Mapping[tuple[str, str], int]) -> None:
    """Note the tones that differ from the last. A retired structure counts on its last day only
    if it had a bad grade on that day."""
    latest = _latest(db)
    for (gateway, structure), tone in present.items():
        if latest.get((gateway, structure)) == tone:
            continue
        key = {"gateway": gateway, "structure": structure}
        worst, until = bytes([tone]), day
        if before := db.execute(tones.select().filter_by(**key)).first():
            until = max(day, before.day)  # a clock may step back
            worst = before.worst + bytes([before.last]) * min(until - before.day, KEPT_DAYS)
        today = tone if tone == _RETIRED and worst[-1] >= _UNKNOWN else min(tone, worst[-1])
        worst = worst[-KEPT_DAYS:-1] + bytes([today])
        upsert(db, tones, key | {"day": until, "last": tone, "worst": worst})


def _latest(db: Connection) -> dict[tuple[str, str], int]:
    rows = db.execute(sa.select(tones.c.gateway, tones.c.structure, tones.c.last))
    return {(gateway, structure): last for gateway, structure, last in rows}


def _note_openings(db: Connection) -> None:
    """Note each incident that is new. One that cannot be read is a fault of the system."""
    query = sa.select(stored.c.origin, stored.c.key, stored.c.body, stored.c.received)
    query = query.filter_by(kind=IncidentReport.KIND).where(~sa.exists().where(_ITS_REPORT))
    rows = []
    for gateway, key, body, received in db.execute(query):
        found = IncidentReport.read(body | {"id": key})
        kind, opened = (found.kind, found.opened) if found else ("system", received)
        rows.append({"gateway": gateway, "key": key, "kind": kind, "day": int(opened // DAY_S)})
    if rows:
        db.execute(openings.insert(), rows)


def _forget(db: Connection, first_day: int) -> None:
    db.execute(tones.delete().where(tones.c.day < first_day, tones.c.last == _RETIRED))
    db.execute(openings.delete().where(openings.c.day < first_day, ~sa.exists().where(_ITS_REPORT)))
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


def incidents(db: Connection, sees: reported.Sees, period: Period, now: float) -> Chart:
    edges = _edges(period, now)
    counts = incident_counts(db, sees, edges)
    layers = {(local(kind), colour): counts[kind] for kind, colour in _KINDS.items()}
    title = _("Incidents opened in each {bar}", bar=_bar(period))
    return charts.stacked(title, edges * DAY_S, layers)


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
