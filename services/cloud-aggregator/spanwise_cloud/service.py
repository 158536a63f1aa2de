"""The cloud as a running service, and what its replicas share through Redis.

Redis holds nothing that the database does not, so every failure here is only a delay.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

import redis
from fastapi import FastAPI
from redis.backoff import NoBackoff
from redis.retry import Retry

from spanwise.errors import BadInput, Conflict
from spanwise.federation.aggregator import child_routes, user_routes
from spanwise.federation.aggregator.aggregator import MergeLoop
from spanwise.federation.aggregator.status import AggregatorCollector
from spanwise.federation.aggregator.user_routes import ModelFiles
from spanwise.federation.secure_services import coordinating
from spanwise.node.access import accounts
from spanwise.node.loops import Loop
from spanwise.node.store.database import Database
from spanwise.node.web.server import create_app
from spanwise_cloud import climate, incidents, registry, routes
from spanwise_cloud.cloud import Cloud
from spanwise_cloud.config import CloudConfig
from spanwise_cloud.metrics import FleetCollector
from spanwise_cloud.pages import history
from spanwise_cloud.pages import routes as page_routes

log = logging.getLogger(__name__)
_CHANNEL = "spanwise:news"
_HOT_S = 3600


class Replicas:
    """What a cloud's replicas share through Redis."""

    def __init__(self, url: str) -> None:
        try:
            self._redis = redis.Redis.from_url(
                url, socket_timeout=2, socket_connect_timeout=0.5, retry=Retry(NoBackoff(), 1)
            )
        except ValueError as error:
            raise BadInput(f"redis_url: {error}") from None
        self._news = self._redis.pubsub(ignore_subscribe_messages=True)

    def cached(self, key: str, make: Callable[[], bytes]) -> bytes:
        name = f"spanwise:model:{key}"
        with suppress(redis.RedisError):
            if isinstance(data := self._redis.get(name), bytes):
                return data
        data = make()
        with suppress(redis.RedisError):
            self._redis.set(name, data, ex=_HOT_S)
        return data

    def announce(self) -> None:
        with suppress(redis.RedisError):
            self._redis.publish(_CHANNEL, b"")

    def listen(self, wake: Callable[[], None]) -> float:
        """Listen for the other replicas' news, as one step of a `Loop`."""
        try:
            if not self._news.subscribed:
                self._news.subscribe(_CHANNEL)
            if self._news.get_message(timeout=0.5):
                wake()
        except redis.RedisError as error:
            log.warning("Redis is away, so replicas poll the database: %s", error)
            return 5.0
        return 0.0


@contextmanager
def running(config: CloudConfig) -> Iterator[FastAPI]:
    with ExitStack() as stack:
        database = stack.enter_context(closing(Database(config.database_location)))
        cloud = Cloud(database, time.time, config.keep_records)
        with database.write() as db:
            accounts.ensure(db, config.credentials, time.time())
            for task in config.tasks:
                with suppress(Conflict):
                    registry.create(db, task, "config")
        if config.redis_url:
            pass  # Redis is slow to import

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
        stack.enter_context(history.recording(database, time.time))
        routers = [
            child_routes.router(cloud, merging.notifier),
            user_routes.router(cloud, files),
            routes.router(cloud),
            user_routes.quarantine_router(cloud),
            stack.enter_context(coordinating(cloud, config.secure)),
            incidents.router(database),
            page_routes.router(cloud),
        ]
        yield create_app(
            "Spanwise cloud",
            database,
            routers,
            cloud.forget,
            [AggregatorCollector(cloud), FleetCollector(cloud)],
        )
