"""Keeps why each sensor's or topic's data is being set aside, and opens incidents for it."""

import threading
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple, Protocol

from spanwise.monitoring.findings import Evidence, Finding
from spanwise.node.store import state
from spanwise.node.store.database import Database
from spanwise_edge.ingest.admission import MAX_SENSORS, Objection, SensorNames

KEPT = 200
_MOST_INCIDENTS = 50
_EXPIRES_S = 2 * 86_400
_STATE_KEY = "ingest/refusals"
# A reason may quote a payload, and an incident's summary leaves the gateway.
_SUMMARIES = {
    "clock": "data from {} is set aside: its clock disagrees with the gateway's",
    "unreadable": "data from {} is set aside: it cannot be read",
    "file": "logger files such as {} cannot be read: the gateway lists the reasons",
    "limit": f"new sensors such as {{}} are refused: the gateway has {MAX_SENSORS:,} names",
}


class Causes(Protocol):
    """The part of the gateway's incidents that ingest needs."""

    def raise_cause(self, finding: Finding) -> None: ...
    def clear_cause(self, structure: str, cause: str) -> None: ...


class Origin(NamedTuple):
    """Where data came from: a topic or a file, and the names as far as they are known."""

    topic: str
    structure: str | None
    sensor: str | None


class Outcome(NamedTuple):
    """What became of one message's data from one origin."""

    origin: Origin
    objection: Objection | None = None
    partly: bool = False


@dataclass(frozen=True)
class Refusal:
    """An unbroken run of messages from one origin that were set aside, and the latest reason."""

    topic: str
    structure: str | None
    sensor: str | None
    kind: str
    reason: str
    partly: bool
    """Whether the rest of the latest message was stored."""
    since: float
    latest: float
    messages: int

    @property
    def cause(self) -> str:
        shared = {"limit": "sensor-limit", "file": "logger-file"}
        return shared.get(self.kind) or f"refused:{self.sensor or self.topic}"


class Refusals:
    """The origins whose latest message was set aside. A good message ends a refusal."""

    def __init__(self, database: Database, names: SensorNames, causes: Causes | None) -> None:
        self._database = database
        self._names = names
        self._causes = causes
        self._lock = threading.Lock()
        with database.read() as db:
            saved = state.get(db, _STATE_KEY, {"refusals": [], "raised": []})
        kept = [Refusal(**fields) for fields in saved["refusals"]]
        self._by_origin = {Origin(r.topic, r.structure, r.sensor): r for r in kept}
        self._raised = {(structure, cause) for structure, cause in saved["raised"]}
        self._saved = set(self._by_origin), self._raised

    def listed(self, structure: str | None = None) -> list[Refusal]:
        """Return the refusals, of one structure or of all, newest first."""
        with self._lock:
            found = list(reversed(self._by_origin.values()))
        return [each for each in found if structure in (None, each.structure)]

    def note(self, outcomes: Iterable[Outcome], now: float) -> None:
        with self._lock:
            for origin, objection, partly in outcomes:
                old = self._by_origin.pop(origin, None)
                if objection is None:
                    continue
                new = Refusal(*origin, objection.kind, objection.reason[:500], partly, now, now, 1)
                if old and old.partly == partly:
                    new = replace(new, since=old.since, messages=old.messages + 1)
                self._by_origin[origin] = new
                if len(self._by_origin) > KEPT:  # one-off names must not push out a real sensor
                    runs = self._by_origin
                    del runs[min(runs, key=lambda each: min(runs[each].messages, 2))]

    def forget(self, structure: str, sensor: str) -> None:
        own = [each for each in self.listed(structure) if each.sensor == sensor]
        self.note([Outcome(Origin(each.topic, structure, sensor)) for each in own], 0)

    def report(self, now: float) -> None:
        """Open and clear incidents to match the refusals, and save them if they have changed."""
        with self._lock:
            live = {o: r for o, r in self._by_origin.items() if now - r.latest < _EXPIRES_S}
            self._by_origin = dict(live)
        if self._causes is not None:
            findings = self._findings(list(live.values()), now)
            for key in findings.keys() - self._raised:
                self._causes.raise_cause(findings[key])
            for key in self._raised - findings.keys():
                self._causes.clear_cause(*key)
            self._raised = set(findings)
        if (current := (set(live), self._raised)) != self._saved:
            saved = {"refusals": list(map(asdict, live.values())), "raised": sorted(self._raised)}
            with self._database.write() as db:
                state.put(db, _STATE_KEY, saved)
            self._saved = current

    def _findings(self, refusals: list[Refusal], now: float) -> dict[tuple[str, str], Finding]:
        structures = self._names.structures() if refusals else set()
        findings: dict[tuple[str, str], Finding] = {}
        for each in sorted(refusals, key=lambda each: each.since):
            if each.structure is None or each.partly or len(findings) == _MOST_INCIDENTS:
                continue
            # One garbled message, or one from a name never heard before, is no incident.
            at_once = {
                "clock": (each.structure, each.sensor or "") in self._names,
                "limit": each.structure in structures,
                "file": True,
            }
            if each.messages > 1 or at_once.get(each.kind):
                name = each.sensor or (Path(each.topic).name if each.kind == "file" else each.topic)
                summary = _SUMMARIES[each.kind].format(name)
                evidence = (Evidence(each.sensor),) if each.sensor else ()
                findings[each.structure, each.cause] = Finding(
                    each.structure, each.cause, "sensor", now, summary, evidence, since=each.since
                )
        return findings
