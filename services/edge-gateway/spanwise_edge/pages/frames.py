"""The page on which a person labels the frames that a model is unsure of."""

from contextlib import suppress
from typing import Annotated

from fastapi import Path, Query, Request, Response

from spanwise.errors import BadInput, NotFound
from spanwise.federation import task_store
from spanwise.federation.tasks.classifier import Classifier
from spanwise.node.pages.logins import Fields, Operator, Visitor
from spanwise.node.pages.page_set import PageSet, go_to
from spanwise.signals.values import Label
from spanwise_edge.archive import Archive
from spanwise_edge.cameras.service import Cameras

Id = Annotated[int, Path(ge=0, lt=2**63)]
_SHOWN = 12


def labels_by_task(archive: Archive, frames: bool) -> dict[str, tuple[str, ...]]:
    """Return the labels of each task that classifies frames, or else vibration alone."""
    with archive.database.read() as db:
        models = {state.name: state.task.model for state in task_store.every(db)}
    return {
        name: model.labels
        for name, model in models.items()
        if isinstance(model, Classifier) and model.takes_records != frames and not model.multimodal
    }


def add_pages(site: PageSet, cameras: Cameras, archive: Archive) -> None:
    routes = site.routes

    @routes.get("/frames")
    def frames(request: Request, who: Visitor, labelled: int | None = None) -> Response:
        """Show the frames to label. `labelled` is the last label, which can be taken back."""
        return site.page(
            request,
            "frames.html",
            sightings=cameras.sightings.uncertain(limit=_SHOWN),
            labels=labels_by_task(archive, frames=True),
            labelled=labelled,
        )

    @routes.get("/frames/{sha256}")
    def picture(
        who: Visitor,
        sha256: str,
        task: str | None = None,
        side_px: Annotated[int, Query(ge=16, le=4096)] = 1280,
    ) -> Response:
        """Return a frame, under the heat map of `task` if one is kept."""
        with suppress(NotFound):
            return Response(cameras.picture(sha256, task, side_px), media_type="image/jpeg")
        return Response(cameras.picture(sha256, None, side_px), media_type="image/jpeg")

    @routes.post("/frames/{sha256}/label")
    def add_label(who: Operator, fields: Fields, sha256: str) -> Response:
        label, found = Label.model_validate(fields | {"frame": sha256}), archive.frame(sha256)
        if found is None:
            raise NotFound("that frame is no longer stored")
        if label.label not in labels_by_task(archive, frames=True).get(label.task, ()):
            raise BadInput(f"{label.label!r} is not a label of an image task {label.task!r}")
        with archive.database.write() as db:
            label_id = archive.add_label(db, found.structure, label)
        return go_to("/frames?labelled={}", label_id)

    @routes.post("/labels/{label_id}/withdraw")
    def withdraw_label(who: Operator, fields: Fields, label_id: Id) -> Response:
        with archive.database.write() as db:
            archive.withdraw_label(db, label_id)
        return go_to("/frames")

    @routes.post("/sightings/{sighting_id}/dismiss")
    def dismiss(who: Operator, fields: Fields, sighting_id: Id) -> Response:
        cameras.sightings.dismiss(sighting_id)
        return go_to("/frames")
