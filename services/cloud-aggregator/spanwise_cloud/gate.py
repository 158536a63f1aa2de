"""Promotes a version to `stable` when enough gateways find it no worse on their held-out data.

One candidate stands at a time, so that the votes meet on it however fast versions come. A
majority is not enough for a classifier: the votes must also hold the evidence that it works.
"""

import math
from collections import Counter
from dataclasses import dataclass

from spanwise.federation import reports, task_store, versions
from spanwise.federation.aggregator import quarantine
from spanwise.federation.report_types import Vote
from spanwise.federation.task_store import TaskState
from spanwise.federation.update import CLOUD
from spanwise.node.store import state as stored
from spanwise.node.store.database import Connection
from spanwise_cloud import evidence

_OPERATOR = (
    'an operator, since sites cannot vote under privacy.unit = "site": test a version with '
    "`spanwise predict`, then run `spanwise model promote`"
)


@dataclass(frozen=True)
class Tally:
    """What the votes on a candidate add up to."""

    counts: Counter[bool | None]
    """The votes for it, against it, and abstaining."""
    scores: dict[str, float]
    silent: int
    unable: int
    """Sites that trained the candidate and then abstained, as when their privacy is spent."""
    lacking: str | None
    """The evidence that the votes do not hold."""
    disagreeing: dict[str, str]
    """Sites whose labels contradict the others', and whose votes are therefore not counted."""

    def verdict(self, approval: float, late: bool) -> str | None:
        """Return the verdict, if there is one yet.

        Silent sites are undecided until the deadline.
        """
        if not self.counts:
            return None
        yes, no, silent = self.counts[True], self.counts[False], 0 if late else self.silent
        # One site alone, which may be the hostile one, cannot answer for several that are unable.
        is_lone = yes == 1 and self.unable > 1
        if is_lone and not silent:
            return "rejected" if no else "unjudged"
        if yes > approval * (yes + no + silent) and not is_lone:
            return "promoted"
        if yes + silent > approval * (yes + no + silent):
            return None
        return "rejected" if no else "unjudged"


class Gate:
    """Nominates each task's candidates, and judges them by the votes."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[object, Tally]] = {}
        """Each task's last tally, after all that it depended on."""

    def next_due(self, db: Connection, state: TaskState, now: float) -> float:
        if state.progress.candidate is None:
            return now if _has_nominee(state) else math.inf
        if _verdict(state, self._tally(db, state), now):
            return now
        return _deadline(state) if now < _deadline(state) else math.inf

    def advance(self, db: Connection, state: TaskState, now: float) -> None:
        progress = state.progress
        if progress.candidate:
            tally = self._tally(db, state)
            if verdict := _verdict(state, tally, now):
                _close(db, state, tally, verdict, now)
        if progress.candidate is None and _has_nominee(state):
            progress.nominated, progress.nominated_at = state.head.number, now
            if _is_judged(state):
                progress.candidate = state.head
            elif not (progress.pinned or _needs_operator(state)):
                progress.stable = state.head
            task_store.advance_revision(db)

    def waiting_for(self, db: Connection, state: TaskState) -> str | None:
        """Return the evidence that the candidate lacks, or else that the last one lacked."""
        progress = state.progress
        if _needs_operator(state):
            return _OPERATOR if progress.rounds and progress.stable != state.head else None
        if not _is_judged(state) or progress.stable == progress.head:
            return None
        if progress.candidate and (tally := self._tally(db, state)).counts:
            return tally.lacking
        return stored.get(db, f"lacking/{state.name}") or None

    def _tally(self, db: Connection, state: TaskState) -> Tally:
        """Return the tally. The gate looks every second, so it counts only after a change."""
        progress, held = state.progress, quarantine.held(db)
        votes = reports.fingerprint(db, Vote.KIND, state.name)
        inputs = (
            state.task,
            progress.candidate,
            progress.nominated_at,
            progress.stable,
            held,
            votes,
        )
        last = self._last.get(state.name)
        if last is None or last[0] != inputs:
            last = self._last[state.name] = inputs, _count(db, state, held)
        return last[1]


