"""A gateway's REST routes and Prometheus metrics for labels and stored data."""

import base64
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query
from fastapi.responses import Response, StreamingResponse
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from spanwise.errors import NotFound
from spanwise.node.web.auth import Engineer, Reader
from spanwise.settings import Name
from spanwise.signals.types import Frame
from spanwise.signals.values import Label, time_span
from spanwise_edge.archive import Archive, export, labels
from spanwise_edge.ingest.ingest import Ingest

_COUNTERS = {
    "blocks": "Blocks of samples stored.",
    "readings": "Readings stored.",
    "frames": "Frames stored.",
    "samples": "Samples, readings and frames stored.",
    "duplicates": "Measurements that were already stored.",
    "rejected": "Messages set aside as undecodable.",
    "ignored": "Retained messages with no time, and measurements of other structures.",
    "dropped_unlabelled_samples": "Unlabelled samples dropped to keep the quota.",
    "dropped_labelled_samples": "Labelled samples dropped to keep the quota.",
    "dropped_bytes": "Bytes dropped to keep the quota.",
    "listener_missed": "Stored measurements that a slow listener was not told of.",
    "listener_failures": "Calls of a listener that raised an error.",
}
_GAUGES = {
    "labels": "Labels in force.",
    "gaps": "Gaps in the stored blocks and readings.",
    "used_bytes": "The size of the database's contents.",
    "quota_bytes": "The disk quota.",
    "ready": "1 while subscribed and able to store.",
}


def figures(ingest: Ingest) -> dict[str, int]:
    return ingest.archive.counts() | {
        "listener_missed": sum(feed.missed for feed in ingest.feeds),
        "listener_failures": sum(feed.failures for feed in ingest.feeds),
        "quota_bytes": ingest.quota_bytes,
        "ready": ingest.ready,
    }


class IngestCollector(Collector):
    def __init__(self, ingest: Ingest) -> None:
        self._ingest = ingest

    def collect(self) -> Iterator[Metric]:
        values = figures(self._ingest)
        for family, names in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
            for name, meaning in names.items():
                yield family(f"spanwise_ingest_{name}", meaning, value=values[name])
        newest: dict[tuple[str, str], float] = {}
        for sensor in self._ingest.archive.sensors():
            key = sensor.structure, sensor.sensor
            newest[key] = max(newest.get(key, 0), sensor.heard)
        heard = GaugeMetricFamily(
            "spanwise_sensor_heard_timestamp_seconds",
            "When the sensor last brought something new.",
            labels=["structure", "sensor"],
        )
        for key, t in newest.items():
            heard.add_metric(key, t)
        yield heard


def router(archive: Archive, ingest: Ingest) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["data"])

    @routes.post("/structures/{structure}/labels", status_code=201)
    def add_label(who: Engineer, structure: Name, body: Label) -> dict[str, int]:
        """Label a range of time or a frame, before or after its data arrives."""
        return {"id": ingest.add_label(structure, body)}

    @routes.get("/structures/{structure}/labels")
    def list_labels(who: Reader, structure: Name) -> list[dict[str, Any]]:
        with archive.database.read() as db:
            found = labels.listed(db, structure=structure)
        return [{"id": each.id} | each.label.model_dump(exclude_none=True) for each in found]

    @routes.delete("/labels/{label_id}", status_code=204)
    def withdraw_label(who: Engineer, label_id: Annotated[int, Path(ge=0, lt=2**63)]) -> None:
        ingest.withdraw_label(label_id)

    @routes.get("/sensors")
    def list_sensors(who: Reader, structure: str | None = None) -> list[dict[str, Any]]:
        return list(map(asdict, archive.sensors(structure)))

    @routes.delete("/structures/{structure}/sensors/{sensor}", status_code=204)
    def remove_sensor(who: Engineer, structure: Name, sensor: Name) -> None:
        """Take a sensor off the lists until it sends again. Its stored data stays."""
        ingest.remove_sensor(structure, sensor)

    @routes.get("/ingest")
    def counts(who: Reader) -> dict[str, Any]:
        """Return what was stored, dropped and rejected, and why nothing arrives if that is so."""
        return figures(ingest) | {
            "problem": ingest.problem,
            "disk_problem": ingest.upkeep.problem,
            "raw_days": ingest.upkeep.raw_days(),
        }

    @routes.get("/ingest/rejects")
    def list_rejects(who: Reader) -> list[dict[str, Any]]:
        """List the latest undecodable messages, newest first. `head` is their start, in base64."""
        return [asdict(r) | {"head": base64.b64encode(r.head).decode()} for r in archive.rejects()]

    @routes.get("/ingest/refusals")
    def list_refusals(who: Reader, structure: str | None = None) -> list[dict[str, Any]]:
        """List the sensors and topics whose latest message was set aside, each with the reason."""
        return list(map(asdict, ingest.refusals.listed(structure)))

    @routes.get("/structures/{structure}/export")
    def export_csv(
        who: Reader,
        structure: Name,
        kind: str | None = None,
        sensor: Annotated[list[str] | None, Query()] = None,
        start: Annotated[str | None, Query(alias="from")] = None,
        end: Annotated[str | None, Query(alias="to")] = None,
    ) -> StreamingResponse:
        lines = export.as_csv(archive, structure, kind, sensor, *time_span(start, end))
        return StreamingResponse(lines, media_type="text/csv")

    @routes.get("/frames/{sha256}")
    def get_frame(who: Reader, sha256: str) -> Response:
        found = archive.frame(sha256)
        if found is None or not isinstance(found.value, Frame):
            raise NotFound("no such frame is stored")
        return Response(found.value.data, media_type=f"image/{export.image_type(found.value)}")

    return routes
