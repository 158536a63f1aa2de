"""A task: one model, and how the fleet trains it."""

from typing import Any, Self

from pydantic import Field, model_validator

from spanwise.settings import Name, Settings
from spanwise.tasks.compression import Compression
from spanwise.tasks.images import Alarms
from spanwise.tasks.merge import Merge
from spanwise.tasks.method import Method
from spanwise.tasks.model import Model
from spanwise.tasks.privacy import Privacy
from spanwise.tasks.secure import Secure
from spanwise.tasks.soundness import refuse_unsound
from spanwise.tasks.training import Training


class Stop(Settings):
    """With neither `rounds` nor `tolerance`, a task runs for ever."""

    rounds: int | None = Field(None, ge=1)
    tolerance: float | None = Field(None, gt=0)
    """Converged when |step| / |model| stays below this for `patience` merges."""
    patience: int = Field(3, ge=1)


class Gate(Settings):
    """How a version becomes `stable`."""

    enabled: bool = True
    approval: float = Field(0.5, ge=0, lt=1)
    """More than this share of the voting sites must find it no worse."""
    tolerance: float = Field(0.02, ge=0, le=1)
    """The fall in a site's held-out score that still counts as no worse, if its loss fell too."""


class Task(Settings):
    name: Name
    model: Model
    structures: tuple[Name, ...] = ()
    """Where the model assesses; by default, everywhere."""
    training: Training = Training()
    method: Method = Method()
    merge: Merge = Merge()
    cloud_merge: dict[str, Any] = {}
    """Keys of `merge` that differ where the children are regions."""
    compression: Compression = Compression()
    privacy: Privacy = Privacy()
    secure: Secure = Secure()
    alarms: Alarms = Alarms()
    stop: Stop = Stop()
    gate: Gate = Gate()
    keep_versions: int = Field(100, ge=2)
    seed: int = Field(0, ge=0, lt=2**32)

    def merge_of(self, regions: bool) -> Merge:
        """The settings of an aggregator whose children are regions, or gateways."""
        return self.merge.above(self.cloud_merge) if regions else self.merge

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        refuse_unsound(self)
        return self
