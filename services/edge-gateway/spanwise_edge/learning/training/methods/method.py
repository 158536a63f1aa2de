"""The interface by which a method changes one site's round."""

from dataclasses import dataclass, field

from torch import Tensor

from spanwise.federation.layout import Tensors
from spanwise.federation.tasks.task import Task
from spanwise_edge.learning.models.network import Network
from spanwise_edge.learning.training.site_model import SiteModel
from spanwise_edge.learning.training.trainer import Descent


@dataclass(frozen=True)
class LocalRound:
    site_model: SiteModel
    seed: int
    base: Tensors
    """The version being trained on, with the fleet's mean of every method's statistics."""
    kept: Tensors
    """What methods left here last round. It is stored with the update, and never sent."""
    sent: Tensors = field(default_factory=dict)
    """This site's value of each statistic. Those that are left out are sent as zero."""


class Method:
    """A change to plain descent. One is made for each round, once the network holds its start."""

    penalises = False

    def __init__(self, local: LocalRound) -> None:
        self.round = local
        self.network = local.site_model.network
        self.settings = local.site_model.task.method

    @classmethod
    def first_statistics(cls, task: Task, network: Network) -> Tensors:
        """Return tensors that travel beside the network's. Their names start with `METHOD`."""
        return {}

    def begin(self, descent: Descent) -> None:
        """Change the descent before its first step."""

    def penalty(self, features: Tensor, targets: Tensor) -> Tensor:
        """Return a term of the loss, if `penalises` is set."""
        raise NotImplementedError

    def correct(self, descent: Descent) -> None:
        """Change a step's gradients, after any clipping and noise."""

    def finish(self) -> None:
        """Fill the round's `kept` and `sent`."""

    def gradients(self) -> dict[str, Tensor]:
        """Return the gradients of the shared parameters that this step moves."""
        found = self.network.trained_parameters().items()
        return {k: p.grad for k, p in found if p.grad is not None and k in self.round.base}
