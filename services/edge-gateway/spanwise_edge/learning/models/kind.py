"""The interface of a kind of model: its inputs, its network, its loss and its score."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from spanwise.federation.layout import STATISTICS, Tensors
from spanwise.federation.tasks.base import ModelSettings
from spanwise.federation.tasks.training import Training
from spanwise_edge.learning.models.examples import Case, Examples, Rows
from spanwise_edge.learning.models.network import Network

if TYPE_CHECKING:
    from spanwise.signals.types import Measurement
    from spanwise_edge.archive import Archive

PRIVATE = "private."
"""The prefix of tensors that a site learns for itself, and never sends."""
METHOD = f"{STATISTICS}method."
"""The prefix of what a method shares beside the network, such as SCAFFOLD's variates."""
Baselines = Mapping[str, Sequence[Case]]
"""By structure, unlabelled windows that are taken as healthy. They are never trained on."""
KINDS: dict[type[ModelSettings], Callable[[Any], "Kind"]] = {}


@dataclass(frozen=True)
class Recipe:
    """Training settings with nothing left unset."""

    epochs: int
    batch_size: int
    lr: float
    optimiser: str = "sgd"
    momentum: float = 0.9
    weight_decay: float = 0.0
    decay_rounds: float = math.inf
    balance: bool = True
    warm_up: bool = False
    """Whether the learning rate ramps up over a round's first steps."""
    rounds: int = 30
    """The number of rounds that an experiment runs by default."""

    def under(self, training: Training) -> "Recipe":
        chosen = training.model_dump(include=set(self.__dataclass_fields__), exclude_none=True)
        return replace(self, **chosen)


@dataclass(frozen=True)
class Score:
    value: float
    """The score: at most 1, higher is better, and minus infinity if the output is not finite."""
    loss: float
    chance: float
    """The value of a model that has learned nothing."""
    complete: bool = True
    """Whether the examples covered every class."""
    figures: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Subject:
    """Live data that is ready to be assessed."""

    structure: str
    sensor: str
    t: float
    value: Any
    end: float | None = None
    frame: str | None = None


@dataclass(frozen=True)
class Coverage:
    """The sources behind one input, for a kind that can answer without some of them."""

    missing: tuple[str, ...]
    """The modalities and single gauges that the model had to do without."""
    heard: tuple[str, ...]
    """Each channel, gauge and camera that it used, as `modality:name`."""


class Kind(ABC):
    """A kind of model, built from a task's `[model]` settings.

    A subclass names the settings that it serves: `class ImageKind(Kind, settings=ImageModel)`.
    """

    scored_by_site = False
    """Whether a site's model speaks only of that site's structures."""
    private: Mapping[str, np.ndarray] = {}
    """What `fit_reference` and `calibrate` learned here: served with the model, and never sent."""

    has_output_files = False
    """Whether `spanwise predict --out` has anything to write."""
    convolves_frames = False
    """Whether its network does, and so needs a first call to warm up."""

    def __init_subclass__(cls, settings: type[ModelSettings] | None = None) -> None:
        if settings:
            KINDS[settings] = cls

    @abstractmethod
    def recipe(self) -> Recipe: ...

    @abstractmethod
    def network(self, standardise: bool) -> Network:
        """Build the network, with its tensors yet to be assigned."""

    def first_network(self, standardise: bool) -> Network:
        """Build the network that a new task starts from."""
        return self.network(standardise)

    def fit_reference(self, cases: Sequence[Case], baselines: Baselines | None = None) -> set[str]:
        """Learn what each structure is measured against, and name those for which it changed."""
        return set()

    def baselines(self, archive: "Archive", task: str) -> Baselines:
        """Return each structure that needs a reference, with its baseline's windows if any."""
        return {}

    def can_assess(self, structure: str) -> bool:
        """Return whether the structure has the reference that it needs, if it needs one."""
        return True

    def attach_reference(self, value: Any, structure: str) -> Any:
        """Return `value` as `inputs` takes it, given the structure that it came from."""
        return value

    def export_sample(self, generator: torch.Generator, rows: int) -> tuple[Tensor, str] | None:
        """Return random inputs to trace for ONNX and their description, if the kind exports."""
        return None

    def calibrate(self, outputs: Tensor, examples: Examples) -> Tensors:
        """Return more `private` arrays, from the served model's outputs on the held-out data."""
        return {}

    @abstractmethod
    def inputs(self, value: Any) -> Tensor:
        """Return a row for each window or tile of a record or frame, or raise BadInput if none."""

    @abstractmethod
    def rows(self, value: Any, label: str | None) -> Rows: ...

    @abstractmethod
    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the loss of each row."""

    def select_examples(
        self, network: Network, examples: Examples, generator: torch.Generator
    ) -> Examples:
        """Return the rows to train on in this round."""
        return examples

    def rows_to_sum(self, examples: Examples, is_private: bool) -> Examples:
        """Return the rows that stand for their cases when a head is solved. If `is_private`, no
        case's rows may depend on another case."""
        return examples

    def augment(self, embedded: Tensor, generator: torch.Generator) -> Tensor:
        """Return a batch, varied anew each time that it is trained on."""
        return embedded

    def row_weights(self, examples: Examples) -> Tensor:
        return torch.ones(len(examples))

    @abstractmethod
    def score(self, outputs: Tensor, examples: Examples) -> Score: ...

    @abstractmethod
    def answer(self, outputs: Tensor) -> Any:
        """Return what the rows of one record or frame say together."""

    @abstractmethod
    def cases(self, archive: "Archive", task: str) -> list[Case]:
        """Return what a gateway holds to train on, oldest first."""

    def recent(self, archive: "Archive", task: str) -> list[Case]:
        """Return the latest data that nobody has called faulty, as cases of the normal class."""
        return []

    def revision(self, archive: "Archive", task: str) -> int:
        """Return a number that changes when `cases` or their data do."""
        return archive.labelled_revision(task)

    @abstractmethod
    def subjects(self, archive: "Archive", arrived: "Sequence[Measurement]") -> Iterator[Subject]:
        """Return what these new measurements make ready for assessment."""


def of_network(tensors: Tensors) -> Tensors:
    return {k: v for k, v in tensors.items() if not k.startswith((METHOD, PRIVATE))}
