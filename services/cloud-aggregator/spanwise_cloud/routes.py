"""The routes by which an admin changes tasks and versions."""

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter
from pydantic import Field

from spanwise.errors import BadInput
from spanwise.federation import task_store
from spanwise.federation.aggregator import status
from spanwise.federation.task_store import TaskState
from spanwise.federation.tasks import defaults
from spanwise.federation.tasks.task import Task
from spanwise.node.web.auth import Admin
from spanwise.settings import Name, Settings
from spanwise_cloud import registry
from spanwise_cloud.cloud import Cloud

Json = dict[str, Any]


class VersionChoice(Settings):
    """The body of a request that names a version."""

    version: int | str
    """A number, `latest` or `stable`."""


class Promotion(VersionChoice):
    """The body of a request to make a version stable."""

    pin: bool = False


class Pruning(Settings):
    """The body of a request to drop old versions' weights."""

    keep: int = Field(ge=0)


def router(cloud: Cloud) -> APIRouter:
    routes = APIRouter(prefix="/v1/tasks", tags=["tasks"])

    def change(action: Callable[..., TaskState], *arguments: Any) -> Json:
        with cloud.database.write() as db:
            summary = status.task_summary(db, cloud, action(db, *arguments))
        cloud.wake()
        return summary

    @routes.post("", status_code=201)
    def create_task(settings: Task, who: Admin) -> Json:
        return change(registry.create, defaults.for_new_task(settings), who.name)

    @routes.put("/{task}")
    def update_task(task: Name, settings: Task, who: Admin) -> Json:
        if settings.name != task:
            raise BadInput(f"the settings are for task {settings.name!r}, not {task!r}")
        return change(registry.update, settings, who.name, cloud.clock())

    @routes.delete("/{task}")
    def delete_task(task: Name, who: Admin) -> Json:
        """Delete a task and its versions at every node. The name cannot be used again."""
        with cloud.database.write() as db:
            registry.delete(db, task, who.name, cloud.clock())
        cloud.wake()
        return {"deleted": task}

    @routes.post("/{task}/stop")
    def stop_task(task: Name, who: Admin) -> Json:
        return change(registry.set_running, task, False, who.name)

    @routes.post("/{task}/resume")
    def resume_task(task: Name, who: Admin) -> Json:
        return change(registry.set_running, task, True, who.name)

    @routes.put("/{task}/stable")
    def promote(task: Name, choice: Promotion, who: Admin) -> Json:
        """Make a version stable. Without `pin` this lifts a pin, and `lifted_pin` says so."""
        with cloud.database.write() as db:
            was_pinned = task_store.lock(db, task).progress.pinned
            state = registry.promote(db, task, str(choice.version), choice.pin, who.name)
            summary = status.task_summary(db, cloud, state)
        cloud.wake()
        return summary | {"lifted_pin": was_pinned and not choice.pin}

    @routes.delete("/{task}/pin")
    def unpin(task: Name, who: Admin) -> Json:
        return change(registry.unpin, task, who.name)

    @routes.post("/{task}/rollback")
    def roll_back(task: Name, choice: VersionChoice, who: Admin) -> Json:
        return change(registry.roll_back, task, str(choice.version), who.name, cloud.clock())

    @routes.post("/{task}/prune")
    def prune(task: Name, pruning: Pruning, who: Admin) -> Json:
        with cloud.database.write() as db:
            return {"pruned": registry.prune(db, task, pruning.keep, who.name)}

    return routes
