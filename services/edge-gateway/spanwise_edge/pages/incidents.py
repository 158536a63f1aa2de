"""The pages on which an incident is acknowledged and given its verdict."""

from typing import Literal

from fastapi import Request, Response

from spanwise.federation.orders.bodies import Remark, Verdict
from spanwise.node.pages.logins import Fields, Operator, Visitor
from spanwise.node.pages.page_set import PAGE_ROWS, Offset, PageSet, go_to
from spanwise_edge.archive import Archive
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.pages.frames import labels_by_task


def add_pages(site: PageSet, book: Incidents, archive: Archive) -> None:
    routes = site.routes

    @routes.get("/incidents")
    def incidents(
        request: Request,
        who: Visitor,
        show: Literal["current", "all"] = "current",
        offset: Offset = 0,
    ) -> Response:
        rows = book.listed(PAGE_ROWS + 1, offset, current=show == "current" or None)
        return site.page(request, "incidents.html", rows=rows, show=show, offset=offset)

    @routes.get("/incidents/{key}")
    def incident(request: Request, who: Visitor, key: str) -> Response:
        found = book.get(key)
        labels = labels_by_task(archive, frames=bool(found.frame))
        return site.page(request, "incident.html", incident=found, labels=labels)

    @routes.post("/incidents/{key}/acknowledge")
    def acknowledge(who: Operator, fields: Fields, key: str) -> Response:
        book.acknowledge(key, who.name, Remark.model_validate(fields).note)
        return go_to("/incidents/{}", key)

    @routes.post("/incidents/{key}/close")
    def close(who: Operator, fields: Fields, key: str) -> Response:
        if "label" in fields:  # one list offers both; a task's name has no slash
            fields["task"], _, fields["label"] = fields["label"].partition("/")
        book.close(key, who.name, Verdict.model_validate(fields))
        return go_to("/incidents/{}", key)

    @routes.post("/incidents/{key}/withdraw")
    def withdraw(who: Operator, fields: Fields, key: str) -> Response:
        book.withdraw(key, who.name, Remark.model_validate(fields).note)
        return go_to("/incidents/{}", key)
