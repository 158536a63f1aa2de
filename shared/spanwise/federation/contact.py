"""Whether each node below an aggregator is in contact, judged by its own heartbeat's pace."""

from collections.abc import Collection
from dataclasses import dataclass

import sqlalchemy as sa

from spanwise.federation import reports
from spanwise.federation.report_types import Heartbeat
from spanwise.node.access.accounts import accounts
from spanwise.node.store.database import Connection

MISSED_HEARTBEATS = 3
_LONGEST_HEARTBEAT_S = 240.0
"""The slowest pace of a node that does not state its own."""
_UNSTATED = Heartbeat()
_REVOKED = sa.select(accounts.c.name).where(accounts.c.revoked == sa.true())


@dataclass(frozen=True)
class Contact:
    """When a node was last heard, and how long it may be silent."""

    silent_s: float
    lapse_s: float = MISSED_HEARTBEATS * _UNSTATED.pace_s()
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
    """The contact with the nodes that have sent a heartbeat, directly or through a region.

    Given `nodes`, it reads only what is needed to answer for those.
    """

    def __init__(self, db: Connection, now: float, nodes: Collection[str] | None = None) -> None:
        self._now = now
        if nodes is None:
            found = reports.latest(db, reports.STATUS)
        else:
            found = reports.sent_by(db, reports.STATUS, {*nodes, *map(reports.region_of, nodes)})
        self.heartbeats = {report.origin: report for report in found}
        self._paces = {report.origin: Heartbeat.read(report.body) for report in found}
        self._revoked = set(db.scalars(_REVOKED))

    def is_revoked(self, node: str) -> bool:
        """Return whether a node, or its region, is revoked."""
        return node.partition("/")[0] in self._revoked

    def of(self, node: str, last_report: float | None = None) -> Contact | None:
        """Return a node's contact. With no heartbeat, the time of its `last_report` stands in."""
        child, revoked = node.partition("/")[0], self.is_revoked(node)
        if node not in self.heartbeats:
            heard = last_report
            return None if heard is None else Contact(max(0.0, self._now - heard), revoked=revoked)
        own, relay = self._paces[node] or _UNSTATED, self._paces.get(child) or _UNSTATED
        silent_s = max(0.0, self._now - self.heartbeats[node].received)
        lapse_s = MISSED_HEARTBEATS * max(own.pace_s(), relay.call_gap_s)
        longest_s = MISSED_HEARTBEATS * max(own.pace_s(_LONGEST_HEARTBEAT_S), relay.call_gap_s)
        return Contact(silent_s, lapse_s, max(longest_s, own.offline_s, relay.offline_s), revoked)
