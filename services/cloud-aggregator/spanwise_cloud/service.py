"""The cloud as a running service."""

import gc
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from fastapi import FastAPI

from spanwise.errors import Conflict
from spanwise.federation.aggregator import child_routes, user_routes
from spanwise.federation.aggregator.aggregator import MergeLoop
from spanwise.federation.aggregator.status import AggregatorCollector
from spanwise.federation.aggregator.user_routes import ModelFiles
from spanwise.federation.secure_services import coordinating
from spanwise.federation.tasks.defaults import for_new_task
from spanwise.node.access import accounts
from spanwise.node.loops import Loop
from spanwise.node.store.database import Database
from spanwise.node.web.server import create_app
from spanwise.notifications import routes as notification_routes
from spanwise.owner_reports import routes as report_routes
from spanwise.owner_reports.schedule import monthly
from spanwise_cloud import (
    alerts,
    climate,
    events,
    incidents,
    metrics,
    order_routes,
    registry,
    routes,
    silence,
)
from spanwise_cloud.cloud import Cloud
from spanwise_cloud.config import CloudConfig
from spanwise_cloud.orders import Orders
from spanwise_cloud.pages import history
from spanwise_cloud.pages import routes as page_routes
from spanwise_cloud.pages.source import Fleet
from spanwise_cloud.trends import routes as trend_routes
from spanwise_cloud.trends import store as trend_store

_GC_THRESHOLDS = (700, 10, 100)
"""Full collections a tenth as often as by default: they took a third of a large fleet's lists."""


@contextmanager
def running(config: CloudConfig) -> Iterator[FastAPI]:
    gc.set_threshold(*_GC_THRESHOLDS)
    with ExitStack() as stack:
        database = stack.enter_context(closing(Database(config.database_location)))
        cloud = Cloud(database, time.time, config.keep_records)
        with database.write() as db:
            accounts.ensure(db, config.credentials, time.time())
            for task in config.tasks:
                with suppress(Conflict):
                    registry.create(db, for_new_task(task), "config")
        if config.redis_url:
            from spanwise_cloud.replicas import Replicas  # Redis is slow to import

            replicas = Replicas(config.redis_url.get_secret_value())
            merging, files = (
                MergeLoop(cloud, replicas.announce),
                ModelFiles(database, replicas.cached),
            )
            stack.enter_context(Loop("redis", lambda: replicas.listen(cloud.wake)))
        else:
            merging, files = MergeLoop(cloud), ModelFiles(database)
        stack.enter_context(merging)
        stack.enter_context(climate.publishing(database))
        stack.enter_context(trend_store.storing(database))
        stack.enter_context(history.recording(database, time.time))
        notifications = stack.enter_context(alerts.alerting(config, database, time.time))
        orders = stack.enter_context(Orders(database, time.time))
        pages = page_routes.pages(cloud, notifications, orders)
        reports = report_routes.Reports(Fleet(orders).every, time.time)
        report_routes.add_pages(pages, reports)
        stack.enter_context(monthly(reports, config.reports, database, config.data_dir / "reports"))
        failures = notification_routes.FailureCollector(notifications)
        routers = [
            report_routes.router(reports),
            child_routes.router(cloud, merging.notifier, orders.notifier),
            user_routes.router(cloud, files),
            routes.router(cloud),
            user_routes.quarantine_router(cloud),
            stack.enter_context(coordinating(cloud, config.secure)),
            notification_routes.router(notifications),
            silence.router(database, time.time),
            incidents.router(database),
            trend_routes.router(database, time.time),
            events.router(database),
            order_routes.router(orders),
            metrics.router(cloud, failures),
            pages.routes,
        ]
        yield create_app(
            "Spanwise cloud",
            database,
            routers,
            cloud.forget,
            [AggregatorCollector(cloud), metrics.FleetCollector(cloud), failures],
            missing_page=pages.not_found,
        )