def _is_judged(state: TaskState) -> bool:
    task = state.task
    return task.gate.enabled and task.model.trained_by_gateways and not _needs_operator(state)


def _needs_operator(state: TaskState) -> bool:
    """A vote would give away a site that is hidden whole, so only a person can test a version."""
    return state.task.gate.enabled and state.task.privacy.unit == "site"


def _has_nominee(state: TaskState) -> bool:
    return state.progress.rounds > 0 and state.head.number > state.progress.nominated


def _deadline(state: TaskState) -> float:
    return state.progress.nominated_at + state.task.merge.deadline_s


def _verdict(state: TaskState, tally: Tally, now: float) -> str | None:
    if not _is_judged(state):  # the gate was turned off while this candidate stood
        return "promoted"
    late = now >= _deadline(state)
    verdict = tally.verdict(state.task.gate.approval, late)
    if verdict != "promoted" or not tally.lacking:
        return verdict
    # It stands until a newer version comes, since more labels or sites may yet prove it.
    is_over = _has_nominee(state) or state.progress.finished
    return "unproven" if is_over and (late or not tally.silent) else None


def _count(db: Connection, state: TaskState, held: set[str]) -> Tally:
    candidate = state.progress.candidate
    assert candidate is not None
    row = versions.find(db, state.name, CLOUD, candidate.number)
    electorate = set(row.record.get("shares", ()) if row else ())
    trainers = set(electorate)
    votes = {}
    for report in reports.latest(db, Vote.KIND, state.name):
        if (vote := Vote.read(report.body)) is None:
            continue
        if vote.version == candidate and not quarantine.covers(held, report.origin):
            votes[report.origin] = vote
        elif report.received > state.progress.nominated_at - state.task.merge.slot_life_s:
            electorate.add(report.origin)
    silent = sum(not quarantine.covers(held, site) for site in electorate - votes.keys())
    # A solved version names the sites whose sums it left out.
    left_out = row.record.get("suspects", {}) if row and state.task.model.is_solved else {}
    disagreeing = {} if state.task.model.is_solved else evidence.disagreeing(votes)
    votes = {s: vote for s, vote in votes.items() if s not in left_out and s not in disagreeing}
    unable = sum(votes[site].no_worse is None for site in trainers & votes.keys())
    lacking = evidence.lacking(state.task, votes.values(), is_first=not state.progress.stable)
    named = sorted(trainers & disagreeing.keys())
    if named and state.progress.stable and not evidence.shows_gain(votes.values()):
        lacking = f"a clear gain, while {named[0]} trains it: correct its labels, or quarantine it"
    counts = Counter(vote.no_worse for vote in votes.values())
    scores = {site: vote.score for site, vote in votes.items() if vote.score is not None}
    return Tally(counts, scores, silent, unable, lacking, disagreeing)


def _close(db: Connection, state: TaskState, tally: Tally, verdict: str, now: float) -> None:
    progress = state.progress
    assert progress.candidate is not None
    scores, lacking = tally.scores, None if verdict == "promoted" else tally.lacking
    stored.put(db, f"lacking/{state.name}", lacking or "")
    if tally.disagreeing:
        quarantine.name_suspects(db, state, tally.disagreeing, now)
    if verdict == "promoted" and progress.pinned:
        verdict = "approved"
    elif verdict == "promoted":
        progress.stable = progress.candidate
    outcome = {
        "verdict": verdict,
        "for": tally.counts[True],
        "against": tally.counts[False],
        "scores": {} if lacking else scores,
        "score": sum(scores.values()) / len(scores) if scores and not lacking else None,
        "lacking": lacking,
    }
    if row := versions.find(db, state.name, CLOUD, progress.candidate.number):
        versions.annotate(db, state.name, row, {"gate": outcome})
    progress.candidate = None
    task_store.advance_revision(db)
