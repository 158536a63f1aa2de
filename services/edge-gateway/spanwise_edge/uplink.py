"""A gateway's uplink, and what it says of the gateway."""

from typing import Any

from spanwise.federation import task_store, versions
from spanwise.federation.report_types import StatusReport, TaskStatus
from spanwise.federation.task_store import TaskState
from spanwise.federation.update import Base
from spanwise.federation.uplink.outbox import Outbox
from spanwise.federation.uplink.parent import Parent
from spanwise.federation.uplink.uplink import Uplink
from spanwise.node.store import state
from spanwise.node.store.database import Connection, Database
from spanwise_edge.archive import Archive
from spanwise_edge.learning import served
from spanwise_edge.learning.training import notes
from spanwise_edge.learning.training.process import PROBLEMS


def gateway_uplink(database: Database, parent: Parent) -> Uplink:
    return Uplink(database, parent, _prune)


def status(archive: Archive) -> dict[str, Any]:
    """Return the gateway's heartbeat. It goes to the cloud, so it holds only counters."""
    with archive.database.read() as db:
        problems = state.get(db, PROBLEMS, {})
        by_task = {task.name: _task_status(db, task, problems) for task in task_store.every(db)}
    return StatusReport(counts=archive.counts(), tasks=by_task).to_json()


def _task_status(db: Connection, task: TaskState, problems: dict[str, str]) -> TaskStatus:
    serving = served.about(db, task.name)
    scored = None if task.task.privacy.epsilon else serving
    return TaskStatus(
        serving=serving.version if serving else None,
        source=serving.source if serving else None,
        score=scored.score if scored else None,
        local_score=scored.local_score if scored else None,
        idle=task.progress.idle,
        unsent=len(Outbox(db, task).unsent),
        problem=problems.get(task.name),
        notice=notes.load(db, task.name).notice,
    )


def _prune(db: Connection, task: TaskState, before: Base | None) -> None:
    # The training process may have chosen the previous head a moment ago.
    versions.prune(db, task, 0, [before.hash] if before else [], records=False)
