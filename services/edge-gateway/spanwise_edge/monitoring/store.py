"""What is stored of a monitored structure: observations, baselines, and operators' actions."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from spanwise.monitoring.baseline import Baseline, Observation
from spanwise.node.store.database import Connection, Database, insert_new
from spanwise_edge.schema import metadata

structures = sa.Table(
    "watched_structures",
    metadata,
    sa.Column("structure", sa.Text, primary_key=True),
    sa.Column("progress", sa.Text, nullable=False),
)

observations = sa.Table(
    "observations",
    metadata,
    sa.Column("structure", sa.Text, nullable=False),
    sa.Column("group", sa.Text, nullable=False),
    sa.Column("t", sa.Float, nullable=False),
    sa.Column("unit", sa.Text, nullable=False),
    sa.Column("values", sa.JSON, nullable=False),
    sa.Column("lagged_c", sa.JSON),
    sa.Index("observations_by_time", "structure", "group", "t"),
)

baselines = sa.Table(
    "baselines",
    metadata,
    sa.Column("structure", sa.Text, primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True),
    sa.Column("group", sa.Text, primary_key=True),
    sa.Column("model", sa.Text, nullable=False),
)

# What people have said of a structure: a new baseline, a condition class, or its retirement.
actions = sa.Table(
    "structure_acts",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("structure", sa.Text, nullable=False, index=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("body", sa.JSON, nullable=False),
)

_COLUMNS = [observations.c[name] for name in Observation._fields]


class OperatorAction(NamedTuple):
    """What a person said of a structure: a `baseline`, a `condition` or a `retirement`."""

    kind: str
    body: dict[str, Any]


class Observations:
    """One structure's observations, stored or still waiting for the next `save`."""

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

    def forget(self, group: str, version: int) -> None:
        """Delete a group's observations and its baseline, at once."""
        self._unsaved = [row for row in self._unsaved if row.group != group]
        own = {"structure": self._structure, "group": group}
        with self._database.write() as db:
            db.execute(observations.delete().filter_by(**own))
            db.execute(baselines.delete().filter_by(version=version, **own))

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
    """Store new baselines. Once stored, a baseline never changes."""
    for group, baseline in frozen.items():
        key = {"structure": structure, "version": version, "group": group}
        insert_new(db, baselines, key | {"model": baseline.model_dump_json()})


def frozen(db: Connection, structure: str, version: int) -> dict[str, Baseline]:
    rows = db.execute(baselines.select().filter_by(structure=structure, version=version))
    return {row.group: Baseline.model_validate_json(row.model) for row in rows}


def add_action(db: Connection, structure: str, action: OperatorAction) -> None:
    db.execute(actions.insert(), {"structure": structure} | action._asdict())


def actions_of(db: Connection, structure: str, kind: str) -> list[dict[str, Any]]:
    """Return the actions of one kind, oldest first."""
    query = (
        sa.select(actions.c.body)
        .filter_by(structure=structure, kind=kind)
        .order_by(actions.c.number)
    )
    return list(db.scalars(query))
