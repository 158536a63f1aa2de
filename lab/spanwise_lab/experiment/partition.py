"""Partitions a data set's items among sites."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from spanwise.datasets import Dataset, Item
from spanwise.errors import BadInput
from spanwise.federation.tasks.model import MODELS
from spanwise.signals.types import Frame, Record
from spanwise_edge.learning.models.examples import Case

DEFAULT_SITES = 4
Partition = dict[str, list[Item]]


def partition(dataset: Dataset, sites: int | None, skew: float | None, seed: int) -> Partition:
    """Return the data set's own sites, unless another number or a skew is asked for."""
    train = [item for item in dataset.items if item.split == "train"]
    own: Partition = defaultdict(list)
    for item in train:
        own[item.site or ""].append(item)
    if "" not in own and skew is None and sites in (None, len(own)):
        return dict(sorted(own.items()))
    if MODELS[dataset.kind].captures_events and skew is not None:
        raise BadInput("a skew is of labels, and a response data set has none")
    if MODELS[dataset.kind].captures_events and "" not in own and sites:
        return _whole_structures(train, own, sites)
    count = sites or (DEFAULT_SITES if "" in own else len(own))
    random = np.random.default_rng(seed)
    site_items: list[list[list[Item]]] = [[] for _ in range(count)]
    turn = 0
    for bundles in _bundles(train, by_group=skew is None, sites=count):
        order = [bundles[index] for index in random.permutation(len(bundles))]
        if skew is None:
            owners = (turn + np.arange(len(order))) % count
        else:
            edges = np.cumsum(random.dirichlet(np.full(count, skew)))[:-1] * len(order)
            owners = np.searchsorted(edges, np.arange(len(order)) + 0.5)
        turn += len(order)
        for owner, bundle in zip(owners, order, strict=True):
            site_items[owner].append(bundle)
    return _named(train, site_items)


def partition_by_class(dataset: Dataset, count: int = DEFAULT_SITES) -> Partition:
    """Give each site a run of about half of the classes, which overlaps its neighbours'."""
    labels = dataset.labels
    seen = max(2, (len(labels) + 1) // 2, -(-len(labels) // count))
    firsts = [site * len(labels) // count for site in range(count)]
    train = [item for item in dataset.items if item.split == "train"]
    site_items: list[list[list[Item]]] = [[] for _ in range(count)]
    for bundles in _bundles(train, by_group=True, sites=count):
        place = labels.index(str(bundles[0][0].label))
        holders = [s for s, first in enumerate(firsts) if (place - first) % len(labels) < seen]
        for turn, bundle in enumerate(bundles):
            site_items[holders[turn % len(holders)]].append(bundle)
    return _named(train, site_items)


def without_newcomers(
    dataset: Dataset, site_items: Partition, count: int
) -> tuple[Partition, Partition]:
    """Split off the sites that join later: the last in the data set's own order.

    The last by name would often be all of one type, or all from one city.
    """
    if count >= len(site_items):
        raise BadInput(f"{count} newcomers leave none of the {len(site_items)} sites to train")
    listed = dict.fromkeys(item.site for item in dataset.items if item.site in site_items)
    late = list(listed | dict.fromkeys(site_items))[len(site_items) - count :]
    early = {site: items for site, items in site_items.items() if site not in late}
    return early, {site: items for site, items in site_items.items() if site in late}


def partition_test_split(dataset: Dataset, site_items: Partition) -> Partition:
    """Return each site's part of the test split: its structures', or else a share in turn."""
    holders = {item.site: site for site, items in site_items.items() for item in items if item.site}
    parts: Partition = {site: [] for site in site_items}
    turns: dict[str, str] = {}
    for item in dataset.items:
        if item.split != "test":
            continue
        if item.site is None:
            parts[
                turns.setdefault(item.group, list(site_items)[len(turns) % len(site_items)])
            ].append(item)
        elif item.site in holders:
            parts[holders[item.site]].append(item)
    return parts


def cases_of(dataset: Dataset, items: Sequence[Item], site: str) -> list[Case]:
    """Return a case for each file, or for each event of a multimodal data set."""
    # A response model learns each structure apart, so sites that share a name would share data.
    unnamed = site if MODELS[dataset.kind].captures_events else dataset.name
    multimodal, cases = MODELS[dataset.kind].multimodal, []
    for parts in events_of(dataset, items):
        item = parts[0]
        read = partial(_read_all, dataset, parts) if multimodal else partial(dataset.read, item)
        cases.append(Case(item.path, item.label, item.group, item.site or unnamed, read))
    return cases


def events_of(dataset: Dataset, items: Sequence[Item]) -> list[list[Item]]:
    events: dict[object, list[Item]] = defaultdict(list)
    multimodal = MODELS[dataset.kind].multimodal
    for item in items:
        events[(item.site, item.event) if multimodal else item.path].append(item)
    return list(events.values())


def _read_all(dataset: Dataset, items: Sequence[Item]) -> tuple[Record | Frame, ...]:
    return tuple(map(dataset.read, items))


def _whole_structures(train: Sequence[Item], own: Partition, count: int) -> Partition:
    if count > len(own):
        raise BadInput(
            f"each structure's response is its own, so {len(own)} cannot fill {count} sites"
        )
    structures = [own[name] for name in sorted(own)]
    return _named(train, [structures[first::count] for first in range(count)])


def _bundles(items: Sequence[Item], by_group: bool, sites: int) -> list[list[list[Item]]]:
    """For each class, the units that stay together: groups, if there are enough to go round."""
    by_group = by_group and len({(item.label, item.group) for item in items}) >= 2 * sites
    classes: dict[str, dict[object, list[Item]]] = defaultdict(lambda: defaultdict(list))
    for item in items:
        unit = item.group if by_group else item.event or item.path
        classes[item.label or ""][item.site, unit].append(item)
    return [list(classes[label].values()) for label in sorted(classes)]


def _named(train: Sequence[Item], site_items: list[list[list[Item]]]) -> Partition:
    if sum(map(len, site_items)) < len(site_items):
        raise BadInput(f"{len(site_items)} sites are too many for {len(train)} training files")
    for held in site_items:  # a strong skew can leave a site with nothing
        if not held:
            held.append(max(site_items, key=len).pop())
    place = {item: index for index, item in enumerate(train)}
    return {
        f"site-{number}": sorted((item for unit in held for item in unit), key=place.__getitem__)
        for number, held in enumerate(site_items, 1)
    }
