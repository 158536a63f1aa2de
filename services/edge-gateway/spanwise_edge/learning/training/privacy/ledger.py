"""The ledger of a gateway's privacy spending on each task, and what its status may say.

Training and held-out units are disjoint, so each side has the whole budget. So has each batch of
labels, and the ledger counts for the present one.
"""

import math
from typing import Any

from pydantic import BaseModel

from spanwise.federation import task_store
from spanwise.federation.task_store import TaskState
from spanwise.federation.tasks.privacy import Privacy
from spanwise.federation.uplink import pending
from spanwise.federation.uplink.outbox import Outbox
from spanwise.node.store import state as stored
from spanwise.node.store.database import Connection
from spanwise_edge.learning.training import notes

_VOTES_ON_SUMS = 8
"""How many versions a batch can vote on. Each site's sums make one."""
_LIMIT = "privacy/max_epsilon"
_MOST_DELTA = 1e-5
_FIRST_PACE = 0.5
_QUICKENING = 1.1

_INDEPENDENT_OF_DATA = ("idle", "unsent")


class Ledger(BaseModel):
    terms: Privacy
    """The settings under which it was opened."""
    is_solved: bool = False
    """Whether each batch is released once, as sums."""
    updates: int = 0
    votes: int = 0
    spent: float = 0.0
    """How much of their part of the budget the updates have taken."""
    epsilon: float = 0.0
    pace: float = _FIRST_PACE
    """The next update's share under the adaptive schedule, in even shares of what is left."""
    size: float = 0.0
    """The noised number of files or groups that the site trains on."""
    earlier_updates: int = 0
    """Those of earlier batches of labels, and sums that were only sent again."""
    is_closed: bool = False
    """Whether the units that the last update may have used have been noted."""

    @property
    def units_to_renew(self) -> int:
        """How many new units make a batch. Every batch adds the same noise, however small it is."""
        return max(self.terms.fewest_units, math.ceil(self.size / 2))

    def renewed(self) -> "Ledger":
        sent = self.earlier_updates + self.updates
        return Ledger(
            terms=self.terms, is_solved=self.is_solved, epsilon=self.epsilon, earlier_updates=sent
        )

    @property
    def most_updates(self) -> int:
        return 1 if self.is_solved else self.terms.rounds

    @property
    def most_votes(self) -> int:
        return _VOTES_ON_SUMS if self.is_solved else self.terms.rounds + 1

    @property
    def updates_left(self) -> int:
        return max(0, self.most_updates - self.updates)

    @property
    def may_vote(self) -> bool:
        return self.votes < self.votes_allowed

    @property
    def votes_allowed(self) -> int:
        """The votes allowed by now: one before the first update and one after each, or else all
        of them once the sums have left."""
        earned = self.updates * self.most_votes if self.is_solved else self.updates + 1
        return min(earned, self.most_votes)

    @property
    def next_share(self) -> float:
        adapts = self.terms.schedule == "adaptive" and self.updates_left > 1
        return (1 - self.spent) / self.updates_left * (self.pace if adapts else 1)

    def charge_update(self, made_headway: bool) -> None:
        """Charge for one update. While updates agree, the signal beats the noise: spend slowly."""
        self.spent += self.next_share
        self.updates += 1
        self.pace = self.pace if made_headway else min(1.0, self.pace * _QUICKENING)


def load(db: Connection, state: TaskState) -> Ledger:
    task, outbox = state.task, Outbox(db, state).state
    ledger = _find(db, state.name) or Ledger(terms=task.privacy, is_solved=task.model.is_solved)
    # After a restore from backup, the parent knows of updates that the ledger has forgotten.
    masked = outbox.counted if ledger.is_solved else pending.load(db, state.name).offered
    sent = max(outbox.sequence, masked) - ledger.earlier_updates
    if sent > ledger.updates:
        ledger.is_closed, ledger.updates = False, sent
        ledger.votes = max(ledger.votes, ledger.votes_allowed)
        ledger.spent = max(ledger.spent, min(1.0, sent / ledger.most_updates))
        if not ledger.updates_left:  # no further release will work it out
            ledger.epsilon = ledger.terms.epsilon or 0.0
    return ledger


def save(db: Connection, task: str, ledger: Ledger) -> None:
    stored.put(db, f"privacy/ledger/{task}", ledger.model_dump(mode="json"))


def set_limit(db: Connection, max_epsilon: float | None) -> None:
    """Store the owner's limit on the sum of all tasks' ε, which no aggregator can change."""
    stored.put(db, _LIMIT, max_epsilon)


def protects(db: Connection, state: TaskState) -> bool:
    """Return whether the task, its first release or the owner's limit promises privacy."""
    return bool(state.task.privacy.epsilon or _find(db, state.name) or stored.get(db, _LIMIT))


def objection(db: Connection, state: TaskState) -> str | None:
    """Return why the gateway will release nothing at all for this task, if so."""
    privacy, opened, most = state.task.privacy, _find(db, state.name), stored.get(db, _LIMIT)
    if opened and opened.terms != privacy:
        return "its privacy settings have changed since the first release: create a new task"
    if most is None:
        return None
    if privacy.epsilon is None:
        return "this gateway's max_epsilon allows no task without privacy.epsilon"
    if privacy.delta > _MOST_DELTA or privacy.trusts_aggregator or not privacy.hide_healthy:
        return f"max_epsilon needs δ ≤ {_MOST_DELTA:g}, noise at the gateway and hide_healthy"
    if opened:
        return None
    others = [ledger for task in task_store.every(db) if (ledger := _find(db, task.name))]
    left = most - sum(ledger.terms.epsilon or 0 for ledger in others)
    if privacy.epsilon > left + 1e-9:
        return f"its ε of {privacy.epsilon:g} is over the {max(left, 0):g} left of max_epsilon"
    return None


def obstacle(db: Connection, state: TaskState) -> str | None:
    """Return why it will send no more updates, if so."""
    if reason := objection(db, state):
        return reason
    privacy = state.task.privacy
    if not privacy.epsilon or (ledger := load(db, state)).updates_left:
        return None
    more = f": it needs {ledger.units_to_renew} new labelled {privacy.unit}s to go on"
    return "its privacy budget is spent" + more * privacy.by_record


def _find(db: Connection, task: str) -> Ledger | None:
    found = stored.get(db, f"privacy/ledger/{task}")
    return Ledger.model_validate(found) if found else None


def screened(db: Connection, status: dict[str, Any], local: bool = False) -> dict[str, Any]:
    """Return the status with each task's spending. Unless the reader is `local`, leave out what
    depends on labelled data: exact counts, the choice of served model, and an error's text."""
    states = [state for state in task_store.every(db) if state.name in status["tasks"]]
    hidden = {state.name for state in states if not local and protects(db, state)}
    by_task = {}
    for state in states:
        shown = status["tasks"][state.name]
        if state.name in hidden:
            problem = shown.get("problem") and "training failed: see the gateway's own status"
            shown = {k: v if k in _INDEPENDENT_OF_DATA else None for k, v in shown.items()}
            shown["problem"] = problem
        by_task[state.name] = shown | _spending(db, state)
    return status | {"tasks": by_task} | ({"counts": {}} if hidden else {})


def _spending(db: Connection, state: TaskState) -> dict[str, Any]:
    budget = load(db, state) if state.task.privacy.epsilon else None
    return {
        "epsilon_spent": budget.epsilon if budget else None,
        "updates_left": budget.updates_left if budget else None,
        "not_sharing": obstacle(db, state) or notes.load(db, state.name).too_few,
    }
