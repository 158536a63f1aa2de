"""Writes each month's reports to a folder, and sends them to people."""

import logging
import os
from collections.abc import Sequence
from datetime import UTC
from pathlib import Path

from spanwise.durations import HOUR_S
from spanwise.errors import SpanwiseError
from spanwise.node.access.accounts import Account
from spanwise.node.loops import Loop
from spanwise.node.pages.language import _, using
from spanwise.node.store import state
from spanwise.node.store.database import Database
from spanwise.notifications.senders import tell
from spanwise.owner_reports.request import ReportRequest, month_before
from spanwise.owner_reports.routes import Reports
from spanwise.owner_reports.settings import MonthlyReport

log = logging.getLogger(__name__)
_SETTLED_S = 18 * HOUR_S
"""After midnight UTC: the month has then ended in every zone, and its last hours have arrived."""
_RETRY_S = HOUR_S
_STEP_S = 60.0


def monthly(
    reports: Reports, wanted: Sequence[MonthlyReport], database: Database, folder: Path
) -> Loop:
    """Return the loop of the monthly reports. It first lets the service's parts start."""
    started = reports.clock()

    def step() -> float:
        if reports.clock() - started >= _STEP_S:
            send_due(reports, wanted, database, folder)
        return _STEP_S

    return Loop("monthly reports", step)


def send_due(
    reports: Reports, wanted: Sequence[MonthlyReport], database: Database, folder: Path
) -> None:
    """Make the last month's reports that are not yet done. One that fails is tried again later."""
    now = reports.clock()
    month = month_before(now - _SETTLED_S, UTC)
    for each in wanted:
        done = f"monthly-report/{each.name}"
        with database.read() as db:
            if state.get(db, done, "") >= month:
                continue
        if _take_turn(database, f"{done}/tried", now):
            try:
                _deliver(reports, each, month, folder / f"{each.name}-{month}.html")
            except (SpanwiseError, OSError) as error:
                log.warning("the report %s is tried again in an hour: %s", each.name, error)
                continue
            with database.write() as db:
                state.put(db, done, month)


def _take_turn(database: Database, key: str, now: float) -> bool:
    """Return True once in each `_RETRY_S`, to only one of a cloud's replicas."""
    with database.write() as db:
        state.put(db, "monthly-report", now)  # first, so that replicas take turns
        if is_due := abs(now - state.get(db, key, 0)) >= _RETRY_S:
            state.put(db, key, now)
    return is_due


def _deliver(reports: Reports, wanted: MonthlyReport, month: str, path: Path) -> None:
    chosen = wanted.model_dump(include={"structure", "gateway", "language", "time_zone"})
    asked = ReportRequest.model_validate(chosen | {"month": month})
    html = reports.make(Account("monthly report", "reader", owner=wanted.owner), asked)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8") as file:
        file.write(html)
        file.flush()
        os.fsync(file.fileno())
    if wanted.send_to:
        with using(wanted.language):
            title = _("Monitoring report: {name}", name=f"{wanted.name}, {month}")
            body = _("The report is attached. Open it in a browser to read or print it.")
        tell(wanted.send_to.get_secret_value(), title, body, attach=str(path))
