"""A task's network with one site's data: what training, voting and serving all work on."""

from dataclasses import dataclass

from torch import Tensor

from spanwise.federation.layout import Tensors, digest
from spanwise.federation.tasks.task import Task
from spanwise_edge.learning.models.examples import Examples, SiteData
from spanwise_edge.learning.models.kind import Kind, Recipe, Score, of_network
from spanwise_edge.learning.models.network import HEAD, Network, Standardiser, outputs_of
from spanwise_edge.learning.training.trainer import Descent, fit


def is_personal(task: Task, name: str) -> bool:
    return name.startswith(HEAD) and task.method.personal_for(task.model.kind) == "head"


@dataclass(frozen=True)
class SiteModel:
    name: str
    task: Task
    kind: Kind
    network: Network
    data: SiteData

    @property
    def recipe(self) -> Recipe:
        return self.kind.recipe().under(self.task.training)

    @property
    def standardiser(self) -> Standardiser | None:
        found = dict(self.network.statistics.items()).get("features")
        return found if isinstance(found, Standardiser) else None

    @property
    def has_personal_head(self) -> bool:
        return is_personal(self.task, HEAD)

    def seed(self, round_number: int) -> int:
        return int(digest(f"{self.task.seed}/{self.name}/{round_number}".encode())[:15], 16)

    def observe_statistics(self) -> None:
        """Put this site's own moments in the network."""
        if self.standardiser:
            self.standardiser.observe(self.network.observed(self.data.train.inputs))

    def load(self, tensors: Tensors) -> None:
        self.network.assign(of_network(tensors))

    def outputs(self, tensors: Tensors, examples: Examples) -> Tensor:
        self.load(tensors)
        return outputs_of(self.network, examples.inputs)

    def score(self, tensors: Tensors, examples: Examples | None = None) -> Score | None:
        """Of the network with these tensors, by default on the held-out data, if there is any."""
        examples = self.data.held_out if examples is None else examples
        if not len(examples):
            return None
        return self.kind.score(self.outputs(tensors, examples), examples)

    def descend(self, rounds: range) -> Tensors:
        """Train the network as it stands, for this site only, and return what it becomes."""
        for number in rounds:
            seed = self.seed(number)
            fit(Descent(self.kind, self.network, self.data.train, self.recipe, seed), number)
        return self.network.changing()
