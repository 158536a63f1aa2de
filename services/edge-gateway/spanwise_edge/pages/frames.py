"""The pages on which a person labels the frames that a model is unsure of, and reviews labels."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import Path, Query, Request, Response

from spanwise.errors import BadInput, Conflict, NotFound
from spanwise.federation import task_store
from spanwise.federation.tasks.classifier import Classifier
from spanwise.node.access import audit
from spanwise.node.pages.logins import Fields, Operator, Visitor
from spanwise.node.pages.page_set import PAGE_ROWS, Offset, PageSet, go_to
from spanwise.node.store.database import Connection
from spanwise.signals.values import Label
from spanwise_edge.archive import Archive
from spanwise_edge.archive.tables import labels
from spanwise_edge.cameras.service import Cameras
from spanwise_edge.cameras.sightings import sightings
from spanwise_edge.pages.source import Gateway

Id = Annotated[int, Path(ge=0, lt=2**63)]
_SHOWN = 12
_GIVE = "give label"


def labels_by_task(archive: Archive, frames: bool) -> dict[str, tuple[str, ...]]:
    """Return the labels of each task that classifies frames, or else vibration alone."""
    with archive.database.read() as db:
        models = {state.name: state.task.model for state in task_store.every(db)}
    return {
        name: model.labels
        for name, model in models.items()
        if isinstance(model, Classifier) and model.takes_records != frames and not model.multimodal
    }


def add_pages(site: PageSet, gateway: Gateway, cameras: Cameras) -> None:
    routes, archive = site.routes, gateway.monitor.archive

    @routes.get("/frames")
    def frames(
        request: Request, who: Visitor, labelled: int | None = None, dismissed: int | None = None
    ) -> Response:
        """Show the frames to label, and a way to undo what was last `labelled` or `dismissed`."""
        return site.page(
            request,
            "frames.html",
            sightings=cameras.sightings.uncertain(limit=_SHOWN),
            unusual=cameras.sightings.unusual(limit=_SHOWN),
            looking=cameras.unusual.status(),
            labels=labels_by_task(archive, frames=True),
            labelled=labelled,
            dismissed=dismissed,
            place=gateway.place,
        )

    @routes.get("/labels")
    def given_labels(request: Request, who: Visitor, offset: Offset = 0) -> Response:
        query = labels.select().filter_by(withdrawn=False).order_by(labels.c.id.desc())
        with archive.database.read() as db:
            rows = db.execute(query.limit(PAGE_ROWS + 1).offset(offset)).all()
            authors = _authors(db, [row.id for row in rows])
        return site.page(
            request, "labels.html", rows=rows, authors=authors, offset=offset, place=gateway.place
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
        same = labels.select().filter_by(task=label.task, frame=label.frame, withdrawn=False)
        with archive.database.write() as db:
            if (old := db.execute(same).first()) is None:
                label_id = archive.add_label(db, found.structure, label)
                audit.record(db, who.name, _GIVE, str(label_id), label=label.label, frame=sha256)
                return go_to("/frames", labelled=label_id)
        if old.label != label.label:
            raise Conflict(
                f"this frame was already labelled {old.label}: "
                "to change that, first withdraw it from the list of labels given"
            )
        return go_to("/frames", labelled=old.id)

    @routes.post("/labels/{label_id}/withdraw")
    def withdraw_label(who: Operator, fields: Fields, label_id: Id) -> Response:
        with archive.database.write() as db:
            archive.withdraw_label(db, label_id)
            audit.record(db, who.name, "withdraw label", str(label_id))
        return go_to("/labels" if "listed" in fields else "/frames")

    @routes.post("/sightings/{sighting_id}/dismiss")
    def dismiss(who: Operator, fields: Fields, sighting_id: Id) -> Response:
        cameras.sightings.dismiss(sighting_id)
        return go_to("/frames", dismissed=sighting_id)

    @routes.post("/sightings/{sighting_id}/restore")
    def restore(who: Operator, fields: Fields, sighting_id: Id) -> Response:
        change = sightings.update().filter_by(id=sighting_id).values(uncertain=True)
        with archive.database.write() as db:
            if not db.execute(change).rowcount:
                raise NotFound("that frame is no longer stored")
        return go_to("/frames")


def _authors(db: Connection, label_ids: list[int]) -> dict[str, Any]:
    """Return the audit entries of those labels that were given on these pages, by id."""
    query = audit.audit.select().filter_by(action=_GIVE).order_by("id")
    rows = db.execute(query.where(audit.audit.c.subject.in_(list(map(str, label_ids)))))
    return {row["subject"]: row for row in rows.mappings()}
