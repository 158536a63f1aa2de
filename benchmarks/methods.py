"""Which method helps when: each one at label skew 0.3, beside local-only and pooled training.

python benchmarks/methods.py DATA_FOLDER [--seeds 3] [--validation] [--only NAME …]
"""

import argparse
from contextlib import closing
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from spanwise.settings import overlay
from spanwise_lab.experiment.plan import Plan
from spanwise_lab.experiment.run import run
from spanwise_lab.experiment.study import ExperimentCache

# Regions and votes add time, and leave the latest version as it is.
LEAN = {"skew": 0.3, "rounds": 30, "regions": 0, "task": {"gate": {"enabled": False}}}
HIDDEN = {"model": {"hidden": 64}}
METHODS: dict[str, dict[str, Any]] = {
    "default": {},
    "no standardisation": {"method": {"standardise": False}},
    "FedProx": {"method": {"proximal": 0.1}},
    "SCAFFOLD": {"method": {"scaffold": True}},
    "SCAFFOLD, no balance": {"method": {"scaffold": True}, "training": {"balance": False}},
    "logit adjustment": {"method": {"adjust_logits": True}},
    "FedNova": {"merge": {"rule": "fednova"}},
    "server momentum": {"merge": {"server_optimiser": "momentum"}},
    "server Adam": {"merge": {"server_optimiser": "adam", "server_lr": 0.1}},
    "MAML": {"method": {"meta_lr": 0.5}},
    "hidden layer": HIDDEN,
    "MMD": HIDDEN | {"method": {"align": "mmd"}},
    "adversarial": HIDDEN | {"method": {"align": "adversarial"}},
    "personal head": HIDDEN | {"method": {"personal": "head"}},
    "head and encoder in turn": HIDDEN | {"method": {"personal": "head", "freeze_encoder": True}},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--only", nargs="+", default=[], help="Data sets, methods or both.")
    options = parser.parse_args()
    sets: dict[str, dict[str, Any]] = {
        "beam": {"data": options.data / "beam", "sites": 4},
        "cracks": {
            "data": options.data / "cracks",
            "sites": 4,
            "task": {"model": {"train": "head"}},
        },
        "bridges": {"simulate": "bridges", "sites": 10},
    }
    for name in _chosen(sets, options.only):
        with closing(ExperimentCache()) as cache:
            for method in _chosen(METHODS, options.only):
                settings = LEAN | {
                    "validation": options.validation,
                    "baselines": method == "default",
                }
                settings = overlay(settings, {"task": METHODS[method]})
                results = [
                    run(Plan(**overlay(settings, sets[name]), seed=seed), cache=cache)
                    for seed in range(options.seeds)
                ]
                print(f"{name}, {method}: {_summary(results)}", flush=True)


def _chosen(names: dict[str, Any], only: list[str]) -> list[str]:
    return [name for name in names if name in only] or list(names)


def _summary(results: list[dict[str, Any]]) -> str:
    parts = []
    for arm in ("federated", "served", "local", "pooled"):
        if values := [100 * result[arm]["accuracy"] for result in results if result[arm]]:
            parts.append(f"{arm} {mean(values):.1f} ± {stdev(values) if values[1:] else 0:.1f}")
    sites = [site for result in results for site in result["per_site"].values()]
    if gains := [site["gain"] for site in sites if site["gain"] is not None]:
        parts.append(
            f"{sum(g < 0 for g in gains)} of {len(gains)} worse off, least {min(gains):+.3f}"
        )
    return ", ".join(parts)


if __name__ == "__main__":
    main()
