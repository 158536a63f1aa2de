"""Decodes each message by Spanwise's own format, a mapping or a user's plug-in, into a batch."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points

import numpy as np

from spanwise.errors import BadInput, SpanwiseError, Unavailable
from spanwise.signals import units, wire
from spanwise.signals.types import Frame, Measurement, Reading, Record
from spanwise.signals.values import Label, number, unix_seconds
from spanwise_edge.archive.counters import Reject
from spanwise_edge.ingest import payloads
from spanwise_edge.ingest.admission import NO_ROOM, Objection, SensorNames, clock_objection
from spanwise_edge.ingest.decoder_state import DecoderState
from spanwise_edge.ingest.message import Message, OtherPort, Repeated, Stale
from spanwise_edge.ingest.points import slow_as_readings
from spanwise_edge.ingest.refusals import Origin, Outcome
from spanwise_edge.ingest.settings import IngestSettings, Mapping
from spanwise_edge.ingest.uptime import UptimeClock

_MAX_METADATA_BYTES = 1 << 16

GROUP = "spanwise.decoders"
Plugin = Callable[[Message], Iterable[Measurement]]


@dataclass
class Batch:
    """What several messages hold, to be stored in one transaction."""

    measurements: list[Measurement] = field(default_factory=list)
    labels: list[tuple[str, Label, bool]] = field(default_factory=list)
    """Each label with its structure, and whether it is a broker's retained copy."""
    rejects: list[Reject] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    outcomes: list[Outcome] = field(default_factory=list)


