"""The gateway as a running service."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

from fastapi import APIRouter, FastAPI

from spanwise.federation import task_store
from spanwise.federation.tasks.task import Task
from spanwise.federation.uplink.link import Link
from spanwise.monitoring.settings import MonitorSettings
from spanwise.node.access import accounts
from spanwise.node.store.database import Database
from spanwise.node.store.repage import repage
from spanwise.node.web.auth import Reader
from spanwise.node.web.server import create_app
from spanwise.notifications.routes import FailureCollector
from spanwise.owner_reports import routes as report_routes
from spanwise.owner_reports.schedule import monthly
from spanwise_edge.analysis import routes as analysis_routes
from spanwise_edge.analysis.service import Analyses, with_source_roles
from spanwise_edge.archive import Archive
from spanwise_edge.archive import routes as archive_routes
from spanwise_edge.archive.reserve import make_room_to_open
from spanwise_edge.cameras import routes as camera_routes
from spanwise_edge.cameras.service import Cameras
from spanwise_edge.config import GatewayConfig
from spanwise_edge.incidents import routes as incident_routes
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.ingest import routes as ingest_routes
from spanwise_edge.ingest.ingest import Ingest, Listener
from spanwise_edge.ingest.pacing import Pacing
from spanwise_edge.ingest.routes import IngestCollector
from spanwise_edge.learning.inference import assessor
from spanwise_edge.learning.training.privacy import ledger
from spanwise_edge.learning.training.process import TrainingProcess
from spanwise_edge.memory import trimming
from spanwise_edge.monitoring import routes as monitoring_routes
from spanwise_edge.monitoring.routes import MonitorCollector
from spanwise_edge.monitoring.service import MonitoringService
from spanwise_edge.office import records, trends
from spanwise_edge.office import routes as site_routes
from spanwise_edge.office.actions import Actions
from spanwise_edge.office.orders import Orders
from spanwise_edge.office.site_settings import Configured, Site
from spanwise_edge.pages import routes as page_routes
from spanwise_edge.pages.source import Gateway
from spanwise_edge.schema import PAGE_BYTES, open_database
from spanwise_edge.uplink import gateway_uplink, status


@contextmanager
def running(config: GatewayConfig) -> Iterator[FastAPI]:
    with ExitStack() as stack:
        make_room_to_open(config.database_path)
        repage(config.database_path, PAGE_BYTES)
        database = stack.enter_context(closing(open_database(config.database_path)))
        with database.write() as db:
            accounts.ensure(db, config.credentials, time.time())
            ledger.set_limit(db, config.max_epsilon)
            if not config.office.trends:
                trends.withdraw(db)
        stack.enter_context(trimming())
        archive = Archive(database)
        file = Configured(
            config.monitoring, config.ingest, config.cameras, config.structures, config.analysis
        )
        site = Site(database, file, config.office.orders, archive.clock)
        link = _federate(config, archive, stack)
        grades, tasks = config.monitoring.grades, partial(_tasks, database)
        incidents = Incidents(
            config.name,
            config.incidents,
            archive,
            config.ingest.broker,
            tasks,
            grades,
            config.listen,
        )
        monitor = MonitoringService(_monitoring(site.configured), archive, incidents)
        cameras = Cameras(site.configured.cameras, archive, incidents, tasks, config.unusual_frames)
        models = assessor.Assessor(archive, [monitor.assessed], incidents, grades, cameras.review)
        analyses = Analyses(site.configured.analysis, monitor, config.office.trends)
        listeners: list[Listener] = [monitor.listen, cameras.listen, models, analyses.listen]
        pacing = Pacing(lambda: monitor.settings, analyses.events.is_urgent)
        ingest = Ingest(
            config.name,
            site.configured.ingest,
            archive,
            listeners,
            cameras.listen,
            incidents,
            pacing,
        )
        site.applied = partial(_configure, monitor, ingest, cameras, analyses)
        # Listeners start before ingest, and so stop after it.
        for part in (incidents, monitor, models, analyses, ingest, cameras.watching(ingest)):
            stack.enter_context(part)
        if link and config.parent:
            record_bytes = records.most_bytes(config.parent.daily_budget_mb)
            actions = Actions(monitor, ingest, site, record_bytes).by_name()
            stack.enter_context(link.take_orders(Orders(database, config.office, actions)))
        if link and config.office.trends:
            stack.enter_context(trends.sending(monitor, link))
        shown = Gateway(monitor, ingest, site, analyses)
        pages = page_routes.pages(
            shown, cameras, link, partial(_reported_status, config, archive, local=True)
        )
        reports = report_routes.Reports(shown.every, archive.clock)
        report_routes.add_pages(pages, reports)
        stack.enter_context(monthly(reports, config.reports, database, config.data_dir / "reports"))
        routers = [
            report_routes.router(reports),
            _status_router(config, archive, link, cameras),
            ingest_routes.router(archive, ingest),
            archive_routes.router(archive),
            monitoring_routes.router(monitor),
            analysis_routes.router(analyses),
            incident_routes.router(incidents),
            site_routes.router(site, archive),
            assessor.router(models),
            camera_routes.router(cameras, ingest),
            pages.routes,
        ]
        yield create_app(
            "Spanwise gateway",
            database,
            routers,
            collectors=[
                IngestCollector(ingest),
                MonitorCollector(monitor),
                FailureCollector(incidents.notifications),
            ],
            problem=lambda: None if ingest.ready else "ingest is not ready: see /v1/ingest",
            missing_page=pages.not_found,
        )


def _monitoring(configured: Configured) -> MonitorSettings:
    return with_source_roles(configured.monitoring, configured.analysis)


def _configure(
    monitor: MonitoringService,
    ingest: Ingest,
    cameras: Cameras,
    analyses: Analyses,
    configured: Configured,
) -> None:
    if (monitoring := _monitoring(configured)) != monitor.settings:
        monitor.configure(monitoring)
    analyses.configure(configured.analysis)
    ingest.configure(configured.ingest)
    cameras.configure(configured.cameras)


def _federate(config: GatewayConfig, archive: Archive, stack: ExitStack) -> Link | None:
    if config.parent is None:
        return None
    database = archive.database
    uplink = gateway_uplink(database, config.parent.connect())
    link = Link(
        config.parent, uplink, partial(_reported_status, config, archive), lambda: training.wake()
    )
    training = TrainingProcess(
        config.name, database, config.database_path, config.training_threads, link.wake
    )
    stack.enter_context(training)
    return stack.enter_context(link)


def _reported_status(
    config: GatewayConfig, archive: Archive, local: bool = False
) -> dict[str, Any]:
    whole = status(archive)
    with archive.database.read() as db:
        return ledger.screened(db, whole, local=local) | {"office": config.office.on}


def _tasks(database: Database) -> list[Task]:
    with database.read() as db:
        return [state.task for state in task_store.every(db)]


def _status_router(
    config: GatewayConfig, archive: Archive, link: Link | None, cameras: Cameras
) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["status"])

    @routes.get("/status")
    def get_status(who: Reader) -> dict[str, Any]:
        own = {"name": config.name, "link": link.describe() if link else "none"}
        unusual = {"unusual_frames": cameras.unusual.status()}
        return own | unusual | _reported_status(config, archive, True)

    return routes
