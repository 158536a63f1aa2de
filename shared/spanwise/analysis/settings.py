"""What a gateway is told of one structure, for the analyses that need more than its data."""

from collections import Counter
from typing import Self

from pydantic import model_validator

from spanwise.analysis.cables import Cable
from spanwise.analysis.calibration import Calibration
from spanwise.analysis.derived import Derived
from spanwise.analysis.fatigue import Detail
from spanwise.analysis.formulas import Formula
from spanwise.analysis.layouts import Layout
from spanwise.settings import Name, Text
from spanwise.signals import units


class GaugedDetail(Detail):
    """A steel detail, and the channel of its strain or stress."""

    source: Text


class GaugedCable(Cable):
    """A stay or hanger, and the channel of its vibration."""

    source: Text


class StructureAnalysis(Derived):
    """One structure's analyses. Each key of a table names the channel that holds the result."""

    calibrations: dict[Name, Calibration] = {}
    formulas: dict[Name, Formula] = {}
    fatigue: dict[Name, GaugedDetail] = {}
    cables: dict[Name, GaugedCable] = {}
    layout: Layout | None = None

    @model_validator(mode="after")
    def _names_each_result_once(self) -> Self:
        names = Counter([*self.needs(), *self.fatigue, *self.cables])
        if twice := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"two results are named {twice[0]}: rename one")
        return self

    @model_validator(mode="after")
    def _has_known_units(self) -> Self:
        """A channel's unit gives its role, so one with a misspelt unit would not be judged."""
        given = {n: e.unit for t in (self.calibrations, self.formulas) for n, e in t.items()}
        for name, unit in given.items():
            if units.find(unit) is None:
                raise ValueError(f"the unit {unit!r} of {name} is not known: try another, or raw")
        return self
