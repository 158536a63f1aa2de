"""What a group of series remembers between observations."""

from typing import Literal, NamedTuple

from pydantic import BaseModel

State = Literal["changed", "no data", "outside learned conditions", "learning", "normal"]
"""From the worst to the best."""


class Point(NamedTuple):
    t: float
    excess: float
    """How far outside the envelope; zero within it."""
    observed: float
    expected: float
    celsius: float | None
    known: bool


class Recent(BaseModel):
    start: float
    latest: float
    covered_s: float = 0
    """The time since `start` for which there was data."""
    values: dict[str, float] = {}
    """The latest of each series."""
    kept: dict[str, float] = {}
    windows: dict[str, tuple[list[Point], list[Point]]] = {}
    raised: float = 0
    """The size of the change, in thresholds, when it was last raised."""
    raised_t: float = 0
    calm: int = 0
    state: State = "learning"

    def from_start(self, start: float) -> "Recent":
        """As if it had been learning since `start`."""
        covered_s = min(self.covered_s, max(self.latest - start, 0))
        return Recent(start=start, latest=self.latest, covered_s=covered_s)
