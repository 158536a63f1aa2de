"""An update: a change to a base, and what an aggregator needs to weigh it."""

from typing import Annotated, Literal

from pydantic import Field

from spanwise.federation import sums
from spanwise.federation.layout import Layout
from spanwise.federation.payload import Encoded
from spanwise.settings import Name, Settings, Text

CLOUD = "cloud"
MOST_PARTS = 1000
"""The most gateways whose sums one region can forward."""

Count = Annotated[int, Field(ge=0, lt=2**53)]
Weight = Annotated[float, Field(ge=1e-9, le=1e15)]
Hash = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Base(Settings):
    """The exact name of a version. `hash` is the SHA-256 of its vector."""

    epoch: Count
    publisher: Name
    number: Count
    hash: Hash


class SumsHeader(Settings):
    """What an update says of itself when it holds sums, and not a change to the weights."""

    classes: int = Field(ge=2, le=1000)
    """How many the task had when the sums were made."""
    parts: list[list[Name]] | None = Field(None, max_length=MOST_PARTS)
    """From a region: the gateways behind each part. A gateway's own sums are one part."""
    urgent: bool = False
    """Whether they are a site's first, bring a new class or take a site out. These go at once."""
    keeps_scatter: bool = False
    """Whether the scatter is left out, so that the parent keeps the one that it has."""
    since: Count | None = None
    """Under secure aggregation: the sequence of the counted sums that these add to, or 0 if none
    are counted. None asks the aggregator to start afresh."""


class Update(Encoded):
    """The header of an update's payload."""

    base: Base
    weight: float = Field(gt=0, le=1e15)
    """The number of examples behind it."""
    rounds: Count = 1
    """Rounds of training since the base; 0 when it brings only statistics."""
    steps: Weight = 1.0
    quality: float = Field(1.0, ge=1e-3, le=1)
    """The share of the site's labelled data that was fit to train on."""
    structures: dict[Name, Weight] = Field({}, max_length=1000)
    """How the weight divides among the gateway's structures."""
    metrics: dict[Text, Annotated[float, Field(ge=-1e30, le=1e30)]] = Field({}, max_length=20)
    noise: float = Field(0.0, ge=0, le=1e15)
    """The spread of the noise that a trusted aggregator must add for this update."""

    sites: dict[Name, Weight] = Field({}, max_length=10_000)
    """From a region: the weight of each gateway in it."""
    shares: dict[Name, Annotated[float, Field(ge=0, le=1)]] = Field({}, max_length=10_000)
    """From a region: how much each gateway counted."""
    population: Weight | None = None
    """From a region: the examples behind its statistics, which cover absent gateways too."""

    sequence: Count | None = None
    """Rises with each of a child's updates, so that a late copy cannot replace a newer one."""

    sums: SumsHeader | None = Field(None, exclude_if=lambda value: value is None)

    @property
    def is_from_region(self) -> bool:
        return bool(self.sites) or (self.sums is not None and self.sums.parts is not None)

    def layout(self, model: Layout) -> Layout:
        """Return the layout of this update's vector, given that of the task's model."""
        if self.sums is None:
            return model
        parts = 1 if self.sums.parts is None else len(self.sums.parts)
        return sums.layout(parts, self.sums.classes, model.shapes[sums.WEIGHT][1])


class Receipt(Settings):
    """Proof that an update is stored. `id` is the SHA-256 of its payload."""

    id: Hash
    sequence: Count
    outcome: Literal["waiting", "merged", "superseded"]
