"""What a merge rule is given and gives back, and the arithmetic that the rules share."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeVar

import numpy as np

Reader = Callable[[int, int], np.ndarray]
"""Elements `start` to `stop` of a vector, which may be on disk. Threads may share one."""

T = TypeVar("T")

WINDOW = 1 << 20
THREADS = min(4, os.cpu_count() or 1)
"""More would only wait for the memory."""


class RuleSettings(Protocol):
    """The settings that rules read. A task's `Merge` has them, and says what each means."""

    @property
    def pull(self) -> float: ...
    @property
    def mixing(self) -> float: ...
    @property
    def attackers(self) -> int | None: ...
    @property
    def staleness(self) -> Literal["constant", "polynomial", "hinge"]: ...
    @property
    def staleness_decay(self) -> float: ...
    @property
    def staleness_grace(self) -> int: ...


@dataclass(frozen=True)
class Slot:
    """A child's latest update. The weights of a merge's slots sum to 1."""

    child: str
    weight: float
    delta: Reader
    scale: float = 1.0
    """Below 1 when the update is clipped. A rule multiplies `delta` by it."""
    base: Reader | None = None
    """None when the base is the present model. Slots with one base share one reader."""
    fresh: bool = True
    staleness: int = 0
    rounds: int = 1
    steps: float = 1.0


@dataclass(frozen=True)
class MergeOutcome:
    """What a rule returns: the model's step, and what it made of each slot."""

    step: np.ndarray
    influence: Sequence[float]
    """How much each slot counted, on any scale."""
    suspects: dict[str, str] = field(default_factory=dict)
    """Children that the rule distrusts, with the reason."""


@dataclass(frozen=True)
class Rule:
    """A merge function, with the defaults that suit it."""

    merge: Callable[[Sequence[Slot], np.ndarray, RuleSettings], MergeOutcome]
    keeps_slots: bool = False
    """Whether it reads every slot, or consumes the fresh ones."""
    clip: float = 2.0
    weight_cap: float = 3.0
    robust: bool = False
    least: Callable[[RuleSettings], int] = lambda settings: 1
    """How many children's slots a merge needs."""
    above: str | None = None
    """The rule that merges regions by default, if not this one."""


def windows(size: int) -> Iterator[tuple[int, int]]:
    """Yield the bounds of each window, so that a rule's memory does not grow with the fleet."""
    for start in range(0, size, WINDOW):
        yield start, min(start + WINDOW, size)


def in_threads(work: Callable[[int, int], T], size: int) -> list[T]:
    """Return `work`'s result for each window, in order, the same on any number of cores."""
    if size <= WINDOW:
        return [work(0, size)]
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(lambda window: work(*window), windows(size)))


def combine(
    slots: Sequence[Slot], model: np.ndarray, gains: Sequence[float], pulls: Sequence[float]
) -> MergeOutcome:
    """Return Σ gainᵢ · (Δᵢ + pullᵢ · (baseᵢ − model)), in the order given."""
    amounts = [gain * pull for gain, pull in zip(gains, pulls, strict=True)]
    step = towards_bases(slots, model, amounts)
    is_zero = not any(slot.base and amount for slot, amount in zip(slots, amounts, strict=True))
    terms = [(s.delta, np.float32(g * s.scale)) for s, g in zip(slots, gains, strict=True) if g]

    def add(start: int, stop: int) -> None:
        part, term = step[start:stop], np.empty(stop - start, model.dtype)
        for index, (read, factor) in enumerate(terms):
            if is_zero and index == 0:  # which saves a pass over new memory
                np.multiply(read(start, stop), factor, out=part)
            else:
                part += np.multiply(read(start, stop), factor, out=term)

    in_threads(add, len(model))
    return MergeOutcome(step, gains)


def towards_bases(slots: Sequence[Slot], model: np.ndarray, amounts: Sequence[float]) -> np.ndarray:
    """Return Σ amountᵢ · (baseᵢ − model), reading each base once."""
    by_base: dict[Reader, float] = defaultdict(float)
    for slot, amount in zip(slots, amounts, strict=True):
        if slot.base is not None and amount:
            by_base[slot.base] += amount
    total = np.zeros(model.shape, model.dtype)
    for start, stop in windows(len(model)):
        for base, amount in by_base.items():
            total[start:stop] += np.float32(amount) * (base(start, stop) - model[start:stop])
    return total


def discount(staleness: int, settings: RuleSettings) -> float:
    match settings.staleness:
        case "constant":
            return 1.0
        case "polynomial":
            return (1.0 + staleness) ** -settings.staleness_decay
        case "hinge":
            return 1 / (1 + settings.staleness_decay * max(0, staleness - settings.staleness_grace))
