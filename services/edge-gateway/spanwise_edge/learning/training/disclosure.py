"""The rule that no statistic, nor change in one, leaves a site for fewer than five recordings.

The sums of a few recordings give those recordings away, and so does the difference of two sums.
"""

from collections.abc import Set

from pydantic import BaseModel

from spanwise.federation.sums import FEWEST_RECORDINGS


class Disclosures(BaseModel):
    """The recordings behind each value of one statistic that has left the site."""

    changes: list[list[str]] = []
    """For each release, the recordings that came or went."""

    @property
    def latest(self) -> set[str]:
        found: set[str] = set()
        for change in self.changes:
            found ^= set(change)
        return found

    def allows(self, recordings: Set[str]) -> bool:
        """Return whether these differ, from none and from each earlier set, by enough or not at
        all."""
        difference = set(recordings)
        for change in [[], *self.changes]:
            difference ^= set(change)
            if 0 < len(difference) < FEWEST_RECORDINGS:
                return False
        return True

    def note(self, recordings: Set[str]) -> None:
        if change := self.latest ^ set(recordings):
            self.changes.append(sorted(change))
