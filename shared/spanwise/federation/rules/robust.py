"""What the robust rules share: each child's proposal, read a block at a time.

They keep slots as the slot rule does, so a child proposes Δ + λ·(base − model), and the step is
scaled by the share of children that are fresh. Every child counts once: a weight is only a claim.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from spanwise.federation.rules.rule import WINDOW, Reader, RuleSettings, Slot

FEWEST = 3
"""Two children cannot outvote each other."""

_IN_MEMORY = 16 * WINDOW
_SHORTEST_BLOCK = 8192
_FAR = 3.0


def block_size(rows: int, in_cache: int) -> int:
    """Return the length at which `rows` blocks hold `in_cache` values in all."""
    return max(_SHORTEST_BLOCK, in_cache // rows // 64 * 64)


def blocks(
    readers: Sequence[Reader], first: int, last: int, block: int
) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """Read a window of every vector, and yield it in blocks that fit the CPU's cache."""
    window = min(WINDOW, max(1, _IN_MEMORY // len(readers)))
    for start in range(first, last, window):
        stop = min(start + window, last)
        rows = [read(start, stop) for read in readers]
        for at in range(0, stop - start, block):
            span = slice(start + at, min(start + at + block, stop))
            yield span, [row[at : at + block] for row in rows]
        del rows


def pulls(slots: Sequence[Slot], settings: RuleSettings) -> list[float]:
    return [1.0 if slot.rounds > 1 else settings.pull for slot in slots]


def proposals(slots: Sequence[Slot], model: np.ndarray, settings: RuleSettings) -> list[Reader]:
    def reader(slot: Slot, pull: float) -> Reader:
        def read(start: int, stop: int) -> np.ndarray:
            values = slot.delta(start, stop)
            if slot.scale != 1:
                values = np.float32(slot.scale) * values
            if slot.base is not None and pull:
                values = values + np.float32(pull) * (slot.base(start, stop) - model[start:stop])
            return values

        return read

    return list(map(reader, slots, pulls(slots, settings)))


def fresh_share(slots: Sequence[Slot]) -> float:
    return sum(slot.fresh for slot in slots) / len(slots)


def withstood(settings: RuleSettings, most: int) -> int:
    return most if settings.attackers is None else min(settings.attackers, most)


def outliers(slots: Sequence[Slot], distances: np.ndarray, from_what: str) -> dict[str, str]:
    typical = float(np.median(distances))
    floor = max(typical, 1e-12)
    return {
        slot.child: f"its update is {distance / floor:.3g} times as far from {from_what} as most"
        for slot, distance in zip(slots, distances, strict=True)
        if distance > _FAR * floor
    }
