"""Functions that read a result, whether it comes from an experiment or from a live task."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

Result = dict[str, Any]

ARMS = ("federated", "served", "local", "pooled")


def measure(figures: Mapping[str, Any]) -> str:
    return "accuracy" if "accuracy" in figures else "r2"


def headline(figures: Mapping[str, Any] | None) -> Any:
    """Return the one figure by which models are compared."""
    return figures[measure(figures)] if figures else None


def is_trained(version: Mapping[str, Any]) -> bool:
    """Return whether training or solving made this version, and not statistics or a rollback."""
    return bool(version["rounds"] and version["contributors"])


def mean_shares(versions: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Return how much each site counted, over all the versions that training made."""
    totals: Counter[str] = Counter()
    for version in versions:
        if is_trained(version):
            totals.update(version["shares"])
    whole = sum(totals.values()) or 1.0
    return {site: total / whole for site, total in sorted(totals.items())}


def describe(setting: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} = {text_of(value)}" for key, value in setting.items())


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
