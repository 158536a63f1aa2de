"""What the sites' votes show of a classifier, taken together."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from operator import attrgetter

from spanwise.federation.aggregator import label_audit
from spanwise.federation.report_types import ClassResult, Vote
from spanwise.federation.tasks.classifier import FEWEST_HELD_OUT, Classifier
from spanwise.federation.tasks.task import Task

_PRIVATE_MARGIN = 2.0
"""In spreads of noise, on normal data and on faults: noise alone passes both 1 time in 2,000."""
_STANDARD_ERRORS = 1.6
"""Above chance, over all held-out examples: a coin gets there about 1 time in 20."""
_FEWEST_CASES = 3
"""Of a class, for its recall to say anything."""
_LOST, _KNOWN = 0.25, 0.5
"""A class is lost if its recall falls from the second of these to the first."""


def lacking(task: Task, votes: Collection[Vote], is_first: bool) -> str | None:
    """Return the evidence that a candidate still needs, if any."""
    model = task.model
    if not isinstance(model, Classifier):
        return None
    if task.privacy.epsilon:
        return _lacking_in_private(votes) if is_first else None
    if any(vote.classes is None and vote.score is not None for vote in votes):
        return None  # a gateway of release 0.1.0 holds data out, but does not say of which classes
    totals = _totals(votes)
    first = model.normal or max(totals, key=lambda label: totals[label]["held_out"], default="")
    others = sum((total for label, total in totals.items() if label != first), Counter[str]())
    fault = "a fault" if model.normal else "a second class"
    sides = {first or "a class": totals[first], fault: others}
    if few := [name for name, side in sides.items() if side["held_out"] < FEWEST_HELD_OUT]:
        had = " and ".join(f"of {name} (there are {sides[name]['held_out']})" for name in few)
        return f"{FEWEST_HELD_OUT} held-out examples {had}: label more groups, at any site"
    for name, side in sides.items():
        if 2 * side["detected"] <= side["held_out"]:
            return (
                f"a version that beats chance: the last recognised {side['detected']} of "
                f"{side['held_out']} held-out examples of {name}"
            )
    both = totals[first] + others
    if 2 * both["detected"] - both["held_out"] < _STANDARD_ERRORS * math.sqrt(both["held_out"]):
        return (
            f"more held-out examples, or a better version: {both['detected']} right of "
            f"{both['held_out']} could be chance"
        )
    return _lost_class(task, totals)


def shows_gain(votes: Collection[Vote]) -> bool:
    """Return whether the candidate gets more of these sites' examples right than `stable` does.

    Once `stable` gets them all right, only a lower loss at every site can show a gain.
    """
    gain = sum(total["right"] - total["right_before"] for total in _totals(votes).values())
    return gain > 0 or (gain == 0 and all(vote.lower_loss for vote in votes if vote.classes))


def disagreeing(votes: Mapping[str, Vote]) -> dict[str, str]:
    """Return the sites whose labels contradict the others', each with the reason."""
    return label_audit.by_recall(
        {
            site: {
                label: result.right / result.cases
                for label, result in (vote.classes or {}).items()
                if result.cases >= _FEWEST_CASES
            }
            for site, vote in votes.items()
        }
    )


def _totals(votes: Collection[Vote]) -> dict[str, Counter[str]]:
    """Return each count of `ClassResult`, added up over the sites, by label."""
    results = defaultdict(list)
    for vote in votes:
        for label, result in (vote.classes or {}).items():
            results[label].append(result)
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for label, own in results.items():
        totals[label].update({n: sum(map(attrgetter(n), own)) for n in ClassResult.model_fields})
    return totals


def _lost_class(task: Task, totals: Mapping[str, Counter[str]]) -> str | None:
    """A majority cannot see the loss of a class that few sites hold, so it is looked for apart."""
    robust = [m.rule for m in map(task.merge_of, (False, True)) if m.algorithm.robust]
    for label, total in totals.items():
        cases = total["cases"]
        if cases >= _FEWEST_CASES and total["right"] <= _LOST * cases:
            if robust:
                return (
                    f"a version that recognises {label}: the rule {robust[0]!r} drops what only "
                    "a few sites teach"
                )
            if total["right_before"] >= _KNOWN * cases:
                return f"a version that recognises {label}, as the stable one does"
    return None


def _lacking_in_private(votes: Collection[Vote]) -> str | None:
    margins = [vote.margins for vote in votes if vote.margins]
    if not margins:  # gateways of release 0.1.0 send none
        return None
    if min(map(sum, zip(*margins, strict=True))) > _PRIVATE_MARGIN * math.sqrt(len(margins)):
        return None
    return (
        "private votes that show a version to beat chance, on normal data and on faults. Few "
        "labels give noisy votes: label more, or test the version with `spanwise predict` and "
        "run `spanwise model promote`"
    )
