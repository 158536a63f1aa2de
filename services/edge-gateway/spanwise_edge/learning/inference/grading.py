"""A fused model's assessments as a safety grade, and an incident while that is not the best."""

import logging
from collections import defaultdict, deque
from functools import partial

from spanwise.federation.tasks.fusion import FusedModel
from spanwise.monitoring.debounce import Debounce
from spanwise.monitoring.findings import Cause, Evidence, Finding
from spanwise.monitoring.settings import Grades
from spanwise.node.store import state
from spanwise.node.store.database import Database
from spanwise_edge.incidents import store
from spanwise_edge.incidents.incident import Incident
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.monitoring.assessment import TO_RAISE, WINDOW, Assessment
from spanwise_edge.monitoring.store import actions_of

log = logging.getLogger(__name__)
_DEBOUNCE = Debounce(TO_RAISE, to_clear=WINDOW)
_DISMISSED = ("false-alarm", "sensor-fault")


class Grader:
    """The grader, whose grade is the worst that three of the last five assessments reach.

    An incident's witnesses are the sensors behind every assessment that found it not normal. They
    are stored, and it clears only with all of them: silence must not make a structure look sound.
    """

    def __init__(self, database: Database, incidents: Incidents, grades: Grades) -> None:
        self._database = database
        self._incidents = incidents
        self._levels = grades.levels
        self._set_level = grades.sources.get("fused")
        self._recent: dict[tuple[str, str], deque[Assessment]] = defaultdict(
            partial(deque, maxlen=WINDOW)
        )
        self._awaited: dict[str, set[str]] = {}

    def add(self, model: FusedModel, said: Assessment) -> None:
        recent, cause = self._recent[said.task, said.structure], Cause("grade", said.task)
        recent.append(said)
        odd = [one for one in recent if not one.normal]
        key = f"witnesses/{said.structure}/{cause}"
        with self._database.read() as db:
            before = store.latest(db, said.structure, cause)
            raised = before if before and before.active else None
            baselines = len(actions_of(db, said.structure, "baseline"))
            kept = state.get(db, key) if raised else None
        # A new baseline is a person's word that the sensors now silent are gone for good.
        witnesses = set(kept["sensors"] if kept and kept["baselines"] == baselines else ())
        # Unlike a model alarm, a grade stands on its window even if the newest in it is normal.
        outcome = _DEBOUNCE.step(bool(raised), len(odd), len(recent))
        if raised and outcome == "cleared":
            self._clear_if_heard(raised, witnesses, recent)
        if not odd or not (raised or outcome):
            return
        grown = witnesses.union(*(one.heard for one in odd))
        if grown != witnesses:  # stored first, so that no crash leaves an incident without them
            with self._database.write() as db:
                state.put(db, key, {"sensors": sorted(grown), "baselines": baselines})
        if outcome is None:
            return
        place = {label: rank for rank, label in enumerate(model.labels)}
        graded = odd[-1]
        if model.ordered:
            graded = sorted(odd, key=lambda one: place[one.label])[-TO_RAISE]
        worse = model.ordered and before and place[graded.label] > place.get(before.label or "", 0)
        self._incidents.raise_cause(self._finding(model, cause, graded, odd, bool(worse)))

    def _clear_if_heard(
        self, incident: Incident, witnesses: set[str], recent: deque[Assessment]
    ) -> None:
        silent = {name for one in recent for name in witnesses.difference(one.heard)}
        # A dismissed incident that stayed raised would keep the next one from opening.
        if not silent or incident.verdict in _DISMISSED:
            self._awaited.pop(incident.id, None)
            self._incidents.clear_cause(incident.structure, incident.cause, recent[-1].end)
        elif silent != self._awaited.get(incident.id):
            self._awaited[incident.id] = silent
            where = f"{incident.cause} of {incident.structure}"
            log.warning("%s cannot clear without %s", where, ", ".join(sorted(silent)))

    def _finding(
        self, model: FusedModel, cause: str, said: Assessment, odd: list[Assessment], worse: bool
    ) -> Finding:
        source = f"{said.task} version {said.version}"
        used = [name for name in model.modalities if name not in said.missing]
        if "environment" in used:
            used += [gauge.name for gauge in model.environment if gauge.name not in said.missing]
        lacking = f", without {' or '.join(said.missing)}" if said.missing else ""
        score, unit = said.scores[said.label], f"score of {said.label}"
        return Finding(
            said.structure,
            cause,
            "structure",
            odd[-1].end or odd[-1].t,
            f"graded {said.label} by {source}{lacking}",
            tuple(Evidence(name, None, score, unit, model=source) for name in used),
            source="fused",
            level=self._set_level or self._level(model, said.label),
            since=odd[0].t,
            worse=worse,
            task=said.task,
            label=said.label,
        )

    def _level(self, model: FusedModel, label: str) -> str | None:
        """Return the gateway's level of that name, or else the one as far along, rounded up."""
        if label in self._levels[1:]:
            return label
        if not model.ordered:
            return None
        steps = model.labels.index(label) * (len(self._levels) - 1)
        return self._levels[-(-steps // (len(model.labels) - 1))]
