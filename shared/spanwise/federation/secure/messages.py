"""All that members, aggregators and holders say to each other."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from spanwise.errors import BadInput
from spanwise.federation import payload
from spanwise.federation.secure.ring import LEAST_PEAK, MOST_PEAK
from spanwise.federation.tasks.privacy import MOST_SERVERS, MOST_SITES
from spanwise.federation.update import Count, Hash, Update
from spanwise.settings import Name, Settings

M = TypeVar("M", bound=BaseModel)

Token = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
Short = Annotated[bytes, Field(max_length=128)]
Letters = Annotated[dict[Name, Short], Field(max_length=MOST_SITES)]
Names = Annotated[list[Name], Field(max_length=MOST_SITES)]


class SecureMessage(Settings):
    """The base of every message in secure aggregation."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class Entry(SecureMessage):
    """What the aggregator learns of an update that is offered."""

    ticket: Token
    """New, like the keys, for each attempt to join a cohort."""
    keys: Short
    update: Update
    norm: float = Field(ge=0, le=MOST_PEAK)
    peaks: list[Annotated[float, Field(ge=LEAST_PEAK, le=MOST_PEAK)]]
    """For each span, a power of two that no value passes."""
    stamps: list[Token]
    """For each statistic, a token that changes when its values do."""


class Move(SecureMessage):
    """A member's message to its aggregator. With only a ticket, it asks where things stand."""

    ticket: Token
    join: Entry | None = None
    withdraw: bool = False
    """The member has a newer update: let this one go, unless it is in a cohort."""
    letters: Letters | None = None
    piece: Count | None = None
    """The number of the piece that is attached."""
    shares: Letters | None = None
    wanted_key: Hash | None = None


class Roster(SecureMessage):
    """Who is in a cohort, and who is left."""

    id: Token
    members: Letters
    """Their public keys. A member's number is its place here, from 1."""
    holders: list[Hash] = Field([], max_length=MOST_SERVERS)
    """The SHA-256 of each holder's public key."""
    dealers: Names = []
    survivors: Names = []


class CohortView(SecureMessage):
    """The answer to a move: what is wanted of that member now."""

    wanted: Literal["join", "deal", "upload", "reveal", "patience", "nothing"]
    name: str = ""
    """By which the aggregator knows the member."""
    roster: Roster | None = None
    scales: list[Annotated[float, Field(ge=0)]] = []
    """By which each span is multiplied before it is rounded."""
    pieces: Count = 0
    """How many the aggregator holds."""
    letters: Letters = {}
    sums: Count = 0
    """For one who waits for a cohort: how many have held its earlier updates."""


class Opening(SecureMessage):
    """A message that asks a holder for its part in opening one piece of a cohort's sum."""

    cohort: Token
    survivors: Names
    piece: Count
    size: int = Field(ge=1, le=1 << 20)


def pack(header: BaseModel, parts: Sequence[payload.Bytes] = ()) -> bytes:
    return payload.pack(header, {str(n): np.frombuffer(p, np.uint8) for n, p in enumerate(parts)})


def unpack(kind: type[M], data: bytes) -> tuple[M, list[bytes]]:
    header, tensors = payload.read_header(kind, data), payload.read_tensors(data)
    try:
        return header, [tensors[str(n)].tobytes() for n in range(len(tensors))]
    except KeyError:
        raise BadInput("a message's parts are numbered from 0") from None


def bundle(parts: Sequence[bytes]) -> bytes:
    return pack(SecureMessage(), parts)


def unbundle(data: bytes) -> list[bytes]:
    return unpack(SecureMessage, data)[1]


def integers(data: bytes, size: int) -> np.ndarray:
    if len(data) != 4 * size:
        raise BadInput(f"{len(data)} bytes came where {size} integers need {4 * size}")
    return np.frombuffer(data, "<i4")
