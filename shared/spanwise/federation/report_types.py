"""The body of each kind of report, as a gateway builds it and the cloud reads it.

Sites upgrade months apart, so a reader ignores the fields that it does not know, and every field
that is added must have a default.
"""

from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from spanwise.federation.update import Base, Count
from spanwise.monitoring.findings import MOVEMENTS, Cause
from spanwise.settings import Name, Text

Time = Annotated[float, Field(gt=-1e15, lt=1e15)]
Duration = Annotated[float, Field(ge=0, le=366 * 86_400)]


class Body(BaseModel):
    """A report's body, or a part of one."""

    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)
    KIND: ClassVar[str]

    @classmethod
    def read(cls, body: Any) -> Self | None:
        """Parse a body, or return None: a node can send any JSON, and must stop no other's."""
        try:
            return cls.model_validate(body)
        except ValidationError:
            return None

    def to_json(self) -> dict[str, Any]:
        """Return the fields that were given, as they travel."""
        return self.model_dump(mode="json", exclude_unset=True)


class TaskStatus(Body):
    """A gateway's part in one task. The privacy ledger adds the last three fields."""

    serving: Count | None = None
    source: str | None = None
    score: float | None = None
    local_score: float | None = None
    idle: bool = False
    unsent: Count = 0
    problem: str | None = None
    notice: str | None = None
    """Why some labels go unused, or why the stable version is not served."""
    epsilon_spent: float | None = None
    updates_left: int | None = None
    not_sharing: str | None = None


class Heartbeat(Body):
    """The part of a node's status that says when the next is due."""

    heartbeat_s: Duration | None = None
    call_gap_s: Duration = 0
    """How long the link's budget makes the node wait between routine calls."""
    offline_s: Duration = 0
    """The longest outage that the site expects."""

    def pace_s(self, unstated_s: float = 60.0) -> float:
        """Return the time between heartbeats. Release 0.1.0 states none; its default is 60 s."""
        return max(self.heartbeat_s or unstated_s, self.call_gap_s)


class StatusReport(Body):
    """A node's heartbeat. Its link adds the figures of its traffic."""

    KIND = "status"
    version: Text | None = None
    """The release of Spanwise that the node runs."""
    counts: dict[str, Any] = {}
    tasks: dict[Name, TaskStatus] = {}
    bytes_up: Count | None = None
    bytes_down: Count | None = None


class ChannelEvidence(Body):
    """One channel's expected and observed values, in `unit`."""

    channel: str
    expected: float | None = None
    observed: float | None = None
    unit: str = ""
    temperature_c: float | None = None
    model: str | None = None


class IncidentReport(Body):
    """An incident, keyed by its id, without names, notes or anything that points at raw data."""

    KIND = "incident"
    id: Text
    structure: Text
    cause: str = ""
    kind: Text
    source: str = ""
    level: str | None = None
    # The cloud's query looks for these two fields side by side in the stored text.
    status: Text = "open"
    active: bool = True
    since: Time | None = None
    opened: Time
    latest: Time | None = None
    summary: str
    where: str | None = None
    """Where the structure changed, or why that cannot be told."""
    channels: list[str] = []
    evidence: list[ChannelEvidence] = []
    verdict: Text | None = None
    task: str | None = None
    revision: Count | None = None
    """What a verdict names as `seen`."""
    alerts: Count | None = None
    """How many times it has been opened, has recurred or has worsened."""
    worst_t: Time | None = None
    """When the finding that `summary` and `evidence` describe was made."""
    episode_count: Count = 1
    episode_spans: list[tuple[Time, Time, str | None]] = []
    """If it has cleared or recurred: the start, end and level of each of its latest episodes."""
    frame_count: Count = 0

    @property
    def is_movement(self) -> bool:
        return Cause(self.cause).type in MOVEMENTS

    @property
    def is_event(self) -> bool:
        """Whether it is of a past event, whose cause stays `active` only until a verdict."""
        return Cause(self.cause).type == "event"


class Reason(Body):
    """One reason for a structure's grade."""

    text: str
    level: str | None = None
    incident: Text | None = None
    as_of: Time | None = None
    """When its figures were measured, if they may be old."""


class ChannelReport(Body):
    """A channel's role, and whether it is judged or why not. It holds no value."""

    name: str
    role: Text
    judged: bool
    reason: str | None = None


class StructureReport(Body):
    """A structure's state and advisory grade, keyed by its name."""

    KIND = "structure"
    structure: Text
    state: Text
    grade: Text | None = None
    rank: Count | None = None
    levels: list[Text] = []
    reasons: list[Reason] = []
    incidents: int = 0
    baseline: dict[str, Any] | None = None
    condition_class: Text | None = None
    channels: list[ChannelReport] = []


class SummaryReport(Body):
    """A structure's latest frequencies and temperature, and the health of each sensor."""

    KIND = "summary"
    t: Time | None = None
    modes_hz: dict[str, float] = {}
    temperature_c: float | None = None
    sensors: dict[str, Text] = {}


class Term(Body):
    """One term of a temperature model, as a share of the frequency."""

    mean: float
    spread: float


class ClimateReport(Body):
    """How a structure's frequencies follow temperature. `KIND` also keys the fleet's bulletin."""

    KIND = "climate"
    terms: dict[Text, Term]


class ClassResult(Body):
    """How a candidate does on one class at one site, in numbers of recordings or images."""

    held_out: Count = 0
    detected: Count = 0
    """Of those held out, how many it rightly calls normal, or rightly calls something else."""
    cases: Count = 0
    """Those held out, and a sample of those trained on."""
    right: Count = 0
    right_before: Count = 0
    """How many of `cases` the stable version gets right."""


class Vote(Body):
    """A gateway's judgement of a candidate version, keyed by the task."""

    KIND = "vote"
    version: Base
    no_worse: bool | None
    """Whether it is no worse than `stable`, on the classes that the site holds. None abstains."""
    lower_loss: bool = False
    """Whether its loss is below that of the site's best stable version. It settles a tie."""
    score: float | None = Field(None, ge=-1e6, le=1)
    """Mean recall on held-out data, or R² for a response model."""
    classes: dict[Text, ClassResult] | None = None
    """A classifier's evidence, by label. Release 0.1.0 sends none, and nor does a private task."""
    margins: tuple[float, float] | None = None
    """A private task's evidence for its first stable version: how far it beats chance on normal
    data and on faults, noised, in spreads of that noise."""
