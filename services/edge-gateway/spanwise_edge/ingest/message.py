"""One MQTT message as decoders see it, and the reasons to skip one."""

from dataclasses import dataclass, field


class Stale(Exception):
    """A retained message with no time of its own: it may be years old, so it is no measurement."""


class Repeated(Exception):
    """A second delivery of a message whose time was worked out on the first."""


class OtherPort(Exception):
    """A LoRaWAN frame that is not on the mapping's port. A later mapping may take it."""


@dataclass(eq=False)
class Message:
    topic: str
    payload: bytes
    received: float
    retained: bool = False
    structure: str | None = None
    """The name that the mapping or its topic gives, as for `sensor`."""
    sensor: str | None = None
    problems: list[str] = field(default_factory=list)
    """Why parts were left out. The rest is stored, and the message is listed as set aside."""
    timed_on_arrival: bool = False
    missing: int = 0
    """How many of its single values were null."""

    def arrival(self) -> float:
        """Return the arrival time, for data that has no time. A retained message raises Stale."""
        if self.retained:
            raise Stale
        self.timed_on_arrival = True
        return self.received
