"""Reduces a channel's values to the minimum, mean and maximum of each step of time."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from spanwise.signals import units

MOST = 100_000
"""The most steps that a series may be asked for."""
BIN = np.dtype([(name, "f8") for name in ("t", "count", "min", "mean", "max")])
"""Some values of one channel, from the time `t` on."""


@dataclass(frozen=True, eq=False)
class Series:
    """The steps that hold data, in the unit that the sensor sent."""

    unit: str
    t: np.ndarray
    min: np.ndarray
    mean: np.ndarray
    max: np.ndarray
    count: np.ndarray

    @classmethod
    def of(cls, bins: np.ndarray, unit: str) -> Self:
        """Return bins that are in SI as a series in `unit`."""
        least, mean, greatest = (units.from_si(bins[name], unit) for name in ("min", "mean", "max"))
        return cls(unit, bins["t"], least, mean, greatest, bins["count"].astype(int))

    def to_json(self) -> dict[str, Any]:
        lists = {name: getattr(self, name).tolist() for name in ("t", "min", "mean", "max")}
        return {"unit": self.unit} | lists


def bins_of(t: np.ndarray, values: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return one bin for each run of equal keys. Values that are not finite are left out."""
    if not (present := np.isfinite(values)).all():
        t, values, keys = t[present], values[present], keys[present]
    at = _runs(keys)
    bins = np.empty(len(at), BIN)
    bins["t"], bins["count"] = t[at], np.diff(at, append=len(t))
    bins["min"], bins["max"] = np.minimum.reduceat(values, at), np.maximum.reduceat(values, at)
    bins["mean"] = np.add.reduceat(values, at, dtype="f8") / bins["count"]
    return bins


def merge(bins: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return one bin for each key, in order of key."""
    if (keys[1:] < keys[:-1]).any():
        order = np.argsort(keys, kind="stable")
        bins, keys = bins[order], keys[order]
    at = _runs(keys)
    merged = np.empty(len(at), BIN)
    for name, combine in (("t", np.minimum), ("min", np.minimum), ("max", np.maximum)):
        merged[name] = combine.reduceat(bins[name], at)
    merged["count"] = np.add.reduceat(bins["count"], at)
    merged["mean"] = np.add.reduceat(bins["mean"] * bins["count"], at) / merged["count"]
    return merged


def _runs(keys: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1]))
