"""Derived channels: a set of calibrations and formulas, applied in the order that they need."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Self

import numpy as np
from pydantic import model_validator

from spanwise.analysis.calibration import Calibration
from spanwise.analysis.formulas import Formula
from spanwise.errors import BadInput
from spanwise.settings import Settings, Text
from spanwise.signals import units

Channels = Mapping[str, tuple[np.ndarray, str]]
"""The values and unit of each channel, on shared times."""


class Derived(Settings):
    """Calibrations and formulas, each under the name of the channel that it makes."""

    calibrations: dict[Text, Calibration] = {}
    formulas: dict[Text, Formula] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if twice := self.calibrations.keys() & self.formulas.keys():
            raise ValueError(f"{min(twice)} is both a calibration and a formula")
        try:
            self.order()
        except CycleError as error:
            circle = " → ".join(error.args[1])
            raise ValueError(f"a channel is made from itself ({circle}): rename it") from None
        return self

    def needs(self) -> dict[str, list[str]]:
        """Return the channels that each derived channel is made from."""
        return {
            name: [made.source, *([made.temperature] if made.temperature else [])]
            for name, made in self.calibrations.items()
        } | {name: list(made.inputs.values()) for name, made in self.formulas.items()}

    def order(self) -> list[str]:
        needs = self.needs()
        return [name for name in TopologicalSorter(needs).static_order() if name in needs]

    def apply(
        self, t: np.ndarray, channels: Channels, offsets: dict[str, list[float]] | None = None
    ) -> Channels:
        """Return the derived channels at the rising times `t`.

        A calibration that has no entry in `offsets` finds its own from these readings, and adds it.
        """
        known, needs = dict(channels), self.needs()
        offsets = {} if offsets is None else offsets
        for name in self.order():
            if name in known:
                raise BadInput(
                    f"there is a channel {name!r} already: give the new one another name"
                )
            if absent := [need for need in needs[name] if need not in known]:
                have = ", ".join(list(known)[:20])
                raise BadInput(f"{name} needs a channel {absent[0]!r}, but there are only {have}")
            if calibration := self.calibrations.get(name):
                inputs = t, known[calibration.source][0], _celsius(calibration, known, len(t))
                if name not in offsets:
                    offsets[name] = calibration.offsets(*inputs)
                known[name] = calibration.apply(offsets[name], *inputs), calibration.unit
            else:
                _refuse_mixed_units(name, [known[need][1] for need in needs[name]])
                formula, values = self.formulas[name], {n: known[n][0] for n in needs[name]}
                known[name] = formula.evaluate(values), formula.unit
        return {name: known[name] for name in needs}


def _celsius(calibration: Calibration, channels: Channels, count: int) -> np.ndarray:
    if calibration.temperature is None:
        return np.full(count, np.nan)
    values, unit = channels[calibration.temperature]
    if unit and units.quantity(unit) != "temperature":
        raise BadInput(f"{calibration.temperature} is in {unit}, which is no temperature")
    return units.to_si(values, unit)[0]


def _refuse_mixed_units(name: str, spellings: list[str]) -> None:
    first: dict[str, str] = {}
    for unit in spellings:
        quantity = units.quantity(unit)
        if quantity and units.find(other := first.setdefault(quantity, unit)) != units.find(unit):
            raise BadInput(
                f"{name} mixes {other} and {unit}: convert one in a formula of its own first"
            )
