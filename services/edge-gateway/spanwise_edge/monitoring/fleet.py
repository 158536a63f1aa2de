"""How a structure's frequencies follow temperature, as shares, whatever its sensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from spanwise_edge.monitoring.baseline import Baseline, Observation
from spanwise_edge.monitoring.thermal import TERMS, Prior

_MOST_ROWS = 10_000


def behaviour(history: Sequence[Observation]) -> dict[str, Any]:
    """Each term that the modes have settled: their mean, and how far one may be from it."""
    baseline = Baseline.fit(history[:: len(history) // _MOST_ROWS + 1])
    modes = baseline.series.values() if baseline else ()
    learned = [mode.thermal.learned() for mode in modes if mode.lag is not None]
    terms = {}
    for name in TERMS:
        if rows := [mode[name] for mode in learned if name in mode]:
            values, errors = np.array(rows).T
            spread = np.sqrt(values.var() + np.mean(errors**2))
            terms[name] = {"mean": float(values.mean()), "spread": float(spread)}
    return {"terms": terms}


def prior(bulletin: Mapping[str, Any] | None) -> Prior:
    terms = (bulletin or {}).get("terms", {})
    return {
        name: (terms[name]["mean"], terms[name]["spread"])
        for name in TERMS
        if name in terms and terms[name]["spread"] > 0
    }
