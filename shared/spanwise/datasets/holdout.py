"""The test split of a data set that states none."""

import hashlib
from collections import defaultdict
from dataclasses import replace

from spanwise.datasets.dataset import Item

TEST_SHARE = 0.2


def hold_out(items: list[Item]) -> list[Item]:
    """Move a fifth of each class's groups to the test split, whatever the order of the rows."""
    groups: dict[str, set[str]] = defaultdict(set)
    classes: dict[str, set[str]] = defaultdict(set)
    for item in items:
        name = item.label or item.site or ""  # with no labels, each site needs a test part
        groups[name].add(item.group)
        classes[item.group].add(name)
    training = {name: len(members) for name, members in groups.items()}
    test: set[str] = set()
    for name in sorted(groups, key=lambda name: (len(groups[name]), name)):
        keep = len(groups[name]) - max(1, round(TEST_SHARE * len(groups[name])))
        for group in sorted(groups[name] - test, key=lambda g: hashlib.sha256(g.encode()).digest()):
            if training[name] > keep and all(training[other] > 1 for other in classes[group]):
                test.add(group)
                training.update({other: training[other] - 1 for other in classes[group]})
    return [replace(item, split="test" if item.group in test else "train") for item in items]
