"""Publishes the replays, and then runs the live structures against the wall clock."""

import heapq
import itertools
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator

from spanwise.mqtt import Publisher
from spanwise.signals import wire
from spanwise.signals.types import Frame, Measurement
from spanwise_sim.config import SimulatorConfig
from spanwise_sim.live import Stream, StructureSimulation
from spanwise_sim.replay import DatasetReplay, Message

_TIMEOUT_S = 60
_ENDLESS_HEAD_START_S = 7 * 86_400


def simulate(config: SimulatorConfig) -> dict[str, dict[str, int]]:
    """Publish everything, and return each structure's counts once all is acknowledged."""
    replays = [DatasetReplay(entry).messages() for entry in config.replay]
    messages = itertools.chain(_distinct(itertools.chain(*replays)), _paced(live(config), config))
    for_ever = bool(config.structures) and config.duration_s is None
    counts: dict[str, dict[str, int]] = defaultdict(lambda: {"measurements": 0, "labels": 0})
    with Publisher(config.broker, timeout_s=None if for_ever else _TIMEOUT_S) as publisher:
        for message in messages:
            if isinstance(message, Measurement):
                publisher.publish(*wire.encode(message, packed=True))
                counts[message.structure]["measurements"] += 1
            else:
                publisher.publish(*wire.encode_label(*message))
                counts[message[0]]["labels"] += 1
    return dict(sorted(counts.items()))


def live(config: SimulatorConfig) -> Stream:
    """Return every live structure's messages, in the order in which they are sent."""
    # A fast run starts in the past, since a gateway sets future times aside.
    ahead_s = _fast_s(config) * max(0, 1 - 1 / config.speed)
    start = config.start or int(time.time() - ahead_s)
    structures = [
        StructureSimulation(structure, config.seed, start) for structure in config.structures
    ]
    streams = [stream for structure in structures for stream in structure.streams()]
    merged = heapq.merge(*streams, key=lambda timed: timed[0])
    end_s = config.duration_s or float("inf")
    return itertools.takewhile(lambda timed: timed[0] <= end_s, merged)


def _fast_s(config: SimulatorConfig) -> float:
    """Return the simulated seconds after which a fast run has reached the present."""
    return config.duration_s or _ENDLESS_HEAD_START_S


def _paced(timed: Stream, config: SimulatorConfig) -> Iterator[Message]:
    began = time.monotonic()
    for elapsed_s, message in timed:
        due_s = elapsed_s / config.speed
        if config.start is None and elapsed_s > _fast_s(config):
            due_s = max(due_s, elapsed_s - _fast_s(config) * (1 - 1 / config.speed))
        if (early_s := began + due_s - time.monotonic()) > 0:
            time.sleep(early_s)
        yield message


def _distinct(messages: Iterable[Message]) -> Iterator[Message]:
    """Yield the messages without repeated images or labels, so the counts match a gateway's."""
    seen: set[tuple[str, ...]] = set()
    for message in messages:
        key: tuple[str, ...]
        match message:
            case Measurement(structure, sensor, Frame() as frame):
                key = ("frame", structure, sensor, frame.sha256)
            case (structure, label) if label.frame:
                key = ("label", structure, label.task, label.frame)
            case _:
                yield message
                continue
        if key not in seen:
            seen.add(key)
            yield message
