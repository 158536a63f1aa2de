"""The cloud's copies of gateways' site settings, and of structures' titles and places."""

from spanwise.errors import Conflict
from spanwise.federation import office, reports
from spanwise.federation.orders.site import SITE, PlaceReport, SiteReport
from spanwise.node.store.database import Connection


def reported(db: Connection, gateway: str) -> SiteReport:
    """Return a gateway's site settings, or raise Conflict with the reason that there are none."""
    if found := SiteReport.read(reports.body_of(db, SiteReport.KIND, gateway, SITE)):
        return found
    unreported = f"{gateway} has not reported its site settings, or they are too large to send"
    raise Conflict(office.why_off(db, gateway, "orders") or unreported)


def places(
    db: Connection, structure: str | None = None, region: str | None = None
) -> dict[tuple[str, str], PlaceReport]:
    """Return each structure's title, place and time zone, by gateway and structure."""
    return {
        (report.origin, report.key): PlaceReport.read(report.body) or PlaceReport()
        for report in reports.latest(db, PlaceReport.KIND, structure, region)
    }
