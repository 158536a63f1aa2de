"""A gateway's REST routes for uploads, alarms and the frames that wait for a label."""

import asyncio
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from spanwise.errors import BadInput, Forbidden, NotFound
from spanwise.node.web.auth import Engineer, Reader, Uploader
from spanwise.settings import Name
from spanwise.signals import frames
from spanwise.signals.types import Frame, Measurement
from spanwise.signals.values import unix_seconds
from spanwise_edge.cameras.service import Cameras
from spanwise_edge.cameras.sightings import UNUSUAL
from spanwise_edge.ingest.admission import clock_objection
from spanwise_edge.ingest.ingest import Ingest

_PATIENCE_S = 20.0
Limit = Annotated[int, Query(ge=1, le=1000)]


def router(cameras: Cameras, ingest: Ingest) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["cameras"])
    routes.include_router(_uploads(ingest))

    @routes.get("/alarms")
    def alarms(who: Reader, task: str | None = None, limit: Limit = 100) -> dict[str, Any]:
        """List the latest frames that raised or upheld an alarm, newest first."""
        return {"alarms": list(map(asdict, cameras.sightings.alarms(task, limit)))}

    @routes.get("/uncertain")
    def uncertain(who: Reader, task: str | None = None, limit: Limit = 100) -> dict[str, Any]:
        """List the frames most worth labelling. One leaves the list when it has a label."""
        return {"frames": list(map(asdict, cameras.sightings.uncertain(task, limit)))}

    @routes.get("/unusual")
    def unusual(who: Reader, limit: Limit = 100) -> dict[str, Any]:
        """List the frames least like their camera's normal ones, and each camera's state."""
        found = cameras.sightings.unusual(limit)
        shown = ("id", "structure", "sensor", "frame", "t", "score", "threshold")
        listed = [{name: getattr(each, name) for name in shown} for each in found]
        return {"frames": listed} | cameras.unusual.status()

    @routes.post("/structures/{structure}/sensors/{sensor}/relearn", status_code=204)
    def relearn(who: Engineer, structure: Name, sensor: Name) -> None:
        """Have a camera learn what is normal from its next frames, as after it was moved."""
        cameras.unusual.relearn(structure, sensor)

    @routes.delete("/unusual/{sighting_id}", status_code=204)
    @routes.delete("/uncertain/{sighting_id}", status_code=204)
    def dismiss(who: Engineer, sighting_id: Annotated[int, Path(ge=0, lt=2**63)]) -> None:
        cameras.sightings.dismiss(sighting_id)

    @routes.get("/thresholds")
    def thresholds(who: Reader) -> dict[str, Any]:
        """List the score from which each image task raises an alarm here, and its basis."""
        return {"thresholds": cameras.thresholds()}

    @routes.get("/frames/{sha256}/picture", response_class=Response)
    def picture(
        who: Reader,
        sha256: str,
        task: str | None = None,
        unusual: bool = False,
        side_px: Annotated[int, Query(ge=16, le=4096)] = 1280,
    ) -> Response:
        """Return the frame, upright and reduced, under the heat map of `task` or of `unusual`."""
        shown = cameras.picture(sha256, UNUSUAL if unusual else task, side_px)
        return Response(shown, media_type="image/jpeg")

    return routes


def _uploads(ingest: Ingest) -> APIRouter:
    routes = APIRouter(max_body_size=frames.MAX_IMAGE_BYTES)

    def store(structure: str, sensor: str, frame: Frame) -> dict[str, Any]:
        frames.check_image(frame.data)
        item = Measurement(structure, sensor, frame)
        if objection := clock_objection(item, ingest.archive.clock()):
            raise BadInput(objection.reason)
        new = ingest.add([item])
        return {"frame": frame.sha256, "new": bool(new)}

    @routes.post("/structures/{structure}/sensors/{sensor}/frames", status_code=201)
    async def upload(
        who: Uploader, request: Request, structure: Name, sensor: Name, t: str | None = None
    ) -> dict[str, Any]:
        """Store the JPEG or PNG in the body. `t` is when it was taken, if not just now."""
        if who.role == "camera" and who.name != f"{structure}:{sensor}":
            raise Forbidden(f"this camera's account is named {structure}:{sensor}, not {who.name}")
        if not ingest.settings.takes(structure):
            raise NotFound(f"this gateway takes only {', '.join(ingest.settings.structures)}")
        if request.headers.get("content-type", "").startswith("multipart/"):
            raise BadInput("send the image as the body, not in a form: curl --data-binary @FILE")
        taken = ingest.archive.clock() if t is None else unix_seconds(t)
        frame = Frame(taken, await request.body())
        with suppress(TimeoutError):  # slows a bulk upload to the pace of the models
            async with asyncio.timeout(_PATIENCE_S):
                while ingest.is_behind:
                    await asyncio.sleep(0.05)
        return await run_in_threadpool(store, structure, sensor, frame)

    return routes
