"""What an order can ask of a gateway. Each action calls the function that its REST route calls."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from spanwise.federation.orders import bodies
from spanwise.federation.orders.messages import REJECTIONS, Order, Rejection, Rejections
from spanwise.federation.orders.site import LimitPreview, SiteChange, SiteRollback
from spanwise.settings import Settings
from spanwise.signals.values import Label
from spanwise_edge.archive import labels
from spanwise_edge.ingest.ingest import Ingest
from spanwise_edge.monitoring import operator_actions, store
from spanwise_edge.monitoring.service import MonitoringService
from spanwise_edge.office import records
from spanwise_edge.office.preview import preview
from spanwise_edge.office.records import RecordFile
from spanwise_edge.office.site_settings import Site

Result = dict[str, Any] | RecordFile | None
_MOST_REJECTIONS = 20


class Action(NamedTuple):
    """The body that an action takes, and how to apply it. Only what `apply` returns goes back.

    `trace` reads something that the action changes in the commit in which it takes effect. After a
    crash, it tells whether the action did. One that does no harm when repeated needs none.
    """

    body: type[Settings]
    apply: Callable[[Order, Any], Result]
    trace: Callable[[Order], int] = lambda order: 0


@dataclass(frozen=True)
class Actions:
    """The actions of one running gateway."""

    monitor: MonitoringService
    ingest: Ingest
    site: Site
    record_bytes: int

    def by_name(self) -> dict[str, Action]:
        return {
            "acknowledge": Action(bodies.Remark, self._acknowledge, self._steps),
            "close": Action(bodies.Verdict, self._close, self._steps),
            "withdraw": Action(bodies.Remark, self._withdraw, self._steps),
            "label": Action(Label, self._label),
            "withdraw label": Action(bodies.LabelChoice, self._withdraw_label, self._labels),
            "rebaseline": Action(bodies.Rebaseline, self._rebaseline, self._structure_actions),
            "condition": Action(bodies.Condition, self._condition, self._structure_actions),
            "retire": Action(bodies.Reasoned, self._retire, self._structure_actions),
            "remove sensor": Action(bodies.SensorChoice, self._remove_sensor, self._listings),
            "change settings": Action(SiteChange, self._change_settings, self._version),
            "roll back settings": Action(SiteRollback, self._roll_back, self._version),
            "preview limits": Action(LimitPreview, self._preview),
            "waveform": Action(bodies.WaveformRequest, self._waveform),
            "frame": Action(bodies.FrameRequest, self._frame),
            REJECTIONS: Action(bodies.Nothing, self._rejections),
        }

    def _acknowledge(self, order: Order, body: bodies.Remark) -> None:
        self.monitor.incidents.acknowledge(order.subject, order.by, body.note)

    def _close(self, order: Order, body: bodies.Verdict) -> Result:
        return {"label_id": self.monitor.incidents.close(order.subject, order.by, body).label_id}

    def _withdraw(self, order: Order, body: bodies.Remark) -> None:
        self.monitor.incidents.withdraw(order.subject, order.by, body.note)

    def _label(self, order: Order, body: Label) -> Result:
        return {"label_id": self.ingest.add_label(order.subject, body)}

    def _withdraw_label(self, order: Order, body: bodies.LabelChoice) -> None:
        self.ingest.withdraw_label(body.id)

    def _rebaseline(self, order: Order, body: bodies.Rebaseline) -> Result:
        done = operator_actions.rebaseline(self.monitor, order.subject, order.by, body)
        return {"version": done["version"]}

    def _condition(self, order: Order, body: bodies.Condition) -> None:
        operator_actions.set_condition(self.monitor, order.subject, order.by, body)

    def _retire(self, order: Order, body: bodies.Reasoned) -> None:
        operator_actions.retire(self.monitor, order.subject, order.by, body)

    def _remove_sensor(self, order: Order, body: bodies.SensorChoice) -> None:
        self.ingest.remove_sensor(order.subject, body.sensor)

    def _change_settings(self, order: Order, body: SiteChange) -> Result:
        return {"version": self.site.change(order.by, body)["version"]}

    def _roll_back(self, order: Order, body: SiteRollback) -> Result:
        return {"version": self.site.roll_back(order.by, body)["version"]}

    def _preview(self, order: Order, body: LimitPreview) -> Result:
        return preview(self.monitor.archive, body, self.monitor.settings.clear_s)

    def _waveform(self, order: Order, body: bodies.WaveformRequest) -> Result:
        return records.waveform(self.monitor.archive, order.subject, body, self.record_bytes)

    def _frame(self, order: Order, body: bodies.FrameRequest) -> Result:
        archive, incidents = self.monitor.archive, self.monitor.incidents
        return records.frame(archive, incidents, order.subject, body, self.record_bytes)

    def _rejections(self, order: Order, body: bodies.Nothing) -> Result:
        found = self.ingest.refusals.listed(order.subject)[:_MOST_REJECTIONS]
        rows = [Rejection.model_validate(each, from_attributes=True) for each in found]
        return Rejections(refusals=rows).to_json()

    def _steps(self, order: Order) -> int:
        found = self.monitor.incidents.listed(id=order.subject)
        return sum(step.by == order.by for incident in found for step in incident.history)

    def _labels(self, order: Order) -> int:
        with self.monitor.archive.database.read() as db:
            return len(labels.listed(db, id=order.body["id"]))

    def _structure_actions(self, order: Order) -> int:
        with self.monitor.archive.database.read() as db:
            kinds = ("baseline", "condition", "retirement")
            done = [each for kind in kinds for each in store.actions_of(db, order.subject, kind)]
        return sum(each["by"] == order.by for each in done)

    def _listings(self, order: Order) -> int:
        listed = self.monitor.archive.sensors(order.subject)
        return sum(each.sensor == order.body["sensor"] for each in listed)

    def _version(self, order: Order) -> int:
        versions = self.site.versions()
        return next((each["version"] for each in versions if each["by"] == order.by), 0)
