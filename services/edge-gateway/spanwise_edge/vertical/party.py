"""An owner with no labels: embeds its rows for the label holder, and learns from the gradients."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np
import torch
from fastapi import APIRouter, FastAPI

from spanwise.errors import BadInput, Conflict
from spanwise.federation import noise
from spanwise.node.access import accounts
from spanwise.node.store.database import Connection, Database
from spanwise.node.web.auth import Peer
from spanwise.node.web.server import create_app
from spanwise_edge.vertical import protocol
from spanwise_edge.vertical.config import PartyConfig
from spanwise_edge.vertical.part import Part, PartShape, PeriodRows, read_rows
from spanwise_edge.vertical.protocol import Embeddings, Gradients, Periods, Start


class Party:
    """An owner without labels. It stores a part for each label holder before it answers."""

    def __init__(self, config: PartyConfig, database: Database) -> None:
        self._config = config
        self._database = database
        self._read: tuple[tuple[int, int], PeriodRows] | None = None
        self._lock = threading.Lock()

    def align(self, question: protocol.Question) -> protocol.Reply:
        return protocol.reply_to(question, self._rows(question.step_s).times)

    def start(self, holder: str, start: Start) -> int:
        """Start a new part for a label holder, and return the width of its embeddings."""
        rows, run = self._rows(start.step_s), start.model_dump(exclude={"times"})
        shape = PartShape(channels=rows.channels, extra=0, outputs=self._config.width, **run)
        with self._database.write() as db:
            part = Part(shape, secrets.randbits(63))  # known weights would give the rows away
            part.standardise_on(rows.at(np.array(start.times)))
            part.save(db, _blob(holder))
        return shape.outputs

    def embed(self, holder: str, periods: Periods) -> Embeddings:
        with self._database.read() as db, torch.no_grad():
            values = self._embedded(_started(db, holder), periods).double().numpy()
        if spread := self._config.embedding_noise:
            values += spread * noise.gaussian(values.size).reshape(values.shape)
        return Embeddings(values=values.astype(np.float32).tolist())

    def learn(self, holder: str, gradients: Gradients) -> None:
        """Take one step on these gradients. A step that is sent again counts once."""
        with self._database.write() as db:
            part = _started(db, holder)
            if gradients.step < part.shape.done:
                return
            if gradients.step > part.shape.done or part.shape.done == part.shape.steps:
                raise Conflict(f"this owner is at step {part.shape.done}: train afresh")
            embedded = self._embedded(part, gradients)
            if [len(row) for row in gradients.values] != [part.shape.outputs] * len(embedded):
                raise BadInput(f"the gradients need the shape {tuple(embedded.shape)}")
            embedded.backward(torch.tensor(gradients.values))
            part.step()
            part.save(db, _blob(holder))

    def _embedded(self, part: Part, periods: Periods) -> torch.Tensor:
        return part(self._rows(part.shape.step_s), np.array(periods.times)).tanh()

    def _rows(self, step_s: int) -> PeriodRows:
        """Read again when the file has changed, so that new periods can be predicted."""
        with self._lock:
            key = (step_s, self._config.table.stat().st_mtime_ns)
            if self._read is None or self._read[0] != key:
                self._read = key, read_rows(self._config.table, step_s)
            return self._read[1]


def _started(db: Connection, holder: str) -> Part:
    if part := Part.load(db, _blob(holder)):
        return part
    raise Conflict("this owner has no part of the model: train afresh")


def _blob(holder: str) -> str:
    return f"vertical/{holder}"


def router(party: Party) -> APIRouter:
    routes = APIRouter(prefix="/v1/vertical", tags=["vertical"])

    @routes.post("/align")
    def align(question: protocol.Question, who: Peer) -> protocol.Reply:
        return party.align(question)

    @routes.post("/start")
    def start(run: Start, who: Peer) -> dict[str, int]:
        return {"width": party.start(who.name, run)}

    @routes.post("/embed")
    def embed(periods: Periods, who: Peer) -> Embeddings:
        return party.embed(who.name, periods)

    @routes.post("/learn")
    def learn(gradients: Gradients, who: Peer) -> dict[str, int]:
        party.learn(who.name, gradients)
        return {"step": gradients.step}

    return routes


@contextmanager
def running(config: PartyConfig) -> Iterator[FastAPI]:
    config.table.stat()  # a missing table is an error now, and not at the first request
    with closing(Database(config.database_path)) as database:
        with database.write() as db:
            accounts.ensure(db, config.credentials, time.time())
        yield create_app("Spanwise vertical party", database, [router(Party(config, database))])
