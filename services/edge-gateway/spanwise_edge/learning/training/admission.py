"""Chooses the recordings that a site's shared gradients are computed from.

A classifier's update gives back a recording that is alone in its class, or alone in being new. So
the recordings of a class are admitted five or more at a time, and until then they wait. The
features of a class that has fewer than five are blurred instead, so that a rare fault is learned.
"""

from collections import Counter
from dataclasses import replace

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor

from spanwise.federation import payload
from spanwise.federation.layout import digest
from spanwise.federation.sums import FEWEST_RECORDINGS
from spanwise.node.store import blobs
from spanwise.node.store import state as stored
from spanwise.node.store.database import Database
from spanwise_edge.learning.models.classification import Classification
from spanwise_edge.learning.models.examples import Examples
from spanwise_edge.learning.training.site_model import SiteModel

_BLUR = (FEWEST_RECORDINGS - 1) ** 0.5
"""In spreads within a class: what a sum with four other recordings would add."""
_FEWEST_SPARE = 2
"""The spread within classes is known once there are so many more recordings than classes."""


def applies(site_model: SiteModel) -> bool:
    """Return whether recordings need admitting. Sums and ε have rules of their own."""
    task = site_model.task
    is_plain = not task.model.is_solved and not task.privacy.epsilon
    return is_plain and isinstance(site_model.kind, Classification)


def can_blur(site_model: SiteModel) -> bool:
    """Return whether the rows are features. Noise on pixels or samples would teach nothing."""
    return applies(site_model) and site_model.data.train.inputs.ndim == 2


def waiting_labels(site_model: SiteModel) -> list[str]:
    """Return the labels of which the site shares nothing, since it has under five recordings."""
    is_summed = site_model.task.model.is_solved and not site_model.task.privacy.epsilon
    if not (is_summed or applies(site_model)) or can_blur(site_model):
        return []
    labels, held = getattr(site_model.task.model, "labels", ()), site_model.recordings_by_class()
    return [labels[label] for label in sorted(held) if len(held[label]) < FEWEST_RECORDINGS]


def admit(database: Database, site_model: SiteModel) -> SiteModel:
    """Return the site with only the data that may shape an update, and note what was admitted."""
    if not applies(site_model):
        return site_model
    data, key = site_model.data, f"admitted/{site_model.task.name}"
    with database.read() as db:
        before, drawn = stored.get(db, key, {}), blobs.read(db, key)
    admitted, scarce = {}, set[str]()
    for label, present in site_model.recordings_by_class().items():
        if len(present) < FEWEST_RECORDINGS:
            scarce |= present
            continue
        kept = present.intersection(before.get(str(label), ()))
        waits = len(present - kept) < FEWEST_RECORDINGS <= len(kept)
        admitted[str(label)] = sorted(kept if waits else present)
    names, train = np.array(data.recordings)[data.train.cases], data.train
    # Fresh noise for the same recording would average out, so each draw is stored for good.
    noises = payload.read_tensors(drawn) if drawn else {}
    blurred = scarce if can_blur(site_model) else set()
    if new := blurred - noises.keys():
        spread = _BLUR * _spread(train, len(set(data.recordings)))
        noises |= {name: _noise(train.inputs[names == name], spread) for name in new}
    if new or admitted != before:
        with database.write() as db:
            stored.put(db, key, admitted)
            blobs.put(db, key, safetensors.numpy.save(noises))
    if blurred:
        train = replace(train, inputs=train.inputs.clone())
    for name in blurred:
        train.inputs[names == name] += torch.from_numpy(noises[name])
    chosen = np.isin(data.recordings, list(blurred.union(*admitted.values())))
    train, recordings = train.of_cases(chosen), np.array(data.recordings)[chosen].tolist()
    return replace(site_model, data=replace(data, train=train, recordings=recordings))


def _spread(train: Examples, recordings: int) -> np.ndarray:
    """Return each feature's spread within classes, or overall where too few recordings share a
    class. A missing value is NaN, and is passed over."""
    counts = Counter(train.targets.tolist())
    is_known = recordings - len(counts) >= _FEWEST_SPARE
    groups = [train.inputs[train.targets == c] for c in counts] if is_known else [train.inputs]
    squares = torch.cat([(rows - rows.nanmean(0)).square() for rows in groups]).nanmean(0)
    variance = squares * recordings / max(recordings - len(groups), 1)
    return variance.nan_to_num().sqrt().numpy()


def _noise(rows: Tensor, spread: np.ndarray) -> np.ndarray:
    """Return noise that is keyed by the recording's exact values, which only the site knows."""
    random = np.random.default_rng(int(digest(rows.numpy().tobytes()), 16))
    return (spread * random.standard_normal(len(spread))).astype("f4")
