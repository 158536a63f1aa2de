"""How far the watch of a structure had come when it was last stored."""

from pydantic import BaseModel, Field

from spanwise.store.database import Connection, Database, upsert
from spanwise_edge.monitoring.live.sentry import Vigil
from spanwise_edge.monitoring.live.site import Progress
from spanwise_edge.monitoring.tables import sites


class Saved(BaseModel):
    progress: Progress = Field(default_factory=Progress)
    vigil: Vigil = Field(default_factory=Vigil)


def load(database: Database, structure: str) -> Saved:
    with database.read() as db:
        row = db.execute(sites.select().filter_by(structure=structure)).first()
    return Saved.model_validate_json(row.progress) if row else Saved()


def store(db: Connection, structure: str, text: str) -> None:
    upsert(db, sites, {"structure": structure, "progress": text})
