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
from spanwise.node.access import accounts
from spanwise.node.store.database import Database
from spanwise.node.store.repage import repage
from spanwise.node.web.auth import Reader
from spanwise.node.web.server import create_app
from spanwise.notifications.routes import FailureCollector
from spanwise_edge.archive import Archive
from spanwise_edge.archive import routes as archive_routes
from spanwise_edge.archive.reserve import make_room_to_open
from spanwise_edge.cameras import routes as camera_routes
from spanwise_edge.cameras.service import Cameras
from spanwise_edge.config import GatewayConfig
from spanwise_edge.incidents import routes as incident_routes
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.ingest import Ingest
from spanwise_edge.ingest import routes as ingest_routes
from spanwise_edge.ingest.ingest import Listener
from spanwise_edge.ingest.pacing import Pacing
from spanwise_edge.ingest.routes import IngestCollector
from spanwise_edge.learning.inference import assessor
from spanwise_edge.learning.training.privacy import ledger
from spanwise_edge.learning.training.process import TrainingProcess
from spanwise_edge.monitoring import routes as monitoring_routes
from spanwise_edge.monitoring.routes import MonitorCollector
from spanwise_edge.monitoring.service import MonitoringService
from spanwise_edge.pages import routes as page_routes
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
        archive = Archive(database)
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
        monitor = MonitoringService(config.monitoring, archive, incidents)
        cameras = Cameras(config.cameras, archive, incidents, tasks)
        models = assessor.Assessor(archive, [monitor.assessed], incidents, grades, cameras.review)
        listeners: list[Listener] = [monitor.listen, cameras.listen, models]
        pacing = Pacing(lambda: monitor.settings)
        ingest = Ingest(
            config.name, config.ingest, archive, listeners, cameras.listen, incidents, pacing
        )
        # Listeners start before ingest, and so stop after it.
        for part in (incidents, monitor, models, ingest, cameras.watching(ingest)):
            stack.enter_context(part)
        routers = [
            _status_router(config.name, archive, link),
            ingest_routes.router(archive, ingest),
            archive_routes.router(archive),
            monitoring_routes.router(monitor),
            incident_routes.router(incidents),
            assessor.router(models),
            camera_routes.router(cameras, ingest),
            page_routes.router(monitor, cameras, ingest, link),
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
        )


def _federate(config: GatewayConfig, archive: Archive, stack: ExitStack) -> Link | None:
    if config.parent is None:
        return None
    database = archive.database
    uplink = gateway_uplink(database, config.parent.connect())
    link = Link(config.parent, uplink, partial(_reported_status, archive), lambda: training.wake())
    training = TrainingProcess(
        config.name, database, config.database_path, config.training_threads, link.wake
    )
    stack.enter_context(training)
    return stack.enter_context(link)


def _reported_status(archive: Archive, local: bool = False) -> dict[str, Any]:
    whole = status(archive)
    with archive.database.read() as db:
        return ledger.screened(db, whole, local=local)


def _tasks(database: Database) -> list[Task]:
    with database.read() as db:
        return [state.task for state in task_store.every(db)]


def _status_router(name: str, archive: Archive, link: Link | None) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["status"])

    @routes.get("/status")
    def get_status(who: Reader) -> dict[str, Any]:
        return {"name": name, "link": link.describe() if link else "none"} | _reported_status(
            archive, True
        )

    return routes
