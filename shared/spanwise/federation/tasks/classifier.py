"""The settings that all classifiers share."""

from typing import Self

from pydantic import Field, model_validator

from spanwise.federation.tasks.base import ModelSettings
from spanwise.settings import Name, Text

FEWEST_HELD_OUT = 2
"""A score counts only if it rests on so many normal examples, and so many faults."""


class Classifier(ModelSettings):
    labels: tuple[Text, ...] = Field(min_length=2, max_length=1000)
    normal: Text | None = None
    """The healthy label. With none, the model raises no alarms."""
    sensors: tuple[Name, ...] = ()
    """The sensors that feed it; by default, all of its kind."""

    @model_validator(mode="after")
    def _labels_agree(self) -> Self:
        if len(set(self.labels)) < len(self.labels):
            raise ValueError("a label is listed twice")
        if self.normal is not None and self.normal not in self.labels:
            raise ValueError(f"normal = {self.normal!r} is not one of the labels")
        return self


def gained_classes(before: ModelSettings, after: ModelSettings) -> bool:
    """Return whether two models differ only by labels that were added at the end."""
    if not isinstance(before, Classifier) or not isinstance(after, Classifier):
        return False
    without = after.model_copy(update={"labels": after.labels[: len(before.labels)]})
    return after != before and without == before
