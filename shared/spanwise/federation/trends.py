"""The messages by which each channel's hourly history reaches the cloud.

A gateway sends numbered batches as reports, which no node keeps once it has passed them on. An hour
replaces the cloud's copy of it, so a repeat does no harm. Each batch names the one before, so the
cloud sees any loss, and asks in a bulletin for what is missing.
"""

import base64
import zlib
from typing import Annotated, Self

from pydantic import BaseModel, Field

from spanwise.federation.report_types import Body, Time
from spanwise.federation.update import Count

KIND = "trend"
BAND_HOURS = 1000
_MOST_UNPACKED_BYTES = 1 << 20

Label = Annotated[str, Field(max_length=1000, pattern=r"^[^\x00]*$")]
Samples = Annotated[int, Field(ge=1, le=1 << 40)]
Hour = tuple[float] | tuple[float, float, float, Samples] | None
"""One value alone; or minimum, mean, maximum and count; or None if there is no news of the hour."""


class Run(Body):
    """Consecutive hours of one channel, in the unit that its sensor sent."""

    channel: Label
    unit: Label
    hour: int = Field(gt=-1e8, lt=1e8)
    """The first, counted from 1970."""
    values: list[Hour] = Field(max_length=24)


class BandRun(Body):
    """The least and the greatest value that were expected of a gauge in consecutive hours."""

    channel: Label
    unit: Label
    hour: int = Field(gt=-1e8, lt=1e8)
    values: list[tuple[float, float] | None] = Field(max_length=BAND_HOURS)


class Latest(Body):
    """A channel's latest value."""

    unit: Label
    value: float
    t: Time


class Changes(Body):
    """What is new of one structure."""

    erased: list[Label] = []
    """Channels whose history is deleted before the runs are stored, as after a recalibration."""
    runs: list[Run] = []
    latest: dict[Label, Latest] = {}
    relearned: list[Label] = []
    """Gauges whose band is deleted before `bands` are stored, as after a new baseline."""
    bands: list[BandRun] = []


class Contents(Body):
    """What a batch holds."""

    structures: dict[Label, Changes] = {}

    def pack(self) -> str:
        text = self.model_dump_json(exclude_defaults=True)
        return base64.b64encode(zlib.compress(text.encode(), 9)).decode()

    @classmethod
    def unpack(cls, data: str) -> Self | None:
        """Return the contents, or None if they are malformed or too large."""
        try:
            text = zlib.decompressobj().decompress(base64.b64decode(data), _MOST_UNPACKED_BYTES)
            return cls.model_validate_json(text)
        except (ValueError, zlib.error):
            return None


class Batch(Body):
    """A report whose key is its number."""

    KIND = KIND
    source: Annotated[str, Field(pattern=r"^[0-9a-f]{12}$")]
    """A random name for the gateway's database, by which a bulletin can address it."""
    after: Count
    """The number of the batch before, or 0."""
    answers: Count = 0
    """The `id` of the request that this batch begins to meet."""
    data: str
    """The packed `Contents`."""


class Request(BaseModel):
    """The cloud's request that all which was sent after a batch be sent again."""

    id: int
    after: int


class Wanted(Body):
    """The cloud's bulletin."""

    restored: float | None = None
    """When the cloud was last restored. A change makes each gateway send a batch."""
    requests: dict[str, Request] = {}
    """By `source`."""
