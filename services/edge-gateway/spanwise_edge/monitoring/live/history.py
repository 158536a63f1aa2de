"""What is stored of a watched structure: observations, every baseline, and people's acts."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from spanwise.store.database import Connection, Database, insert_new
from spanwise_edge.monitoring.baseline import Baseline, Observation
from spanwise_edge.monitoring.tables import acts, baselines, observations

_COLUMNS = [observations.c[name] for name in Observation._fields]


class Act(NamedTuple):
    """What a person said of a structure: a `baseline`, a `condition` or a `retirement`."""

    kind: str
    body: dict[str, Any]


class Observations:
    """One structure's, stored or still waiting for the next `save`."""

    def __init__(self, database: Database, structure: str) -> None:
        self._database = database
        self._structure = structure
        self._unsaved: list[Observation] = []
        self._dropped_from = math.inf

    def add(self, row: Observation) -> None:
        self._unsaved.append(row)

    def between(self, group: str, start: float, end: float) -> list[Observation]:
        query = sa.select(*_COLUMNS).filter_by(structure=self._structure, group=group)
        query = query.where(observations.c.t.between(start, min(end, self._dropped_from)))
        with self._database.read() as db:
            rows = [Observation(*row) for row in db.execute(query)]
        rows += [row for row in self._unsaved if row.group == group and start <= row.t <= end]
        return sorted(rows, key=lambda row: row.t)

    def drop_from(self, t: float) -> None:
        self._dropped_from, self._unsaved = t, []

    def save(self, db: Connection) -> None:
        if self._dropped_from < math.inf:
            drop_observations(db, self._structure, self._dropped_from, math.inf)
        if rows := [row._asdict() | {"structure": self._structure} for row in self._unsaved]:
            db.execute(observations.insert(), rows)
        self._dropped_from, self._unsaved = math.inf, []


def drop_observations(db: Connection, structure: str, start: float, end: float) -> None:
    query = observations.delete().filter_by(structure=structure)
    db.execute(query.where(observations.c.t.between(start, end)))


def add_baselines(
    db: Connection, structure: str, version: int, frozen: Mapping[str, Baseline]
) -> None:
    """Once stored, a baseline never changes."""
    for group, baseline in frozen.items():
        key = {"structure": structure, "version": version, "group": group}
        insert_new(db, baselines, key | {"model": baseline.model_dump_json()})


def frozen(db: Connection, structure: str, version: int) -> dict[str, Baseline]:
    rows = db.execute(baselines.select().filter_by(structure=structure, version=version))
    return {row.group: Baseline.model_validate_json(row.model) for row in rows}


def add_act(db: Connection, structure: str, act: Act) -> None:
    db.execute(acts.insert(), {"structure": structure} | act._asdict())


def acts_of(db: Connection, structure: str, kind: str) -> list[dict[str, Any]]:
    """Oldest first."""
    query = sa.select(acts.c.body).filter_by(structure=structure, kind=kind).order_by(acts.c.number)
    return list(db.scalars(query))
