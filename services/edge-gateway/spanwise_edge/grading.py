"""A fused model's assessments as a safety grade, and an incident while that is not the best."""

from collections import defaultdict, deque
from functools import partial

from spanwise.store.database import Database
from spanwise.tasks.fusion import FusedModel
from spanwise_edge.assessment import Assessment
from spanwise_edge.incidents import ledger
from spanwise_edge.incidents.book import Incidents
from spanwise_edge.incidents.finding import Evidence, Finding
from spanwise_edge.monitoring.settings import Grades

_KEPT, _TO_RAISE = 5, 3


class Grader:
    """The grade is the worst that three of the last five assessments reach."""

    def __init__(self, database: Database, incidents: Incidents, grades: Grades) -> None:
        self._database = database
        self._incidents = incidents
        self._levels = grades.levels
        self._recent: dict[tuple[str, str], deque[Assessment]] = defaultdict(
            partial(deque, maxlen=_KEPT)
        )

    def add(self, model: FusedModel, said: Assessment) -> None:
        recent, cause = self._recent[said.task, said.structure], f"grade:{said.task}"
        recent.append(said)
        odd = [one for one in recent if not one.normal]
        if 0 < len(odd) < _TO_RAISE or (not odd and len(recent) < _KEPT):
            return
        with self._database.read() as db:
            before = ledger.latest(db, said.structure, cause)
        if not odd:
            # A camera that saw the damage and then died must not make the structure look sound.
            needed = set(before.channels if before else ())
            if not any(needed & set(one.missing) for one in recent):
                self._incidents.clear_cause(said.structure, cause, said.end)
            return
        place = {label: rank for rank, label in enumerate(model.labels)}
        graded = odd[-1]
        if model.ordered:
            graded = sorted(odd, key=lambda one: place[one.label])[-_TO_RAISE]
        worse = model.ordered and before and place[graded.label] > place.get(before.label or "", 0)
        self._incidents.raise_cause(self._finding(model, cause, graded, odd, bool(worse)))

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
            level=self._level(model, said.label),
            since=odd[0].t,
            worse=worse,
            task=said.task,
            label=said.label,
        )

    def _level(self, model: FusedModel, label: str) -> str | None:
        """The gateway's level of that name, or else the one as far along its scale, rounded up."""
        if label in self._levels[1:]:
            return label
        if not model.ordered:
            return None
        steps = model.labels.index(label) * (len(self._levels) - 1)
        return self._levels[-(-steps // (len(model.labels) - 1))]
