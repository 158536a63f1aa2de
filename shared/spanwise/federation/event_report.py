"""The report of one event's peaks, which a gateway sends only with `[office] trends`."""

from spanwise.federation.report_types import Body, Time
from spanwise.settings import Text


class OffsetReport(Body):
    """A gauge's level after the event, less its level before."""

    name: str
    unit: str
    offset: float


class FrequencyReport(Body):
    """A mode before and after the event. `change` is a share of its frequency."""

    before_hz: float
    after_hz: float
    change: float
    change_std: float


class EventReport(Body):
    """An event on one structure, keyed by its id. It holds no waveform."""

    KIND = "event"
    id: Text
    structure: Text
    start: Time
    end: Time
    extreme: bool = False
    incident: Text | None = None
    acceleration_ms2: float | None = None
    velocity_mm_s: float | None = None
    dominant_hz: float | None = None
    frequency_fall: float | None = None
    """The largest clear fall of a frequency, as a share of it."""
    frequencies: list[FrequencyReport] = []
    offsets: list[OffsetReport] = []
