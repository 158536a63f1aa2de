"""Chooses the groups of labelled data that a site holds out of training, to judge models on.

A group's side is settled when the site first sees it, so nothing held out was ever trained on.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from spanwise.federation.sums import FEWEST_RECORDINGS
from spanwise.federation.tasks.classifier import Classifier
from spanwise.federation.tasks.task import Task
from spanwise.node.store import state as stored
from spanwise.node.store.database import Database
from spanwise_edge.learning.models.examples import Case

Sides = Mapping[str, bool]
"""Whether each group is held out."""

_FIRST_HELD_OUT = 2
_LEFT_TO_TRAIN = (1, FEWEST_RECORDINGS)
"""The recordings of each class that must remain, to spare a first group and then a second."""
_GONE_KEPT = 2000
"""The withdrawn groups whose sides are remembered, in case they are labelled again."""


def choose(task: Task, cases: Sequence[Case], settled: Sides | None = None) -> Sides:
    """Return the side of each group of the cases. Those that are `settled` stay as they are."""
    settled = settled or {}
    sides = _by_share(cases, task.training.held_out, settled)
    if not task.training.held_out:
        return dict.fromkeys(sides, False)
    if cases and isinstance(task.model, Classifier):
        _spare_evidence(sides, settled, cases, task.model.normal or cases[0].label)
    return sides


def settle(database: Database, task: Task, cases: Sequence[Case]) -> Sides:
    """Return the side of each group, and store it."""
    key = f"held_out/{task.name}"
    with database.read() as db:
        before, has_learned = stored.get(db, key), stored.get(db, f"learner/{task.name}")
    # Release 0.1.0 stored no sides, and trained on all but the share.
    is_upgraded = before is None and has_learned
    settled = _by_share(cases, task.training.held_out, {}) if is_upgraded else before or {}
    present = choose(task, cases, settled)
    gone = [group for group in settled if group not in present]
    sides = {group: settled[group] for group in gone[-_GONE_KEPT:]} | dict(present)
    if sides != before:
        with database.write() as db:
            stored.put(db, key, sides)
    return sides


def _by_share(cases: Sequence[Case], share: float, settled: Sides) -> dict[str, bool]:
    """Hold out a new group if its class is short of the share, which starts with its third group.

    A group's class is that of its first case.
    """
    firsts = {case.group: case.label for case in reversed(cases)}
    held = Counter(label for group, label in firsts.items() if settled.get(group))
    seen = Counter(label for group, label in firsts.items() if group in settled)
    sides: dict[str, bool] = {}
    for group in dict.fromkeys(case.group for case in cases):
        if group in settled:
            sides[group] = settled[group]
            continue
        label = firsts[group]
        place = seen[label] - _FIRST_HELD_OUT
        sides[group] = place >= 0 and held[label] <= math.floor(place * share)
        seen[label] += 1
        held[label] += sides[group]
    return sides


def _spare_evidence(
    sides: dict[str, bool], settled: Sides, cases: Sequence[Case], normal: str | None
) -> None:
    """Hold out new groups too, until two have normal examples and two have faults.

    The gate needs that many, and a share of a few groups is none.
    """
    by_group: dict[str, Counter[str | None]] = defaultdict(Counter)
    for group, label, _ in dict.fromkeys((c.group, c.label, c.recording) for c in cases):
        by_group[group][label] += 1
    left = Counter(n for group, own in by_group.items() if not sides[group] for n in own.elements())
    for wanted in ({normal}, set(left) - {normal}):
        having = [group for group, own in by_group.items() if wanted & own.keys()]
        for fewest in _LEFT_TO_TRAIN[sum(sides[group] for group in having) :]:
            spare = [
                group
                for group in having
                if not sides[group] and group not in settled
                if left.total() - by_group[group].total() >= FEWEST_RECORDINGS
                if all(left[label] - count >= fewest for label, count in by_group[group].items())
            ]
            if spare:
                smallest = min(reversed(spare), key=lambda group: by_group[group].total())
                sides[smallest] = True
                left -= by_group[smallest]
