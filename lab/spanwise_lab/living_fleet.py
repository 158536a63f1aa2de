"""Puts the simulator's showcase fleet on the demo's gateways, and keeps it alive."""

import fnmatch
import heapq
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from spanwise.mqtt import Publisher
from spanwise.node.loops import Loop
from spanwise.settings import load
from spanwise.signals import wire
from spanwise_edge.archive import Archive
from spanwise_edge.archive.chunks import chunk_of, series_chunk
from spanwise_edge.config import GatewayConfig
from spanwise_edge.schema import open_database
from spanwise_lab.stack import Json, Progress, Stack
from spanwise_sim.fleets.showcase import (
    BASELINE_S,
    CRACK_LIMIT_MM,
    FLEET,
    HISTORY_S,
    Showcased,
    Signals,
)

TUNNEL_GATEWAY = "gateway-4"
_HOSTED = {"gateway-1": FLEET[:1], "gateway-2": FLEET[1:4:2], "gateway-3": FLEET[2:3]}
_HOSTED[TUNNEL_GATEWAY] = FLEET[4:]
_TIME_ZONE = "Asia/Shanghai"
_LINK_UP_S, _LINK_DOWN_S, _TUNNEL_HEARTBEAT_S = 180, 90, 10
_LEARNED_S = 1800
_LIMITS: list[Json] = [
    {"channel": "crack-*", "unit": "mm", "above": CRACK_LIMIT_MM},
    {"channel": "joint", "unit": "mm", "above": 65, "below": 20},
    {"channel": "convergence", "unit": "mm", "above": 3},
]


def configure(gateway: str, config: Json) -> None:
    """Add a gateway's share of the fleet to its settings."""
    own = _HOSTED[gateway]
    config["ingest"]["structures"] += [each.name for each in own]
    config["structures"] = {each.name: _shown(each) for each in own}
    gauges = [name for each in own for name in each.gauges]
    limits = [limit for limit in _LIMITS if fnmatch.filter(gauges, limit["channel"])]
    config["monitoring"] = {"limits": limits}
    if gateway == TUNNEL_GATEWAY:
        config["parent"] |= {"heartbeat_s": _TUNNEL_HEARTBEAT_S, "offline_days": 7}


def _shown(structure: Showcased) -> dict[str, Any]:
    return {
        "title": f"{structure.title} (simulated)",
        "place": structure.place,
        "latitude": structure.latitude,
        "longitude": structure.longitude,
        "time_zone": _TIME_ZONE,
    }


@contextmanager
def living(
    stack: Stack, folder: Path, trained: Sequence[str], progress: Progress
) -> Iterator[None]:
    """Import the fleet's history, and publish its signals until this is left.

    The structures in `trained`, which only held training data, are retired.
    """
    now = time.time()
    progress("importing a year of simulated history for four bridges and a tunnel")
    signals = {each.name: Signals(each, now) for each in FLEET}
    for (gateway, own), structure in zip(_HOSTED.items(), trained, strict=True):
        reason = {"reason": "it only held the demo's training data"}
        stack.client(gateway).request("POST", "/v1/structures/{}/retire", structure, json=reason)
        config = load(GatewayConfig, folder / f"{gateway}.toml")
        with closing(open_database(config.database_path)) as database:
            for each in own:
                _import(Archive(database), each.name, signals[each.name])
    with ExitStack() as held:
        publisher = held.enter_context(Publisher(config.ingest.broker, timeout_s=None))
        messages = heapq.merge(*(each.live() for each in signals.values()), key=lambda m: m[0])
        waiting = next(messages)

        def publish() -> float:
            nonlocal waiting
            while waiting[0] <= time.time():
                publisher.publish(*wire.encode(waiting[1], packed=True))
                waiting = next(messages)
            return waiting[0] - time.time()

        held.enter_context(Loop("sensors", publish))
        progress("the gateways are learning from it")
        stack.wait(partial(_has_learned, stack), "the fleet's baselines", _LEARNED_S)
        stack.switch_link(TUNNEL_GATEWAY, _LINK_UP_S, _LINK_DOWN_S)
        yield


def _import(archive: Archive, structure: str, signals: Signals) -> None:
    """Store the history. Its first year counts as imported, so the rest is judged as it comes."""
    chunks = [series_chunk(structure, *series) for series in signals.past_readings()]
    end = max(chunk.end for chunk in chunks)
    chunks += map(chunk_of, signals.past_records())
    with archive.database.write() as db:
        archive.add_chunks(db, chunks)
    archive.note_import(structure, end - HISTORY_S, end - HISTORY_S + BASELINE_S)


def _has_learned(stack: Stack) -> bool:
    time.sleep(1)
    reported = stack.client().request("GET", "/v1/structures")["structures"]
    ready = {
        each["structure"]
        for each in reported
        if each["state"] in ("normal", "changed", "outside learned conditions")
    }
    return ready >= {each.name for each in FLEET}
