"""A cohort's record and its members, as an aggregator stores them under the task's lock."""

from typing import Literal

from pydantic import BaseModel

from spanwise.federation.aggregator import summing
from spanwise.federation.layout import Layout
from spanwise.federation.secure import ring
from spanwise.federation.secure.messages import Entry, Letters, Roster, SecureMessage
from spanwise.federation.secure.schemes import SCHEMES
from spanwise.federation.task_store import TaskState
from spanwise.node.store import blobs
from spanwise.node.store import state as stored
from spanwise.node.store.database import Connection

Phase = Literal["deal", "upload", "reveal", "open", "merge"]


class Member(BaseModel):
    """One gateway's update, weight and progress in a cohort."""

    entry: Entry
    weight: float
    population: float
    clipped_to: float
    scales: list[float] = []
    news: list[bool] = []
    """For each statistic, whether no sum has held these values yet."""
    pieces: int = 0
    done: bool = False
    """With the present phase."""


class Cohort(BaseModel):
    """The gateways whose updates are summed together, and the phase that they have reached."""

    task: str
    roster: Roster
    seats: dict[str, Member]
    units: list[float]
    """What 1 stands for in each span of the sum; 0 for a span that is left out."""
    epoch: int
    phase: Phase
    deadline: float

    @property
    def present(self) -> list[str]:
        return self.roster.survivors or self.roster.dealers or list(self.roster.members)

    @property
    def awaited(self) -> list[str]:
        return [name for name in self.present if not self.seats[name].done]

    def blob(self, member: str, part: str | int) -> str:
        return f"{self.mean_blob}/{member}/{part}"

    @property
    def mean_blob(self) -> str:
        return f"secure/cohort/{self.task}/{self.roster.id}"


class MemberHistory(BaseModel):
    """What later cohorts need to know of a gateway."""

    spent: str = ""
    """The ticket of its last update that was in a sum."""
    sums: int = 0
    stamps: dict[int, str] = {}
    peak_norm: float = 0.0


class CohortLog(BaseModel):
    """A task's present cohort, the entries for its next, and each gateway's history."""

    entries: dict[str, Entry] = {}
    """For the next cohort."""
    deadline: float | None = None
    """When that stops waiting for more."""
    cohort: Cohort | None = None
    past: dict[str, MemberHistory] = {}
    problem: str = ""
    retry_at: float = 0.0


class _Post(SecureMessage):
    letters: Letters


def load(db: Connection, task: str) -> CohortLog:
    return CohortLog.model_validate_json(stored.get(db, f"secure/book/{task}", "{}"))


def save(db: Connection, task: str, record: CohortLog) -> None:
    stored.put(db, f"secure/book/{task}", record.model_dump_json(exclude_defaults=True))


def step_s(state: TaskState) -> float:
    return min(state.task.secure.step_s, state.task.merge.deadline_s)


def layout(state: TaskState) -> Layout:
    """Return the layout of what a cohort sums."""
    return summing.masked_layout(state) if state.task.model.is_solved else state.layout


def is_outdated(state: TaskState, cohort: Cohort) -> bool:
    """Return whether the task has been rolled back, or has gained a class, since it convened."""
    update = next(iter(cohort.seats.values())).entry.update
    return (
        cohort.epoch != state.head.epoch or update.layout(state.layout).size != layout(state).size
    )


def pieces(state: TaskState) -> list[slice]:
    return ring.pieces(layout(state).size, SCHEMES[state.task.secure.scheme].window)


def keep_letters(db: Connection, blob: str, letters: dict[str, bytes]) -> None:
    blobs.put(db, blob, _Post(letters=letters).model_dump_json().encode())


def letters(db: Connection, blob: str) -> dict[str, bytes]:
    return _Post.model_validate_json(blobs.read(db, blob)).letters


def dissolve(db: Connection, record: CohortLog) -> None:
    """Delete the cohort and its data, once it is merged or given up."""
    if cohort := record.cohort:
        for name, member in cohort.seats.items():
            for part in ("deal", "reveal", *range(member.pieces)):
                blobs.delete(db, cohort.blob(name, part))
        blobs.delete(db, cohort.mean_blob)
    record.cohort = None
