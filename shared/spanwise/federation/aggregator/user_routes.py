"""The routes that users call at an aggregator: tasks, models, suspects and quarantine."""

import shutil
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import fastapi
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import FileResponse

from spanwise.federation import task_store, versions
from spanwise.federation.aggregator import quarantine, status
from spanwise.federation.aggregator.aggregator import Aggregator
from spanwise.federation.aggregator.child_routes import BINARY
from spanwise.federation.aggregator.status import node_status, task_summary, version_history
from spanwise.federation.layout import digest
from spanwise.federation.update import Base
from spanwise.node.store.database import Database
from spanwise.node.web.auth import Admin, Anyone, Reader, Viewer
from spanwise.settings import Name, Settings, Text

Cache = Callable[[str, Callable[[], bytes]], bytes]
"""Returns the bytes under a key, making them if it has none."""

_KEEP_FILES = 8

SiteName = Annotated[
    str, fastapi.Path(max_length=401, description="A child's name, or `region/gateway`.")
]
After = Annotated[str, Query(max_length=401, description="The `next` of the page before.")]


class ModelFiles:
    """Builds the files of the versions that users download."""

    def __init__(self, database: Database, shared: Cache = lambda _, make: make()) -> None:
        self._database = database
        self._shared = shared
        if database.path:  # a fixed place, so that what a killed process left is cleared
            self._folder = database.path.with_name(f"{database.path.name}-models")
            shutil.rmtree(self._folder, ignore_errors=True)
        else:
            self._temporary = tempfile.TemporaryDirectory(prefix="spanwise-models-")
            self._folder = Path(self._temporary.name)
        self._files: OrderedDict[str, Path] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, task: str, which: str) -> tuple[Base, Path]:
        """Return a version's file, whose name is its SHA-256."""
        with self._lock, self._database.read() as db:
            state = task_store.get(db, task)
            version = status.resolve_version(db, state, which)
            key = digest(f"{state.definition.hash}{version.model_dump_json()}".encode())
            path = self._files.pop(key, None)
            if path is None or not path.exists():  # a cleaner may have swept the folder
                data = self._shared(key, lambda: versions.model_file(db, state, version).to_bytes())
                path = self._folder / key / digest(data)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
            self._files[key] = path
            if len(self._files) > _KEEP_FILES:
                shutil.rmtree(self._files.popitem(last=False)[1].parent, ignore_errors=True)
            return version, path


class _ModelResponse(FileResponse):
    chunk_size = 4 << 20


def router(aggregator: Aggregator, files: ModelFiles) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["tasks"])
    database = aggregator.database

    @routes.get("/status")
    def get_status(
        who: Viewer,
        region: Annotated[str | None, Query(max_length=200)] = None,
        limit: Annotated[int | None, Query(ge=1, le=2**31)] = None,
        after: After = "",
    ) -> dict[str, Any]:
        """Return every task with what it is waiting for, and the nodes below: all, by default."""
        return node_status(aggregator, who, region, limit, after)

    @routes.get("/tasks")
    def list_tasks(who: Anyone) -> dict[str, Any]:
        with database.read() as db:
            return {"tasks": [task_summary(db, aggregator, s, who) for s in task_store.every(db)]}

    @routes.get("/tasks/{task}")
    def get_task(task: Name, who: Anyone) -> dict[str, Any]:
        with database.read() as db:
            return task_summary(db, aggregator, task_store.get(db, task), who)

    @routes.get("/tasks/{task}/versions")
    def list_versions(
        task: Name,
        who: Viewer,
        limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
        before: Annotated[int | None, Query(ge=0, le=2**53)] = None,
        sites: Annotated[int | None, Query(ge=0, le=2**31)] = None,
    ) -> dict[str, Any]:
        """List the newest `limit` versions numbered below `before`, oldest first.

        With `sites`, each names only so many, those with the largest shares.
        """
        with database.read() as db:
            found = version_history(db, task, aggregator.name, limit, before, who, sites)
        return {"versions": found}

    @routes.get("/tasks/{task}/versions/{number}/sites")
    def list_version_sites(
        task: Name,
        number: Annotated[int, fastapi.Path(ge=0, le=2**53)],
        who: Viewer,
        limit: Annotated[int, Query(ge=1, le=2**31)] = 1000,
        after: After = "",
    ) -> dict[str, Any]:
        """List a page of a version's sites by name, with each one's share and score."""
        with database.read() as db:
            return status.version_sites(db, task, aggregator.name, number, who, limit, after)

    @routes.head("/tasks/{task}/models/{which}", include_in_schema=False)
    @routes.get("/tasks/{task}/models/{which}", response_class=Response)
    def get_model(task: Name, which: str, request: Request, who: Anyone) -> Response:
        """Download a version: a number, `latest` or `stable`. The ETag is the file's SHA-256."""
        version, path = files.get(task, which)
        headers = {"ETag": f'"{path.name}"', "Spanwise-Version": str(version.number)}
        if headers["ETag"] in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=headers)
        name = f"{task}-{version.number}.safetensors"
        return _ModelResponse(path, headers=headers, media_type=BINARY, filename=name)

    return routes


class QuarantineOrder(Settings):
    """The body of a request to put a site in quarantine."""

    reason: Text = "no reason given"


def quarantine_router(aggregator: Aggregator) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["suspects"])
    database = aggregator.database

    @routes.get("/suspects")
    def list_suspects(who: Reader) -> dict[str, Any]:
        """List sites whose recent updates looked wrong, and those in quarantine."""
        with database.read() as db:
            orders = quarantine.orders(db, aggregator.name)
            return {"suspects": quarantine.all_suspects(db), "quarantine": orders}

    @routes.put("/quarantine/{site:path}")
    def impose(site: SiteName, who: Admin, order: QuarantineOrder | None = None) -> dict[str, str]:
        """Stop a site's updates and votes from counting. Versions already made keep them."""
        reason = (order or QuarantineOrder()).reason
        with database.write() as db:
            quarantine.impose(db, aggregator.name, site, reason, who.name, aggregator.clock())
        aggregator.wake()
        return {"quarantined": site}

    @routes.delete("/quarantine/{site:path}")
    def release(site: SiteName, who: Admin) -> dict[str, str]:
        with database.write() as db:
            quarantine.release(db, aggregator.name, site, who.name)
        aggregator.wake()
        return {"released": site}

    return routes
