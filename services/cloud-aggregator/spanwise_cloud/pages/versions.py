"""The pages of tasks and their versions, with promote and roll back."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from fastapi import Path, Query, Request, Response

from spanwise.errors import Conflict, NotFound
from spanwise.federation import task_store
from spanwise.federation.aggregator import status
from spanwise.federation.task_store import TaskState
from spanwise.node.access import accounts
from spanwise.node.access.audit import audit
from spanwise.node.pages import charts
from spanwise.node.pages.charts import Chart, Series
from spanwise.node.pages.language import _
from spanwise.node.pages.logins import Administrator, Fields, Visitor
from spanwise.node.pages.page_set import PageSet, go_to
from spanwise.node.store.database import Connection
from spanwise.settings import Name
from spanwise_cloud import registry, reported
from spanwise_cloud.cloud import Cloud

Number = Annotated[int, Path(ge=0, lt=2**53)]
Before = Annotated[int | None, Query(ge=0, le=2**53)]
_CHARTED, _MOST_ACTS = 200, 20
_ACTS = ("promote", "pin", "unpin", "rollback")


def add_pages(site: PageSet, cloud: Cloud) -> None:
    routes, database = site.routes, cloud.database

    def describe(db: Connection, state: TaskState) -> dict[str, Any]:
        return status.task_summary(db, cloud, state) | {
            "score": reported.stable_score(db, state)["score"]
        }

    def change(action: Callable[..., TaskState], task: str, *rest: Any) -> Response:
        with database.write() as db:
            action(db, task, *rest)
        cloud.wake()
        return go_to("/tasks/{}", task)

    @routes.get("/tasks")
    def list_tasks(request: Request, who: Visitor) -> Response:
        with database.read() as db:
            found = [describe(db, state) for state in task_store.every(db)]
        return site.page(request, "tasks.html", tasks=found)

    @routes.get("/tasks/{name}")
    def task(request: Request, who: Visitor, name: Name, before: Before = None) -> Response:
        with database.read() as db:
            found = describe(db, task_store.get(db, name))
            rows = status.version_history(db, name, cloud.name, _CHARTED, before)
            own = audit.select().where(audit.c.subject == name, audit.c.action.in_(_ACTS))
            acts = db.execute(own.order_by(audit.c.id.desc()).limit(_MOST_ACTS)).mappings().all()
        return site.page(
            request, "task.html", task=found, rows=rows[::-1], chart=_accuracy(rows), acts=acts
        )

    @routes.get("/tasks/{name}/versions/{number}")
    def version(request: Request, who: Visitor, name: Name, number: Number) -> Response:
        with database.read() as db:
            found, sees = describe(db, task_store.get(db, name)), accounts.visible_to(db, who)
            rows = status.version_history(db, name, cloud.name, 1, number + 1)
        if not rows or rows[0]["number"] != number:
            raise NotFound(f"task {name!r} has no version {number}")
        shares, votes = rows[0]["shares"], rows[0].get("gate", {}).get("scores", {})
        sites = [(s, shares.get(s), votes.get(s)) for s in sorted({*shares, *votes}) if sees(s)]
        return site.page(request, "version.html", task=found, version=rows[0], sites=sites)

    @routes.post("/tasks/{name}/versions/{number}/promote")
    def promote(who: Administrator, fields: Fields, name: Name, number: Number) -> Response:
        return change(_promote, name, number, fields, who.name)

    @routes.post("/tasks/{name}/versions/{number}/rollback")
    def roll_back(who: Administrator, fields: Fields, name: Name, number: Number) -> Response:
        return change(registry.roll_back, name, str(number), who.name, cloud.clock())

    @routes.post("/tasks/{name}/unpin")
    def unpin(who: Administrator, fields: Fields, name: Name) -> Response:
        return change(registry.unpin, name, who.name)


def _promote(db: Connection, task: str, number: int, fields: dict[str, str], by: str) -> TaskState:
    """Promote a version. A pin is moved or lifted only if the form says which."""
    pin = fields.get("pin")
    if task_store.lock(db, task).progress.pinned and pin not in ("move", "lift"):
        raise Conflict("another version is pinned: reload the page, and move or lift the pin")
    return registry.promote(db, task, str(number), pin not in (None, "lift"), by)


def _accuracy(rows: list[dict[str, Any]]) -> Chart | None:
    judged = [row for row in rows if "gate" in row]
    numbers, means = [row["number"] for row in judged], [row["gate"]["score"] for row in judged]
    series = [Series("", numbers, means), Series("", numbers, means, "dots")]
    title = _("Accuracy on the gateways' held-out data (mean recall, or R²)")
    return charts.plot(title, _("version"), series, partial(charts.linear, whole=True))
