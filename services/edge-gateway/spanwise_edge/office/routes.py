"""A gateway's REST routes for its site settings."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from spanwise.federation.orders.site import LimitPreview, SiteChange, SiteRollback
from spanwise.node.web.auth import Engineer, Reader
from spanwise_edge.archive import Archive
from spanwise_edge.office.preview import preview
from spanwise_edge.office.site_settings import Site


def router(site: Site, archive: Archive) -> APIRouter:
    routes = APIRouter(prefix="/v1/site", tags=["site settings"])

    @routes.get("")
    def get_settings(who: Reader, version: int | None = None) -> dict[str, Any]:
        """Return the site settings that are in force, or an earlier `version`."""
        return site.current() if version is None else site.version(version)

    @routes.get("/versions")
    def list_versions(
        who: Reader, limit: Annotated[int, Query(ge=1, le=1000)] = 100
    ) -> dict[str, Any]:
        return {"versions": site.versions(limit)}

    @routes.patch("")
    def change_settings(who: Engineer, change: SiteChange) -> dict[str, Any]:
        """Replace the sections that are given. They take effect at once."""
        return site.change(who.name, change)

    @routes.post("/rollback")
    def roll_back(who: Engineer, asked: SiteRollback) -> dict[str, Any]:
        return site.roll_back(who.name, asked)

    @routes.post("/preview")
    def preview_limits(who: Engineer, asked: LimitPreview) -> dict[str, Any]:
        """Count how often these limits would have fired on the stored history."""
        return preview(archive, asked, site.configured.monitoring.clear_s)

    return routes
