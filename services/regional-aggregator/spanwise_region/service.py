"""A region as a running service."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from fastapi import FastAPI

from spanwise.federation.aggregator import child_routes, user_routes
from spanwise.federation.aggregator.aggregator import MergeLoop
from spanwise.federation.aggregator.status import AggregatorCollector
from spanwise.federation.aggregator.user_routes import ModelFiles
from spanwise.federation.secure_services import coordinating
from spanwise.federation.uplink.link import Link
from spanwise.node.access import accounts
from spanwise.node.store.database import Database
from spanwise.node.web.server import create_app
from spanwise_region.config import RegionConfig
from spanwise_region.order_relay import OrderRelay
from spanwise_region.region import Region


@contextmanager
def running(config: RegionConfig) -> Iterator[FastAPI]:
    with ExitStack() as stack:
        database = stack.enter_context(closing(Database(config.database_path)))
        with database.write() as db:
            accounts.ensure(db, config.credentials, time.time())
        region = Region(config.name, database, time.time, config.parent.connect())
        merging = MergeLoop(region)
        link = Link(config.parent, region.uplink, dict, merging.wake)
        region.wake_link = link.wake
        relay = OrderRelay(database)
        routers = [
            child_routes.router(region, merging.notifier, relay.notifier),
            user_routes.router(region, ModelFiles(database)),
            user_routes.quarantine_router(region),
            stack.enter_context(coordinating(region, config.secure)),
        ]
        collectors = [AggregatorCollector(region)]
        with merging, link.take_orders(relay), link:
            yield create_app("Spanwise region", database, routers, region.forget, collectors)
