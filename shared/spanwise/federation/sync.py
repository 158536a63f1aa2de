"""The one call in which a child says what it holds, and hears what it lacks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from spanwise.errors import BadInput
from spanwise.federation import payload
from spanwise.federation.heartbeats import MOST_TALLIED
from spanwise.federation.reports import BATCH, Posted
from spanwise.federation.task_store import Definition, TaskHeads
from spanwise.federation.update import Count, Hash, Receipt
from spanwise.settings import Name, Settings

MOST_ENCLOSED_BYTES = 500_000


class ChildState(Settings):
    """What a child holds of one task."""

    definition: Hash
    models: list[Hash] = Field([], max_length=32)
    bases: list[Hash] = Field([], max_length=8)
    """The bases of updates that may still come, which the parent must keep."""
    idle: bool = False
    allowance_bytes: float | None = Field(None, ge=0)
    """The most that a step to a version should take, on this link and on any below it."""


class Call(Settings):
    """What a child sends in a sync call: its reports, and what it holds."""

    holdings: dict[Name, ChildState] = Field({}, max_length=1000)
    bulletins: str = Field("", max_length=64)
    reports: list[Posted] = Field([], max_length=BATCH)
    tally: dict[Name, tuple[Count, FiniteFloat]] = Field({}, max_length=MOST_TALLIED)
    """From a region: the revision and the age of each heartbeat that it has heard anew."""
    reports_only: bool = False
    """The caller is busy with a transfer, and wants no offers."""
    after: Count | None = None
    """The caller has just sent an update, and would wait a moment for a later revision."""
    enclose_bytes: int = Field(0, ge=0, le=MOST_ENCLOSED_BYTES)
    """Parts may come within the answer, up to this size in all."""


class Offer(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    """What a parent offers a child of one task."""

    definition: Definition | None = None
    """Only when the child's differs."""
    standing: TaskHeads
    routes: dict[Hash, dict[str, int]] = {}
    """For each version that the child lacks, the parts to download and their sizes."""
    enclosed: dict[str, bytes] = {}
    """Parts that need no download."""
    invited: bool = True
    slot: Receipt | None = None


class Answer(BaseModel):
    """What a parent sends back in a sync call."""

    revision: int
    now: FiniteFloat
    """The parent's clock, by which the child paces itself."""
    restored: FiniteFloat | None = None
    """When the parent was last restored from a backup."""
    offers: dict[Name, Offer] = {}
    newer_offers: dict[Name, Offer] = {}
    """The offers that a node of release 0.1.0 could not read. It ignores this field."""
    bulletins: dict[str, dict[str, Any]] | None = None
    takes_updates: bool = False
    """Whether a call may enclose updates. A parent of release 0.1.0 does not say so."""


class EnclosedUpdate(NamedTuple):
    """A small update that travels within a sync call."""

    task: str
    id: str
    payload: payload.Bytes


def pack_call(call: Call, updates: Sequence[EnclosedUpdate]) -> bytes:
    return _pack(call, {f"{update.task}/{update.id}": update.payload for update in updates})


def unpack_call(body: bytes) -> tuple[Call, list[EnclosedUpdate]]:
    call, parts = payload.read_header(Call, body), _parts(body)
    if len(parts) > len(call.holdings) or any(task not in call.holdings for task, _ in parts):
        raise BadInput("a call may enclose one update of each task that it holds, named TASK/ID")
    return call, [EnclosedUpdate(task, name, data) for (task, name), data in parts.items()]


def pack_answer(answer: Answer) -> bytes:
    """Return an answer with its enclosed parts as they are, and not in base64. They leave it."""
    parts: dict[str, payload.Bytes] = {}
    for task, offer in (answer.offers | answer.newer_offers).items():
        parts |= {f"{task}/{part}": data for part, data in offer.enclosed.items()}
        offer.enclosed = {}
    return _pack(answer, parts)


def unpack_answer(body: bytes) -> Answer:
    answer = payload.read_header(Answer, body)
    offers = answer.offers | answer.newer_offers
    for (task, part), data in _parts(body).items():
        if task in offers:
            offers[task].enclosed[part] = bytes(data)
    return answer


def _pack(header: BaseModel, parts: dict[str, payload.Bytes]) -> bytes:
    return payload.pack(header, {name: np.frombuffer(data, "u1") for name, data in parts.items()})


def _parts(body: bytes) -> dict[tuple[str, str], memoryview]:
    """Return the bytes that a call or an answer encloses, by task and name."""
    return {
        name.partition("/")[::2]: tensor.reshape(-1).view("u1").data
        for name, tensor in payload.views(body).items()
    }
