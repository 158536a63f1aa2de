"""The whole stack as real processes, trained on one or two data sets over MQTT and HTTP."""

import json
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from spanwise.datasets import Dataset, load_dataset, write_dataset
from spanwise.errors import BadInput, SpanwiseError
from spanwise.federation.tasks.task import Task
from spanwise_cli.deploy import deployment
from spanwise_cli.deploy.stack import Stack, free_ports
from spanwise_lab.experiment.partition import Hands, deal, deal_by_class
from spanwise_lab.experiment.suggest import task_for

GATEWAYS = 4
REGIONS = 2
_STALLED_S = 1800

Progress = Callable[[str], None]
Json = dict[str, Any]


@dataclass(frozen=True)
class Showcase:
    dataset: Dataset
    task: Task
    hands: Hands
    """Each gateway's items, under the name of the structure that they are published as."""


@contextmanager
def running_demo(data: Path | None, rounds: int, progress: Progress) -> Iterator[Json]:
    """Gives the result while the stack is still up."""
    for number in (signal.SIGTERM, signal.SIGHUP):  # clean up as for Ctrl-C
        signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="spanwise-demo-") as name:
        folder = Path(name)
        showcases = _showcases(folder, data, rounds, progress)
        with _stack(folder, showcases, progress) as stack:
            _feed(stack, progress)
            results = _train(stack, showcases, progress)
            token = (folder / "secrets/cloud-admin.token").read_text().strip()
            access = {"cloud_url": stack.nodes["cloud"].url, "token": token, "dir": str(folder)}
            yield access | results[0] | {"tasks": results}


def _showcases(folder: Path, data: Path | None, rounds: int, progress: Progress) -> list[Showcase]:
    settings = {
        "stop": {"rounds": rounds},
        "training": {"min_interval_s": 0},
        "merge": {"deadline_s": _STALLED_S},
    }
    if data:
        return [_showcase(load_dataset(data), settings)]
    from spanwise_sim.datasets import generate

    progress("simulating four spans and four tunnel cameras")
    spans, lining = (load_dataset(generate(kind, folder / kind)) for kind in ("spans", "lining"))
    small_cnn = {"model": {"network": "small-cnn", "size_px": 64}}
    return [_showcase(spans, settings), _showcase(lining, settings | small_cnn)]


def _showcase(dataset: Dataset, settings: Json) -> Showcase:
    if dataset.kind not in ("vibration", "images"):
        raise BadInput(f"the demo classifies; try `spanwise experiment` on {dataset.kind} data")
    task = task_for(dataset, settings)
    sites = {item.site for item in dataset.items if item.split == "train"}
    dealt = deal_by_class(dataset, GATEWAYS) if None in sites else deal(dataset, None, None, 0)
    hands: Hands = {}
    for index, items in enumerate(dealt.values()):
        hands.setdefault(f"site-{index % GATEWAYS + 1}", []).extend(items)
    return Showcase(dataset, task, hands)


@contextmanager
def _stack(folder: Path, showcases: list[Showcase], progress: Progress) -> Iterator[Stack]:
    structures = [[site] for site in showcases[0].hands]
    broker_port, *ports = free_ports(2 + REGIONS + GATEWAYS)
    nodes = deployment.tiers(min(REGIONS, len(structures)), structures, iter(ports), broker_port)
    for node in nodes[1:]:
        node.extra["parent"] = {"every_s": 0, "max_retry_s": 0.5}
    replays = []
    for index, showcase in enumerate(showcases):
        items = [replace(item, site=site) for site, hand in showcase.hands.items() for item in hand]
        write_dataset(folder / f"dealt-{index}", replace(showcase.dataset, items=tuple(items)))
        replays.append({"data": f"dealt-{index}", "task": showcase.task.name})
    simulator = {"broker": {"port": broker_port}, "replay": replays}
    deployment.write(folder, nodes, {"simulator.toml": simulator})
    with Stack(folder, nodes) as stack:
        progress(f"starting a broker, the cloud, its regions and {len(structures)} gateways")
        stack.run("broker", "broker", "--port", broker_port)
        stack.start()
        yield stack


def _feed(stack: Stack, progress: Progress) -> None:
    progress("publishing the training data and its labels over MQTT")
    stack.run("simulator", "simulate", "simulator.toml", "--json")
    sent = json.loads(stack.finish("simulator"))["structures"]
    for name, node in stack.nodes.items():
        if node.role == "gateway":
            expected = sent[node.extra["ingest"]["structures"][0]]
            stack.wait(partial(_has_stored, stack, name, expected), f"{name} to store", _STALLED_S)
            progress(f"{name} has stored {expected['measurements']} measurements")


def _has_stored(stack: Stack, gateway: str, expected: Json) -> bool:
    counts = stack.client(gateway).status()["counts"]
    if counts["rejected"]:
        first = stack.client(gateway).request("GET", "/v1/ingest/rejects")
        raise BadInput(f"{gateway} set messages aside: {json.dumps(first)[:500]}")
    stored = counts["blocks"] + counts["frames"]
    return stored >= expected["measurements"] and counts["labels"] >= expected["labels"]


def _train(stack: Stack, showcases: list[Showcase], progress: Progress) -> list[Json]:
    from spanwise_edge.learning.training.first_model import first_model
    from spanwise_lab.experiment.study import Study

    cloud, studies = stack.client(), []
    for showcase in showcases:
        first = first_model(showcase.task)
        cloud.create_task(showcase.task.model_dump(mode="json"), first.to_bytes())
        progress(f"created task {showcase.task.name}; the gateways are training")
        studies.append(Study(showcase.dataset, showcase.task, showcase.hands, first))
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
    """Something when a round has closed or all is done; otherwise None."""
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
