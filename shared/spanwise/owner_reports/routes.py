"""The route and the page that give reports, at a gateway or at the cloud."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse

from spanwise.errors import BadInput, NotFound
from spanwise.node.access.accounts import Account
from spanwise.node.pages.logins import Visitor
from spanwise.node.pages.page_set import PageSet
from spanwise.node.store.database import Clock
from spanwise.node.web.auth import Viewer
from spanwise.owner_reports import document
from spanwise.owner_reports.contents import Subject
from spanwise.owner_reports.request import ReportRequest

Asked = Annotated[ReportRequest, Query()]


@dataclass(frozen=True)
class Reports:
    """The maker of one service's reports."""

    visible: Callable[[Account], Sequence[Subject]]
    """Return every structure that an account may see."""
    clock: Clock

    def make(self, who: Account, asked: ReportRequest) -> str:
        found = [
            each
            for each in self.visible(who)
            if asked.structure in (None, each.name) and asked.gateway in (None, each.gateway)
        ]
        if asked.structure and not found:
            raise NotFound(f"no structure {asked.structure!r} is monitored here")
        if asked.structure and found[1:]:
            gateways = ", ".join(str(each.gateway) for each in found)
            raise BadInput(f"several gateways report {asked.structure}: name one of {gateways}")
        return document.report(found, asked, self.clock())

    def answer(self, who: Account, asked: ReportRequest) -> Response:
        policy = f"{document.POLICY}; frame-ancestors 'none'"
        return HTMLResponse(self.make(who, asked), headers={"Content-Security-Policy": policy})


def router(reports: Reports) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["structures"])

    @routes.get("/report", response_class=HTMLResponse)
    def get_report(who: Viewer, asked: Asked) -> Response:
        """Return the owner's report on a structure, on an event, or on all structures."""
        return reports.answer(who, asked)

    return routes


def add_pages(site: PageSet, reports: Reports) -> None:
    @site.routes.get("/reports")
    def form(request: Request, who: Visitor, structure: str = "", gateway: str = "") -> Response:
        found = sorted(reports.visible(who), key=lambda each: each.name)
        return site.page(request, "reports.html", found=found, chosen=structure, gateway=gateway)

    @site.routes.get("/reports/document")
    def report(who: Visitor, asked: Asked) -> Response:
        return reports.answer(who, asked)
