"""The rule by which a cause is raised and cleared, so that one odd observation does neither."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

Outcome = Literal["raised", "held", "cleared"] | None
"""What happened to a cause. It is "held" when it was raised already and is confirmed again."""


class Debounce(NamedTuple):
    """The evidence, in observations or seconds, that it takes to raise a cause and to clear it."""

    to_raise: float = 1
    to_clear: float = 1

    def step(self, raised: bool, present: float = 0, absent: float = 0) -> Outcome:
        """Return the outcome for a cause that has been seen `present`, or `absent`, this much."""
        if present >= self.to_raise:
            return "held" if raised else "raised"
        return "cleared" if raised and not present and absent >= self.to_clear else None

    def vote(self, raised: bool, window: Sequence[bool]) -> Outcome:
        """Return the outcome of a window of observations, oldest first, True where it is present.

        Only an observation of the cause raises it, and only a window with none clears it.
        """
        return self.step(raised, window[-1] * sum(window), 0 if any(window) else len(window))
