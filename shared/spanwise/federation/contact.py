"""Whether each node below an aggregator is in contact, judged by its own heartbeat's pace."""

from dataclasses import dataclass

from spanwise.federation import reports
from spanwise.federation.report_types import Heartbeat
from spanwise.node.access import accounts
from spanwise.node.store.database import Connection

MISSED_HEARTBEATS = 3
_USUAL_HEARTBEAT_S, _LONGEST_HEARTBEAT_S = 60.0, 240.0
"""The default and the limit of a node that does not state its pace."""


@dataclass(frozen=True)
class Contact:
    """When a node was last heard, and how long it may be silent."""

    silent_s: float
    lapse_s: float = MISSED_HEARTBEATS * _USUAL_HEARTBEAT_S
    """After this much silence, what the node last said is no longer the present."""
    expected_s: float = MISSED_HEARTBEATS * _LONGEST_HEARTBEAT_S
    """After this much silence, someone should be told."""
    revoked: bool = False

    @property
    def in_contact(self) -> bool:
        return not self.revoked and self.silent_s <= self.lapse_s

    @property
    def overdue(self) -> bool:
        """Whether the silence is longer than any outage that the site expects."""
        return not self.revoked and self.silent_s > self.expected_s


class Contacts:
    """The contact with every node that has sent a heartbeat, directly or through a region."""

    def __init__(self, db: Connection, now: float) -> None:
        self._now = now
        self.heartbeats = {report.origin: report for report in reports.latest(db, reports.STATUS)}
        self._revoked = {account.name for account in accounts.every(db) if account.revoked}

    def of(self, node: str, last_report: float | None = None) -> Contact | None:
        """Return a node's contact. With no heartbeat, the time of its `last_report` stands in."""
        child = node.partition("/")[0]
        revoked = child in self._revoked
        if node not in self.heartbeats:
            heard = last_report
            return None if heard is None else Contact(max(0.0, self._now - heard), revoked=revoked)
        own, relay = self._heartbeat(node), self._heartbeat(child)
        silent_s = max(0.0, self._now - self.heartbeats[node].received) + own.age_s

        def missed_s(unstated_s: float) -> float:
            pace_s = max(own.heartbeat_s or unstated_s, own.call_gap_s, relay.call_gap_s)
            return MISSED_HEARTBEATS * pace_s

        expected_s = max(missed_s(_LONGEST_HEARTBEAT_S), own.offline_s, relay.offline_s)
        return Contact(silent_s, missed_s(_USUAL_HEARTBEAT_S), expected_s, revoked)

    def _heartbeat(self, node: str) -> Heartbeat:
        report = self.heartbeats.get(node)
        return (report and Heartbeat.read(report.body)) or Heartbeat()
