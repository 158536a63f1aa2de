"""Labels on ranges of time, as cases to train on."""

from collections.abc import Callable
from functools import partial

from spanwise_edge.archive import Archive
from spanwise_edge.learning.examples import Case


def labelled_cases(
    archive: Archive,
    task: str,
    pieces: Callable[[float, float], list[tuple[float, float]]],
    read: Callable[[str, float, float], object],
) -> list[Case]:
    """One for each of the `pieces` of each label. `read` takes a structure, a start and an end."""
    return [
        Case(
            (stored.id, start),
            label.label,
            f"{stored.structure}/{label.group or stored.id}",
            stored.structure,
            partial(read, stored.structure, start, end),
            stored.id,
        )
        for stored in archive.labels(task)
        if (label := stored.label).start is not None and label.end is not None
        for start, end in pieces(label.start, label.end)
    ]
