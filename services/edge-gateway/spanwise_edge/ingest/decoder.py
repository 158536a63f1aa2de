"""Decides what each message is, and gathers what a batch of them holds."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from spanwise.errors import BadInput, SpanwiseError, TooLarge, Unavailable
from spanwise.node.store import state
from spanwise.node.store.database import Connection, Database
from spanwise.signals import wire
from spanwise.signals.types import Frame, Measurement, Record
from spanwise.signals.values import Label
from spanwise_edge.archive.counters import Reject
from spanwise_edge.ingest import message, payloads
from spanwise_edge.ingest.message import Message, Repeated, Stale, checked_output
from spanwise_edge.ingest.points import slow_as_readings
from spanwise_edge.ingest.settings import IngestSettings, Mapping
from spanwise_edge.ingest.uptime import UptimeClock


class DecoderState:
    """JSON values that are saved in the same transaction as the data that changed them."""

    def __init__(self, database: Database | None = None) -> None:
        self._database = database
        self._values: dict[str, Any] = {}
        self._unsaved: set[str] = set()

    def get(self, key: str) -> Any:
        if key not in self._values and self._database is not None:
            with self._database.read() as db:
                return state.get(db, f"ingest/{key}")
        return self._values.get(key)

    def put(self, key: str, value: Any) -> None:
        self._values[key] = value
        self._unsaved.add(key)

    def save(self, db: Connection) -> None:
        for key in self._unsaved:
            state.put(db, f"ingest/{key}", self._values[key])

    def forget_unsaved(self) -> None:
        """Messages that were not stored will come again, and must not look like repeats."""
        while self._unsaved:
            del self._values[self._unsaved.pop()]

    def committed(self) -> None:
        self._unsaved.clear()


MAX_SENSORS = 10_000
_CLOCK_IS_SET = 1e8
"""1973. An earlier time is a count since boot, and would collide after the next one."""
_MAX_METADATA_BYTES = 1 << 16


@dataclass
class Batch:
    measurements: list[Measurement] = field(default_factory=list)
    labels: list[tuple[str, Label, bool]] = field(default_factory=list)
    """Each with its structure, and whether it is a broker's retained copy."""
    rejects: list[Reject] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)


class Decoder:
    def __init__(self, settings: IngestSettings, memory: DecoderState) -> None:
        self.sensors: set[tuple[str, str]] = set()
        self._settings = settings
        self._memory = memory
        self._plugins = {
            m.plugin: message.load_plugin(m.plugin) for m in settings.mappings if m.plugin
        }

    def filters(self) -> list[str]:
        """The topics to subscribe to."""
        structures = self._settings.structures
        own = [f"{wire.ROOT}/{structure}/#" for structure in structures or ["+"]]
        others = [topic for m in self._settings.mappings for topic in m.filters(structures)]
        return list(dict.fromkeys(own + others))

    def decode(self, message: Message, batch: Batch) -> None:
        """Adds to `batch`, whatever the message holds."""
        try:
            items = slow_as_readings(self._measurements(message, batch))
            for item in items:
                _check_clock(item)
            taken = [item for item in items if self._settings.takes(item.structure)]
            self._admit({(item.structure, item.sensor) for item in taken})
            batch.measurements += taken
            batch.skipped["ignored"] += len(items) - len(taken)
        except Stale:
            batch.skipped["ignored"] += 1
        except Repeated:
            batch.skipped["duplicates"] += 1
        except Unavailable:
            raise
        except SpanwiseError as error:
            message.problems.append(str(error))
        except Exception as error:  # a plug-in's fault must not stop the other sensors
            message.problems.append(f"the decoder failed: {error!r}")
        if message.problems:
            reason = "; ".join(dict.fromkeys(message.problems))
            batch.rejects.append(
                Reject.of(message.topic, message.payload, reason, message.received)
            )

    def _admit(self, sensors: set[tuple[str, str]]) -> None:
        new = sensors - self.sensors
        if new and len(self.sensors) + len(new) > MAX_SENSORS:
            raise TooLarge(f"a gateway takes {MAX_SENSORS:,} sensors: does the name keep changing?")
        self.sensors |= new

    def _measurements(self, message: Message, batch: Batch) -> list[Measurement]:
        wire.check_size(message.payload)
        if not message.payload:  # how a retained message is cleared
            raise Stale
        parent, _, leaf = message.topic.rpartition("/")
        for mapping in self._settings.mappings:
            if leaf == mapping.metadata_topic and mapping.pattern.fullmatch(
                f"{parent}/{mapping.levels[-1]}"
            ):
                self.keep_metadata(message.topic, message.payload)
                return []
            if match := mapping.pattern.fullmatch(message.topic):
                return self._mapped(mapping, message, match.groupdict())
        decoded = wire.decode(message.topic, message.payload, message.received)
        if isinstance(decoded, Measurement):
            if isinstance(decoded.value, Frame) and decoded.value.data is message.payload:
                message.arrival()
            return [decoded]
        if self._settings.takes(decoded[0]):
            batch.labels.append((*decoded, message.retained))
        return []

    def _mapped(
        self, mapping: Mapping, message: Message, names: dict[str, str]
    ) -> list[Measurement]:
        message.structure = mapping.structure or names.get("structure")
        message.sensor = mapping.sensor or names.get("sensor")
        if mapping.plugin:
            return list(map(checked_output, self._plugins[mapping.plugin](message)))
        metadata = self._metadata(mapping, message.topic)
        items = payloads.measurements(mapping, message, names.get("channel", "value"), metadata)
        if not items and not message.problems:
            raise BadInput("the mapping finds no values in the message")
        return self._timed(items, message) if mapping.clock == "boot" else items

    def _timed(self, items: list[Measurement], message: Message) -> list[Measurement]:
        by_sensor = defaultdict(list)
        for item in items:
            by_sensor[f"clock/{item.structure}/{item.sensor}/{message.topic}"].append(item)
        timed = []
        for key, own in by_sensor.items():
            clock = UptimeClock(**self._memory.get(key) or {})
            timed += payloads.on_real_time(own, message, clock)
            self._memory.put(key, vars(clock))
        return timed

    def keep_metadata(self, topic: str, payload: bytes) -> None:
        """For `topic` and its siblings."""
        parent = topic.rpartition("/")[0]
        if len(payload) > _MAX_METADATA_BYTES:
            raise BadInput(f"metadata may have {_MAX_METADATA_BYTES >> 10} KiB")
        self._memory.put(f"metadata/{parent}", wire.read_json(payload))

    def _metadata(self, mapping: Mapping, topic: str) -> object:
        if mapping.metadata_topic is None:
            return None
        parent = topic.rpartition("/")[0]
        metadata = self._memory.get(f"metadata/{parent}")
        if metadata is None and not (mapping.rate_hz and mapping.unit):
            raise BadInput(
                f"no rate and unit have come on {parent}/{mapping.metadata_topic}: "
                "have the device retain that message, or set `rate_hz` and `unit`"
            )
        return metadata


def _check_clock(item: Measurement) -> None:
    t = item.value.start if isinstance(item.value, Record) else item.value.t
    if t < _CLOCK_IS_SET:
        raise BadInput(
            f"the time {t:g} is before 1973, so the device's clock is not set: "
            'if it counts from boot, give it a mapping with `clock = "boot"`'
        )
