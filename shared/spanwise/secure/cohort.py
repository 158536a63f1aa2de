"""What an aggregator keeps of a secure task's cohorts. It is changed under the task's lock."""

from typing import Literal

from pydantic import BaseModel

from spanwise.federation.tasks import TaskState
from spanwise.secure import ring
from spanwise.secure.messages import Entry, Letters, Message, Roster
from spanwise.secure.schemes import SCHEMES
from spanwise.store import blobs
from spanwise.store import state as stored
from spanwise.store.database import Connection

Phase = Literal["deal", "upload", "reveal", "open", "merge"]


class Seat(BaseModel):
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
    task: str
    roster: Roster
    seats: dict[str, Seat]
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


class Past(BaseModel):
    """What later cohorts need to know of a gateway."""

    spent: str = ""
    """The ticket of its last update that was in a sum."""
    sums: int = 0
    stamps: dict[int, str] = {}
    peak_norm: float = 0.0


class Book(BaseModel):
    entries: dict[str, Entry] = {}
    """For the next cohort."""
    deadline: float | None = None
    """When that stops waiting for more."""
    cohort: Cohort | None = None
    past: dict[str, Past] = {}
    problem: str = ""
    retry_at: float = 0.0


class _Post(Message):
    letters: Letters


def load(db: Connection, task: str) -> Book:
    return Book.model_validate_json(stored.get(db, f"secure/book/{task}", "{}"))


def save(db: Connection, task: str, book: Book) -> None:
    stored.put(db, f"secure/book/{task}", book.model_dump_json(exclude_defaults=True))


def step_s(state: TaskState) -> float:
    return min(state.task.secure.step_s, state.task.merge.deadline_s)


def pieces(state: TaskState) -> list[slice]:
    return ring.pieces(state.layout.size, SCHEMES[state.task.secure.scheme].window)


def keep_letters(db: Connection, blob: str, letters: dict[str, bytes]) -> None:
    blobs.put(db, blob, _Post(letters=letters).model_dump_json().encode())


def letters(db: Connection, blob: str) -> dict[str, bytes]:
    return _Post.model_validate_json(blobs.read(db, blob)).letters


def dissolve(db: Connection, book: Book) -> None:
    """Nothing of a cohort is kept once it is merged or given up."""
    if cohort := book.cohort:
        for name, seat in cohort.seats.items():
            for part in ("deal", "reveal", *range(seat.pieces)):
                blobs.delete(db, cohort.blob(name, part))
        blobs.delete(db, cohort.mean_blob)
    book.cohort = None
