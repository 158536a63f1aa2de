"""Runs a service from its config file until it is told to stop."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar

from fastapi import FastAPI

from spanwise import settings
from spanwise.node import logs, retention
from spanwise.node.access.revocations import Revocations
from spanwise.node.config import NodeConfig
from spanwise.node.store import locks
from spanwise.node.web import server

C = TypeVar("C", bound=NodeConfig)
log = logging.getLogger(__name__)


def run(kind: type[C], path: Path, running: Callable[[C], AbstractContextManager[FastAPI]]) -> None:
    config = settings.load(kind, path)
    logs.configure(getattr(config, "name", "cloud"))
    with (
        server.bind(config.listen) as listener,
        locks.holding(config.database_location, shared=config.HAS_REPLICAS),
        running(config) as app,
        retention.expiring(app.state.database, config.keep_days),
    ):
        guard_revocations(app, path)
        log.info("listening on %s:%d", config.listen.host, config.listen.port)
        server.serve(app, listener, config.listen)


def guard_revocations(app: FastAPI, config: Path) -> None:
    """Apply the revocations that are kept beside a config, and have the app add to them."""
    app.state.revocations = Revocations(config)
    with app.state.database.write() as db:
        app.state.revocations.enforce(db)
