"""The whole stack as real processes, trained on one or two data sets over MQTT and HTTP."""

import json
import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from spanwise.datasets import Dataset, load_dataset, write_dataset
from spanwise.errors import BadInput, SpanwiseError
from spanwise.federation.tasks.task import Task
from spanwise_lab.experiment.partition import Partition, partition, partition_by_class
from spanwise_lab.experiment.suggest import task_for
from spanwise_lab.stack import Json, Launcher, Progress, Stack

GATEWAYS = 4
REGIONS = 2
_STALLED_S = 1800


@dataclass(frozen=True)
class DemoTask:
    """One data set of the demo, with its task."""

    dataset: Dataset
    task: Task
    site_items: Partition
    """Each gateway's items, under the name of the structure that they are published as."""


@contextmanager
def running_demo(
    data: Path | None, rounds: int, launch: Launcher, progress: Progress, with_fleet: bool = False
) -> Iterator[Json]:
    """Run the demo, and yield its result while the stack is still up.

    `with_fleet` adds simulated structures that go on living, after the training.
    """
    for number in (signal.SIGTERM, signal.SIGHUP):  # clean up as for Ctrl-C
        signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="spanwise-demo-") as name:
        folder = Path(name)
        demo_tasks = _demo_tasks(folder, data, rounds, progress)
        structures = [[site] for site in demo_tasks[0].site_items]
        simulator = {"replay": _write_replays(folder, demo_tasks)}
        progress(f"starting a broker, the cloud, its regions and {len(structures)} gateways")
        start = partial(launch, folder, min(REGIONS, len(structures)), structures, simulator)
        if with_fleet:
            from spanwise_lab import living_fleet  # it loads a gateway's archive

            start = partial(start, living_fleet.configure, [living_fleet.TUNNEL_GATEWAY])
        with start() as stack, ExitStack() as kept:
            _feed(stack, progress)
            results = _train(stack, demo_tasks, progress)
            if with_fleet:
                sites = list(demo_tasks[0].site_items)
                kept.enter_context(living_fleet.living(stack, folder, sites, progress))
            token = (folder / "secrets/cloud-admin.token").read_text().strip()
            access = {"cloud_url": stack.nodes["cloud"].url, "token": token, "dir": str(folder)}
            yield access | results[0] | {"tasks": results}


def _demo_tasks(folder: Path, data: Path | None, rounds: int, progress: Progress) -> list[DemoTask]:
    settings: Json = {
        "stop": {"rounds": rounds},
        "training": {"min_interval_s": 0},
        "merge": {"deadline_s": _STALLED_S},
    }
    if data:
        return [_demo_task(load_dataset(data), settings)]
    from spanwise_sim.datasets import generate

    progress("simulating four spans and four tunnel cameras")
    spans, lining = (load_dataset(generate(kind, folder / kind)) for kind in ("spans", "lining"))
    settings["structures"] = [f"site-{number + 1}" for number in range(GATEWAYS)]
    small_cnn = {"model": {"network": "small-cnn", "size_px": 64}}
    return [_demo_task(spans, settings), _demo_task(lining, settings | small_cnn)]


def _demo_task(dataset: Dataset, settings: Json) -> DemoTask:
    if dataset.kind not in ("vibration", "images"):
        raise BadInput(f"the demo classifies; try `spanwise experiment` on {dataset.kind} data")
    task = task_for(dataset, settings)
    sites = {item.site for item in dataset.items if item.split == "train"}
    assigned = (
        partition_by_class(dataset, GATEWAYS)
        if None in sites
        else partition(dataset, None, None, 0)
    )
    site_items: Partition = {}
    for index, items in enumerate(assigned.values()):
        site_items.setdefault(f"site-{index % GATEWAYS + 1}", []).extend(items)
    return DemoTask(dataset, task, site_items)


def _write_replays(folder: Path, demo_tasks: list[DemoTask]) -> list[Json]:
    replays = []
    for index, demo_task in enumerate(demo_tasks):
        items = [
            replace(item, site=site) for site, held in demo_task.site_items.items() for item in held
        ]
        write_dataset(folder / f"dealt-{index}", replace(demo_task.dataset, items=tuple(items)))
        replays.append({"data": f"dealt-{index}", "task": demo_task.task.name})
    return replays


def _feed(stack: Stack, progress: Progress) -> None:
    progress("publishing the training data and its labels over MQTT")
    stack.run("simulator", "simulate", "simulator.toml", "--json")
    sent = json.loads(stack.finish("simulator"))["structures"]
    for name, node in stack.nodes.items():
        if node.role == "gateway":
            expected = sent[node.config["ingest"]["structures"][0]]
            stack.wait(partial(_has_stored, stack, name, expected), f"{name} to store", _STALLED_S)
            progress(f"{name} has stored {expected['measurements']} measurements")


def _has_stored(stack: Stack, gateway: str, expected: Json) -> bool:
    counts = stack.client(gateway).status()["counts"]
    if counts["rejected"]:
        first = stack.client(gateway).request("GET", "/v1/ingest/rejects")
        raise BadInput(f"{gateway} set messages aside: {json.dumps(first)[:500]}")
    stored = counts["blocks"] + counts["frames"]
    return stored >= expected["measurements"] and counts["labels"] >= expected["labels"]


def _train(stack: Stack, demo_tasks: list[DemoTask], progress: Progress) -> list[Json]:
    import torch

    from spanwise_edge.learning.training.first_model import first_model
    from spanwise_lab.experiment.study import Study

    # Threads spin while they wait for each other, so with a core in use, two take minutes longer.
    torch.set_num_threads(1)
    cloud, studies = stack.client(), []
    for demo_task in demo_tasks:
        first = first_model(demo_task.task)
        cloud.create_task(demo_task.task.model_dump(mode="json"), first.to_bytes())
        progress(f"created task {demo_task.task.name}; the gateways are training")
        studies.append(Study(demo_task.dataset, demo_task.task, demo_task.site_items, first))
    shown: dict[str, int] = {}
    while not stack.wait(partial(_follow, stack, shown, progress), "a round", _STALLED_S)["done"]:
        pass
    results = []
    for study in studies:
        name, rounds = study.task.name, study.task.stop.rounds or 0
        progress(f"{name}: scoring, and training each gateway's data alone for comparison")
        model = cloud.model(name, "latest")
        layout, weights = model.shared()
        results.append(
            {
                "task": name,
                "simulated": study.dataset.simulated,
                "version": cloud.task(name)["latest"],
                "accuracy": study.score(layout.split(weights))["accuracy"],
                "local_accuracy": study.local(rounds)["accuracy"],
                "pooled_accuracy": study.pooled(rounds)["accuracy"],
            }
        )
    return results


def _follow(stack: Stack, shown: dict[str, int], progress: Progress) -> Json | None:
    """Return whether training is done, or None if no round has closed since the last call."""
    tasks = stack.client().tasks()
    moved = [task for task in tasks if task["rounds"] > shown.get(task["name"], 0)]
    for task in moved:
        shown[task["name"]] = task["rounds"]
        progress(f"{task['name']}: round {task['rounds']} of {task['settings']['stop']['rounds']}")
    done = all(task["finished"] and task["candidate"] is None for task in tasks)
    if moved or done:
        return {"done": done}
    for name in [name for name, node in stack.nodes.items() if node.role == "gateway"]:
        for task, state in stack.client(name).status()["tasks"].items():
            if state["problem"]:
                raise SpanwiseError(f"{name} cannot train {task}: {state['problem']}")
    time.sleep(0.3)
    return None
