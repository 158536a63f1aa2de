"""The rule that no statistic, nor change in one, leaves a site for fewer than five recordings.

The sums of a few recordings give those recordings away, and so does the difference of two sums.
"""

from collections.abc import Set

import numpy as np
from pydantic import BaseModel

from spanwise.federation.layout import STATISTICS
from spanwise.federation.sums import FEWEST_RECORDINGS
from spanwise.federation.task_store import TaskState
from spanwise.node.store import blobs
from spanwise.node.store import state as stored
from spanwise.node.store.database import Connection
from spanwise_edge.learning.models.kind import METHOD

_OF_DATA = (f"{STATISTICS}features.", f"{METHOD}class_")
"""The statistics that are means over a site's recordings."""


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


def withhold_small_change(
    db: Connection, state: TaskState, recordings: Set[str], vector: np.ndarray
) -> None:
    """Put the statistics that last left back in an update, if too few recordings have changed."""
    layout, key = state.layout, f"statistics/{state.name}"
    spans = [span for name, span in layout.spans.items() if name.startswith(_OF_DATA)]
    if not spans:
        return
    places, earlier = np.r_[tuple(spans)], Disclosures(**stored.get(db, key, {}))
    if earlier.allows(recordings):
        earlier.note(recordings)
        stored.put(db, key, earlier.model_dump())
        blobs.put(db, key, vector[places])
    else:
        last = blobs.floats(db, key)
        vector[places] = last if last.size else 0
