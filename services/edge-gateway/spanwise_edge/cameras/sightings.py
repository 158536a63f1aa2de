"""The frames that a person should see: alarms, unusual ones, and those a model is unsure of."""

import io
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np
import sqlalchemy as sa
from PIL import Image

from spanwise.errors import NotFound
from spanwise.federation.tables import tasks
from spanwise.node.store.database import Connection
from spanwise.signals.frames import opened, upright
from spanwise_edge.archive import Archive
from spanwise_edge.archive.tables import frames, labels
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.learning.models.images.threshold import doubt
from spanwise_edge.schema import metadata

sightings = sa.Table(
    "sightings",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("task", sa.Text, nullable=False),
    sa.Column("structure", sa.Text, nullable=False),
    sa.Column("sensor", sa.Text, nullable=False),
    sa.Column("frame", sa.Text, nullable=False, index=True),
    sa.Column("t", sa.Float, nullable=False),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("label", sa.Text, nullable=False),
    sa.Column("scores", sa.JSON, nullable=False),
    sa.Column("score", sa.Float, nullable=False),
    sa.Column("threshold", sa.Float, nullable=False),
    sa.Column("alarm", sa.Boolean, nullable=False),
    sa.Column("uncertain", sa.Boolean, nullable=False),
    sa.Column("heat_map", sa.LargeBinary),
    sqlite_autoincrement=True,
)

UNUSUAL = "cameras/unusual"
"""Stands for the task in the sighting of an unusual frame. No task can have this name."""
KEPT = 50
"""Of each camera and task: so many alarms and so many uncertain frames, besides incidents' own."""
_PRUNE_EVERY = 10
_INCIDENTS_KEPT = 500


@dataclass(frozen=True)
class Sighting:
    """A frame that raised an alarm, is unusual, or that the model is unsure of."""

    task: str
    structure: str
    sensor: str
    frame: str
    t: float
    version: int
    label: str
    scores: dict[str, float]
    score: float
    """The probability of a defect, or an unusual frame's distance from the camera's normal ones."""
    threshold: float
    alarm: bool
    uncertain: bool
    id: int | None = None


_c = sightings.c
_LISTED = sa.select(*(_c[field.name] for field in fields(Sighting))).order_by(_c.id.desc())
_LABELLED = sa.exists().where(
    (labels.c.task == _c.task) | (_c.task == UNUSUAL),
    ~labels.c.withdrawn,
    (labels.c.frame == _c.frame)
    | ((labels.c.structure == _c.structure) & (labels.c.start <= _c.t) & (_c.t < labels.c.end)),
)
_WAITING = _LISTED.where(_c.uncertain, ~_LABELLED, sa.exists().where(frames.c.digest == _c.frame))


class Sightings:
    """The stored sightings. Each pins its frame, so that the disk quota spares it."""

    def __init__(self, archive: Archive, incidents: Incidents) -> None:
        self._archive = archive
        self._database = archive.database
        self._incidents = incidents

    def add(self, sighting: Sighting, heat_map: bytes | None) -> None:
        with self._database.write() as db:
            number = db.execute(
                sightings.insert(), asdict(sighting) | {"heat_map": heat_map}
            ).lastrowid
            self._archive.pin(db, sighting.frame, f"sighting/{number}")
        if number % _PRUNE_EVERY == 0:
            self._prune()

    def alarms(self, task: str | None = None, limit: int = 100) -> list[Sighting]:
        """Return the alarms, newest first."""
        return self._listed(_LISTED.where(_c.alarm).limit(limit), task)

    def uncertain(self, task: str | None = None, limit: int = 100) -> list[Sighting]:
        """Return the frames that are still to be labelled, the most uncertain first."""
        wanted = sa.exists().where(tasks.c.name == _c.task)
        waiting = self._listed(_WAITING.where(wanted), task)
        return sorted(waiting, key=lambda each: -doubt(each.score, each.threshold))[:limit]

    def unusual(self, limit: int = 100) -> list[Sighting]:
        """Return the unusual frames that have no label for any task, the most unusual first."""
        waiting = self._listed(_WAITING, UNUSUAL)
        return sorted(waiting, key=lambda each: each.threshold / each.score)[:limit]

    def dismiss(self, sighting_id: int) -> None:
        """Take a frame off the queue without labelling it."""
        with self._database.write() as db:
            change = sightings.update().where(_c.id == sighting_id, _c.uncertain)
            if not db.execute(change.values(uncertain=False)).rowcount:
                raise NotFound(f"no frame {sighting_id} is waiting for a label")

    def heat_map(self, frame: str, task: str) -> bytes:
        query = sa.select(_c.heat_map).filter_by(frame=frame.lower(), task=task)
        with self._database.read() as db:
            found = db.scalar(query.order_by(_c.id.desc()).limit(1))
        if found is None:
            raise NotFound("no heat map is kept for this frame and task")
        return found

    def _listed(self, query: sa.Select[Any], task: str | None) -> list[Sighting]:
        with self._database.read() as db:
            rows = db.execute(query if task is None else query.where(_c.task == task))
            return [Sighting(**row) for row in rows.mappings()]

    def _prune(self) -> None:
        listed = self._incidents.listed
        named = {incident.frame for incident in listed(_INCIDENTS_KEPT, kind="structure")}
        named |= {each.frame for incident in listed(current=True) for each in incident.frames}
        with self._database.write() as db:
            kept = _newest(db, _c.alarm) | _newest(db, _c.uncertain)
            for number, frame in db.execute(sa.select(_c.id, _c.frame)).all():
                if number not in kept and frame not in named:
                    db.execute(sightings.delete().filter_by(id=number))
                    self._archive.unpin(db, frame, f"sighting/{number}")


def _newest(db: Connection, which: sa.ColumnElement[bool]) -> set[int]:
    age = sa.func.row_number().over(
        partition_by=(_c.task, _c.structure, _c.sensor), order_by=_c.id.desc()
    )
    ranked = sa.select(_c.id, age.label("age")).where(which).subquery()
    return set(db.scalars(sa.select(ranked.c.id).where(ranked.c.age <= KEPT)))


_HOT = (255, 40, 0)
_OPACITY = 0.6


def heat_png(heat: np.ndarray) -> bytes:
    """Return a PNG of a heat map, which covers the upright frame with values from 0 to 1."""
    return _saved(Image.fromarray((255 * heat).astype(np.uint8)), "PNG")


def picture(data: bytes, side_px: int, heat_map: bytes | None = None) -> bytes:
    """Return a JPEG whose longer side is at most `side_px`."""
    with opened(data) as image:
        shown = upright(image, "RGB", min(1, side_px / max(image.size))).copy()
    shown.thumbnail((side_px, side_px))
    if heat_map:
        with opened(heat_map) as heat:
            mask = heat.resize(shown.size, Image.Resampling.BILINEAR)
        shown.paste(_HOT, mask=mask.point(lambda level: int(_OPACITY * level)))
    return _saved(shown, "JPEG")


def _saved(image: Image.Image, form: str) -> bytes:
    file = io.BytesIO()
    image.save(file, form)
    return file.getvalue()
