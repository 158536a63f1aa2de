"""Every incident, and each step of its life. A step, its report and its events commit together."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Self

from spanwise.errors import Conflict, NotFound
from spanwise.federation import reports
from spanwise.federation.orders.site import PlaceReport
from spanwise.federation.report_types import IncidentReport
from spanwise.federation.tasks.task import Task
from spanwise.monitoring.findings import Cause, Change, Cleared, Finding
from spanwise.monitoring.settings import Grades
from spanwise.mqtt import Broker
from spanwise.node.store.database import Connection
from spanwise.node.web.address import Listen
from spanwise.notifications.events import Event
from spanwise_edge.archive import Archive
from spanwise_edge.incidents import store
from spanwise_edge.incidents.finding import apply_finding, level_of
from spanwise_edge.incidents.incident import DISMISSALS, Incident, Mark, Step, Verdict, label_for
from spanwise_edge.incidents.notifier import IncidentSettings, gateway_notifications

_DEFAULT_GRADES = Grades()
_NOT_IN_EVENTS = {"history", "episodes", "frames", "worse_revision", "revised", "told"}
_PINNED_S = 120
_REPORT_EVERY_S = 60
"""The cloud hears this often of a cause that is seen again and is no worse."""


class Incidents:
    """A gateway's incidents. Any thread may call `raise_cause` and `clear_cause`.

    Events are delivered while it is entered. `tasks` lets a verdict become a label.
    """

    def __init__(
        self,
        gateway: str,
        settings: IncidentSettings,
        archive: Archive,
        broker: Broker | None = None,
        tasks: Callable[[], Iterable[Task]] = tuple,
        grades: Grades = _DEFAULT_GRADES,
        listen: Listen | None = None,
    ) -> None:
        self.gateway = gateway
        self.grades = grades
        self._archive = archive
        self._database = archive.database
        self._tasks = tasks
        self.notifications = gateway_notifications(
            gateway, settings, archive, broker, grades, listen
        )
        self.notifiers = self.notifications.notifiers
        self.writing = self.notifications.writing

    def __enter__(self) -> Self:
        self.notifications.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self.notifications.__exit__()

    def raise_cause(self, finding: Finding) -> None:
        """Open an incident, or add to its cause's. People are told again only if it is worse."""
        with self.writing() as db:
            self.apply(db, [finding])

    def clear_cause(self, structure: str, cause: str, t: float | None = None) -> None:
        """Clear a cause. This only reads if it is not raised, so call it whenever all is well."""
        with self._database.read() as db:
            incident = store.latest(db, structure, cause)
        if incident and incident.active:
            with self.writing() as db:
                self.apply(
                    db, [Cleared(structure, cause, self._archive.clock() if t is None else t)]
                )

    def apply(self, db: Connection, changes: Iterable[Change]) -> None:
        for change in changes:
            incident = store.latest(db, change.structure, change.cause)
            if isinstance(change, Finding):
                self._add_finding(db, change, incident)
            elif incident and incident.active:
                incident.active, incident.episodes[-1].cleared = False, change.t
                self._save(db, incident, "cleared")

    def _add_finding(self, db: Connection, finding: Finding, old: Incident | None) -> None:
        before = old and old.model_copy(deep=True)
        for incident, event in apply_finding(finding, old, self.grades, self._archive.clock()):
            if event == "opened" or (before and incident.worse_revision > before.worse_revision):
                self._pin(db, incident)
            if event or before is None or _shown(incident) != _shown(before):
                self._save(db, incident, event)
            elif incident != before:
                store.store(db, incident)

    def say_where(self, incident_id: str, where: str) -> None:
        """Note where an incident's change is. Nobody is paged for it."""
        with self.writing() as db:
            incident = store.get(db, incident_id)
            incident.where = where
            self._save(db, incident, None)

    def acknowledge(self, incident_id: str, by: str, note: str = "") -> Incident:
        with self.writing() as db:
            incident = store.get(db, incident_id)
            if incident.status == "closed":
                raise Conflict(f"incident {incident_id} is closed already")
            if incident.status == "open" or note:
                incident.status = "acknowledged"
                self._save(db, incident, "acknowledged", by, note)
            return incident

    def close(self, incident_id: str, by: str, verdict: Verdict) -> Incident:
        tasks = list(self._tasks())
        with self.writing() as db:
            incident = store.get(db, incident_id)
            if incident.status == "closed":
                raise Conflict(f"incident {incident_id} has a verdict: withdraw it to give another")
            incident.check_seen(verdict)
            label = label_for(incident, verdict, tasks)
            self._withdraw_label(db, incident)  # a verdict's, from before it was reopened
            if label:
                incident.label_id = self._archive.add_label(db, incident.structure, label)
            incident.status, incident.verdict = "closed", verdict.verdict
            self._pin(db, incident)
            worst = incident.episodes[-1].worst
            incident.told = Mark(at=incident.told.at, severity=worst.severity, level=worst.level)
            self._save(db, incident, "closed", by, verdict.note)
            return incident

    def withdraw(self, incident_id: str, by: str, note: str = "") -> Incident:
        """Take back a verdict and its label. The incident waits for another."""
        with self.writing() as db:
            incident = store.get(db, incident_id)
            if incident.status != "closed":
                raise Conflict(f"incident {incident_id} has no verdict to withdraw")
            self._withdraw_label(db, incident)
            incident.status, incident.verdict = "acknowledged", None
            self._pin(db, incident)
            self._save(db, incident, "withdrawn", by, note)
            return incident

    def add_note(self, incident_id: str, by: str, note: str) -> None:
        """Add a note to an incident's history, and change nothing else."""
        with self.writing() as db:
            incident = store.get(db, incident_id)
            incident.log(Step(at=self._archive.clock(), event="noted", by=by, note=note))
            store.store(db, incident)

    def get(self, incident_id: str) -> Incident:
        with self._database.read() as db:
            return store.get(db, incident_id)

    def listed(self, limit: int | None = None, offset: int = 0, **where: Any) -> list[Incident]:
        """Return incidents, newest first, by `structure`, `kind`, `status` or `current`."""
        with self._database.read() as db:
            return store.listed(db, limit, offset, **where)

    def raised(self, structure: str) -> set[Cause]:
        """Return the causes that are present on a structure."""
        return {
            Cause(each.cause)
            for each in self.listed(structure=structure, current=True)
            if each.active
        }

    def waiting(self) -> dict[str, int]:
        """Return the number of events not yet delivered, by target."""
        return {each["target"]: each["waiting"] for each in self.notifications.targets()}

    def _pin(self, db: Connection, incident: Incident) -> None:
        """Keep the raw data around the first and the worst finding from the quota.

        A dismissed incident keeps none, and a camera's frames are kept as sightings.
        """
        if incident.kind != "structure" or incident.frame:
            return
        holder = f"incident/{incident.id}"
        self._archive.unpin_range(db, holder)
        for t in () if incident.verdict in DISMISSALS else {incident.first.t, incident.worst.t}:
            self._archive.pin_range(db, incident.structure, t - _PINNED_S, t + _PINNED_S, holder)

    def _withdraw_label(self, db: Connection, incident: Incident) -> None:
        if incident.label_id is not None:
            with suppress(NotFound):  # it has since been replaced, or withdrawn by itself
                self._archive.withdraw_label(db, incident.label_id)
        incident.label_id = None

    def _save(
        self,
        db: Connection,
        incident: Incident,
        event: str | None,
        by: str | None = None,
        note: str = "",
    ) -> None:
        now = self._archive.clock()
        incident.level = incident.level or level_of(incident, self.grades)  # 0.1.0 stored none
        if event is not None:
            incident.log(Step(at=now, event=event, by=by, note=note))
        store.store(db, incident)
        reports.send(db, incident.id, IncidentReport(**incident.for_cloud()))
        if event is None:
            return
        shown = incident.model_dump(mode="json", exclude=_NOT_IN_EVENTS)
        place = reports.body_of(db, PlaceReport.KIND, "", incident.structure) or {}
        told = Event(
            event=event,
            at=now,
            gateway=self.gateway,
            by=by,
            incident=shown,
            time_zone=place.get("time_zone"),
        )
        self.notifications.add(db, told)


def _shown(incident: Incident) -> tuple[object, ...]:
    """Return what the cloud should hear of at once when it changes."""
    minute = incident.latest // _REPORT_EVERY_S
    return incident.summary, incident.level, incident.active, incident.revision, minute
