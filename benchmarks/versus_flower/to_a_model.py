"""From labels to a model of 88% on `cracks`: Spanwise's services, and Flower's fine-tuning.

The data is in SPANWISE_DATA. On both sides each site starts with its photos on disk, and the CPU
time is that of every process, from the pretrained weights to a model that the server holds.
"""

import json
import os
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download

from spanwise.datasets import Dataset, load_dataset
from spanwise.federation import versions
from spanwise.federation.tasks.defaults import for_new_task
from spanwise.federation.tasks.images import ImageModel
from spanwise_cli.deploy.stack import Stack, demo_stack, free_ports
from spanwise_cli.output import progress
from spanwise_edge.learning.training.first_model import first_model
from spanwise_lab.experiment.partition import Partition, partition
from spanwise_lab.experiment.study import Study
from spanwise_lab.experiment.suggest import task_for

HERE = Path(__file__).resolve().parent
DATA = Path(os.environ.get("SPANWISE_DATA", HERE.parents[2] / "shared" / "data")) / "cracks"
GOAL = 0.88
MOST_FLOWER_CPU_S = 480
PATIENCE_S = 400
HEARTBEAT_S = 5


def cpu_s(stack: Stack) -> float:
    """Return the CPU time so far of a stack's processes and of their children."""
    pids, ticks = {str(process.pid) for process in stack.processes.values()}, 0
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # it has just ended
            fields = file.read_text().rpartition(")")[2].split()
            ticks += sum(map(int, fields[11:13])) if pids & {file.parent.name, fields[1]} else 0
    return ticks / os.sysconf("SC_CLK_TCK")


def beat_often(_: str, config: dict) -> None:
    config["parent"]["heartbeat_s"] = HEARTBEAT_S


def store_labels(stack: Stack, gateways: dict[str, int]) -> None:
    stack.run("simulator", "simulate", "simulator.toml")
    stack.finish("simulator")

    def is_stored() -> bool:
        counts = {name: stack.client(name).status()["counts"] for name in gateways}
        return all(counts[name]["labels"] >= labels for name, labels in gateways.items())

    stack.wait(is_stored, "the gateways to store their labels")


def ours(dataset: Dataset, sites: Partition, folder: Path) -> dict[str, float]:
    task = for_new_task(task_for(dataset, {}))
    replay = {"replay": [{"data": str(DATA), "task": task.name, "split": "train"}]}
    with demo_stack(folder, 0, [[site] for site in sites], replay, beat_often) as stack:
        names = [name for name, node in stack.nodes.items() if node.role == "gateway"]
        distinct = [len({item.path.read_bytes() for item in items}) for items in sites.values()]
        store_labels(stack, dict(zip(names, distinct, strict=True)))
        cloud, before, started = stack.client(), cpu_s(stack), time.process_time()
        first = first_model(task)
        cloud.create_task(task.model_dump(mode="json"), first.to_bytes())
        creating_s = time.process_time() - started
        stack.wait(lambda: time.sleep(1) or cloud.task(task.name)["stable"], "stable", PATIENCE_S)
        spent_s, state = creating_s + cpu_s(stack) - before, cloud.task(task.name)
        time.sleep(2 * HEARTBEAT_S)  # which brings each gateway's count of bytes
        links = [node["status"] for node in cloud.status()["nodes"] if node["role"] == "gateway"]
        layout, weights = cloud.model(task.name, "stable").shared()
    return {
        "accuracy": Study(dataset, task, {}, first).score(layout.split(weights))["accuracy"],
        "cpu_s": spent_s,
        "bytes": sum(link["bytes_up"] + link["bytes_down"] for link in links),
        "pretrained_bytes": len(sites) * len(versions.fixed_part(task, first)),
        "exchanges": state["rounds"],
    }


def flowers(python: str, dataset: Dataset, sites: Partition, folder: Path) -> dict[str, float]:
    def files(items: list) -> list:
        return [[str(item.path), dataset.labels.index(item.label)] for item in items]

    job = {
        "paths": [str(Path(torch.__file__).parents[1]), str(HERE.parents[1] / "tests")],
        "weights": hf_hub_download(ImageModel.model_fields["weights"].default, "model.safetensors"),
        "classes": len(dataset.labels),
        "sites": {site: files(items) for site, items in sites.items()},
        "test": files([item for item in dataset.items if item.split == "test"]),
        "port": free_ports(1)[0],
        "goal": GOAL,
        "most_cpu_s": MOST_FLOWER_CPU_S,
    }
    (folder / "job.json").write_text(json.dumps(job))
    quiet = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
    command = [python, HERE / "flower_fine_tuning.py", folder / "job.json"]
    output = subprocess.check_output(command, env=os.environ | quiet | {"OMP_NUM_THREADS": "1"})
    result = json.loads(output.splitlines()[-1])
    rounds, model_bytes = result["rounds"], len(sites) * result["model_bytes"]
    return {
        "accuracy": max(each["accuracy"] for each in rounds),
        "cpu_s": rounds[-1]["cpu_s"],
        "bytes": 2 * len(rounds) * model_bytes,
        "pretrained_bytes": model_bytes,
        "exchanges": len(rounds),
    }


def rows(flower_python: str) -> dict[str, dict[str, float]]:
    if not DATA.is_dir():
        progress(f"left out, since there is no {DATA}: set SPANWISE_DATA")
        return {}
    dataset = load_dataset(DATA)
    sites = partition(dataset, None, None, 0)
    with tempfile.TemporaryDirectory() as folder:
        sides = {"ours": ours(dataset, sites, Path(folder))}
        progress(f"  Spanwise: {sides['ours']}")
        sides["peer"] = flowers(flower_python, dataset, sites, Path(folder))
    for name, side in sides.items():
        side["later_bytes"] = side["bytes"] - side["pretrained_bytes"]
        if side["accuracy"] < GOAL:
            progress(f"  {name} reached only {side['accuracy']:.1%}, so its costs are lower bounds")
    figures = ("accuracy", "cpu_s", "bytes", "later_bytes", "exchanges")
    return {f"model_{f}": {name: side[f] for name, side in sides.items()} for f in figures}
