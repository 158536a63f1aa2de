"""One site's part of a round, from a base to an update."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from spanwise.federation.layout import Layout, Tensors
from spanwise.federation.update import Base, Update
from spanwise_edge.learning.models.kind import METHOD, Recipe
from spanwise_edge.learning.training.methods import methods_of
from spanwise_edge.learning.training.methods.method import LocalRound
from spanwise_edge.learning.training.sharing import Sharing
from spanwise_edge.learning.training.site_model import SiteModel
from spanwise_edge.learning.training.trainer import Fit, fit


@dataclass(frozen=True)
class Trained:
    fit: Fit | None
    """The result of training, or None if the round only gathered the fleet's statistics."""
    kept: Tensors
    """The network as it ended, and what the methods want back."""
    sent: Tensors


def train(
    site_model: SiteModel, sharing: Sharing, base: Tensors, kept: Tensors, number: int
) -> Trained:
    """Train for one round, from the base overlaid with the network's tensors in `kept`."""
    site_model.load(base | kept)
    local = LocalRound(site_model, site_model.seed(number), base, dict(kept))
    waiting = site_model.standardiser and site_model.standardiser.is_empty
    result = None if waiting else _descend(local, sharing, number)
    reached = site_model.network.changing()
    site_model.observe_statistics()
    return Trained(result, local.kept | reached, site_model.network.changing() | local.sent)


def update_of(
    site_model: SiteModel,
    layout: Layout,
    base: Base,
    start: np.ndarray,
    trained: Trained,
    rounds: int,
) -> tuple[Update, np.ndarray]:
    """Return the change from the base's vector, followed by the site's statistics."""
    shapes, result = layout.shapes, trained.fit
    unset = {name: np.zeros(shapes[name]) for name in shapes if name.startswith(METHOD)}
    vector = layout.flatten(unset | {k: v for k, v in trained.sent.items() if k in shapes})
    vector[: layout.trained] -= start[: layout.trained]
    update = Update(
        base=base,
        weight=len(site_model.data.train),
        rounds=rounds if result else 0,
        steps=effective_steps(result.steps, site_model.recipe) * rounds if result else 1,
        quality=site_model.data.quality,
        structures=site_model.data.structures,
        metrics={"loss": result.loss} if result and math.isfinite(result.loss) else {},
    )
    return update, vector


def effective_steps(steps: int, recipe: Recipe) -> float:
    """Return FedNova's τ: how many times a constant gradient is applied, momentum included."""
    carried = recipe.momentum if recipe.optimiser == "sgd" else 0.0
    return max(1.0, (steps - carried * (1 - carried**steps) / (1 - carried)) / (1 - carried))


def _descend(local: LocalRound, sharing: Sharing, number: int) -> Fit:
    site_model = local.site_model
    if not site_model.task.method.freeze_encoder:
        return _fit(local, sharing, number)
    with site_model.network.training_only(head=True):
        site_model.descend(range(number, number + 1))
    with site_model.network.training_only(head=False):
        return _fit(local, sharing, number)


def _fit(local: LocalRound, sharing: Sharing, number: int) -> Fit:
    methods = [method(local) for method in methods_of(local.site_model.task)]
    penalties = [method.penalty for method in methods if method.penalises]
    descent = sharing.descent(local.site_model, local.seed, penalties)
    for method in methods:
        method.begin(descent)
    result = fit(descent, number, [partial(method.correct, descent) for method in methods])
    for method in methods:
        method.finish()
    return result