class Decoder:
    def __init__(
        self,
        settings: IngestSettings,
        decoder_state: DecoderState,
        names: SensorNames | None = None,
    ) -> None:
        self._names = names or SensorNames()
        self._settings = settings
        self._state = decoder_state
        self._plugins = {m.plugin: _load_plugin(m.plugin) for m in settings.mappings if m.plugin}

    def filters(self) -> list[str]:
        """Return the topics to subscribe to."""
        return self._settings.filters()

    def decode(self, message: Message, batch: Batch) -> None:
        """Add the message's measurements, labels or problems to `batch`."""
        items: list[Measurement] = []
        try:
            found = slow_as_readings(self._measurements(message, batch))
            items = [item for item in found if self._settings.takes(item.structure)]
            batch.skipped["ignored"] += len(found) - len(items)
        except (Stale, OtherPort):
            batch.skipped["ignored"] += 1
        except Repeated:
            batch.skipped["duplicates"] += 1
        except Unavailable:
            raise
        except SpanwiseError as error:
            message.problems.append(str(error))
        except Exception as error:  # a plug-in's fault must not stop the other sensors
            message.problems.append(f"the decoder failed: {error!r}")
        self.admit(message, items, batch)

    def admit(self, message: Message, items: list[Measurement], batch: Batch) -> None:
        """Add to `batch` the items that may be stored, and set the message aside if any may not.

        One sensor's fault costs the message's other sensors nothing.
        """
        own = Origin(message.topic[:500], _as_name(message.structure), _as_name(message.sensor))
        outcomes = {own: Outcome(own)}
        if message.problems:
            reason = "; ".join(dict.fromkeys(message.problems))
            outcomes[own] = Outcome(own, Objection("unreadable", reason), partly=bool(items))
        room: dict[tuple[str, str], bool] = {}
        for item in items:
            name = item.structure, item.sensor
            origin = Origin(own.topic, *name)
            objection = clock_objection(item, message.received)
            if objection is None and name not in room:
                room[name] = self._names.admit(name, message.received)
            if objection is None and room[name]:
                batch.measurements.append(item)
                outcomes.setdefault(origin, Outcome(origin))
            else:
                outcomes[origin] = Outcome(origin, objection or NO_ROOM)
        batch.outcomes += outcomes.values()
        objections = [each.objection.reason for each in outcomes.values() if each.objection]
        if objections:
            message.problems += objections
            reason = "; ".join(dict.fromkeys(objections))
            batch.rejects.append(
                Reject.of(message.topic, message.payload, reason, message.received)
            )

    def _measurements(self, message: Message, batch: Batch) -> list[Measurement]:
        wire.check_size(message.payload)
        if not message.payload:  # how a retained message is cleared
            raise Stale
        parent, _, leaf = message.topic.rpartition("/")
        on_other_port = False
        for mapping in self._settings.mappings:
            if leaf == mapping.metadata_topic and mapping.pattern.fullmatch(
                f"{parent}/{mapping.levels[-1]}"
            ):
                self.keep_metadata(message.topic, message.payload)
                return []
            if match := mapping.pattern.fullmatch(message.topic):
                with suppress(OtherPort):
                    return self._mapped(mapping, message, match.groupdict())
                on_other_port = True
        if on_other_port:
            raise OtherPort
        message.structure, message.sensor = wire.names_in(message.topic)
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
            return list(map(_checked_output, self._plugins[mapping.plugin](message)))
        if mapping.format == "sparkplug":
            from spanwise_edge.ingest import sparkplug  # which imports protobuf

            return sparkplug.measurements(mapping, message, self._state)
        metadata = self._metadata(mapping, message.topic)
        items = payloads.measurements(mapping, message, names.get("channel", "value"), metadata)
        if not (items or message.problems or message.missing):
            raise BadInput("the mapping finds no values in the message")
        return self._timed(items, message) if mapping.clock == "boot" else items

    def _timed(self, items: list[Measurement], message: Message) -> list[Measurement]:
        by_sensor = defaultdict(list)
        for item in items:
            by_sensor[f"clock/{item.structure}/{item.sensor}/{message.topic}"].append(item)
        timed = []
        for key, own in by_sensor.items():
            clock = UptimeClock(**self._state.get(key) or {})
            timed += payloads.to_unix_time(own, message, clock)
            self._state.put(key, vars(clock))
        return timed

    def keep_metadata(self, topic: str, payload: bytes) -> None:
        """Keep a metadata message for `topic` and its siblings."""
        parent = topic.rpartition("/")[0]
        if len(payload) > _MAX_METADATA_BYTES:
            raise BadInput(f"metadata may have {_MAX_METADATA_BYTES >> 10} KiB")
        self._state.put(f"metadata/{parent}", wire.read_json(payload))

    def _metadata(self, mapping: Mapping, topic: str) -> object:
        if mapping.metadata_topic is None:
            return None
        parent = topic.rpartition("/")[0]
        metadata = self._state.get(f"metadata/{parent}")
        if metadata is None and not (mapping.rate_hz and mapping.unit):
            raise BadInput(
                f"no rate and unit have come on {parent}/{mapping.metadata_topic}: "
                "have the device retain that message, or set `rate_hz` and `unit`"
            )
        return metadata


def _as_name(text: str | None) -> str | None:
    with suppress(BadInput):
        return wire.name(text) if text else None
    return None


def _load_plugin(name: str) -> Plugin:
    """Return the decoder named by `module:function`, or by an installed entry point."""
    found = [EntryPoint(name, name, GROUP)] if ":" in name else entry_points(group=GROUP, name=name)
    for point in found:
        try:
            return point.load()
        except Exception as error:
            raise BadInput(f"the plug-in {name} cannot be loaded: {error!r}") from error
    raise BadInput(f"no package offers the plug-in {name} in {GROUP}; or write module:function")


def _checked_output(item: Measurement) -> Measurement:
    """Return a plug-in's result, checked by the rules that the built-in decoders keep."""
    value: Record | Reading | Frame
    match item.value:
        case Record(start, rate_hz, channels, each, samples):
            names, samples = list(map(wire.name, channels)), np.asarray(samples, np.float64)
            value = wire.checked_record(unix_seconds(start), rate_hz, names, each, samples)
        case Reading(t, given, unit):
            value = Reading(unix_seconds(t), number(given, "value"), units.require(unit))
        case Frame(t, data):
            value = wire.decode_frame(bytes(data), unix_seconds(t))
        case _:
            raise BadInput("a measurement's value is a Record, a Reading or a Frame")
    return Measurement(wire.name(item.structure), wire.name(item.sensor), value)
