"""A running task as a result, from what the cloud records of its versions.

The cloud holds no data, so every score is one that a site measured on its own held-out data.
"""

from pathlib import Path
from typing import Any

from spanwise.client import Client
from spanwise.datasets import load_dataset
from spanwise.errors import BadInput, Conflict
from spanwise.federation.tasks.task import Task
from spanwise.settings import parse
from spanwise_lab.result import Result, is_trained, mean_shares

_MOST_VERSIONS = 10_000


def result_of(client: Client, name: str) -> Result:
    task, versions = client.task(name), client.versions(name, _MOST_VERSIONS)
    trained = [version for version in versions if is_trained(version)]
    if not trained:
        raise Conflict(f"task {name!r} has had no round yet: it waits for {task['waiting_for']}")
    shares = mean_shares(versions)
    scores: dict[str, float] = {}
    for version in versions:
        scores |= version.get("gate", {}).get("scores", {})
    told = {
        node["name"]: node["status"].get("tasks", {}).get(name, {})
        for node in client.status()["nodes"]
    }
    sites = sorted(shares.keys() | scores.keys())
    return {
        "task": name,
        "sites": sites,
        "labels": task["settings"]["model"].get("labels", []),
        "rounds": task["rounds"],
        "version": task["latest"],
        "settings": task["settings"],
        "history": _history(trained),
        "per_site": {
            site: _site(told.get(site, {}), scores.get(site), shares.get(site, 0.0))
            for site in sites
        },
    }


def score_on(folder: Path, client: Client, result: Result) -> dict[str, Any]:
    """Return the figures of the result's version, on a data set's test split."""
    from spanwise_lab.experiment.partition import partition  # these bring torch
    from spanwise_lab.experiment.study import Study

    dataset, task = load_dataset(folder), parse(Task, result["settings"], "the task")
    if dataset.kind != task.model.kind:
        raise BadInput(f"the task takes {task.model.kind} data, and {folder} holds {dataset.kind}")
    if task.personal == "head":
        raise BadInput("the task's heads are personal, so only its gateways can score it")
    model = client.model(task.name, result["version"])
    # The training split gives the healthy records that relative features need.
    return Study(dataset, task, partition(dataset, 1, None, 0), model).score({})


def _history(versions: list[dict[str, Any]]) -> list[dict[str, Any]]:
    points, received = [], 0
    for version in versions:
        received += sum(c.get("bytes", 0) for c in version["contributors"] if c["fresh"])
        points.append(
            {
                "round": version["rounds"],
                "version": version["number"],
                "score": version.get("gate", {}).get("score"),
                "loss": version["metrics"].get("loss"),
                "bytes_up": received or None,
            }
        )
    return points


def _site(status: dict[str, Any], score: float | None, share: float) -> dict[str, Any]:
    served, local = (_number(status.get(key)) for key in ("score", "local_score"))
    return {
        "federated": score,
        "served": served,
        "local": local,
        "gain": None if served is None or local is None else served - local,
        "serves": status.get("source"),
        "share": share,
    }


def _number(value: object) -> float | None:
    """A node's status is free-form."""
    return float(value) if isinstance(value, int | float) else None
