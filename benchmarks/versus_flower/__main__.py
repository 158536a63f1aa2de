"""Spanwise beside Flower, with the same work on both: python benchmarks/versus_flower PYTHON [ROW…]

PYTHON is the interpreter of a venv that has Flower. The last line is JSON.
"""

import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path

import safetensors.numpy
import to_a_model
import work

from spanwise_cli.deploy import plan, provision
from spanwise_cli.deploy.stack import Stack, free_ports
from spanwise_cli.output import progress, table

HERE = Path(__file__).resolve().parent
OURS = [sys.executable, HERE / "our_side.py"]
QUIET = os.environ | {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
SLOW_BYTES_PER_S = 10e6 / 8
PATIENCE_S = 900

Figures = dict[str, float]


@contextmanager
def process(*command: object) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, text=True, env=QUIET
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def result_of(child: subprocess.Popen[str]) -> dict:
    return json.loads(child.communicate(timeout=PATIENCE_S)[0].splitlines()[-1])


def wait_for_port(port: int) -> None:
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise TimeoutError(f"nothing listens on port {port}")


def link_to(port: int, slow: bool, children: ExitStack) -> int:
    wait_for_port(port)
    if not slow:
        return port
    (front,) = free_ports(1)
    children.enter_context(
        process(sys.executable, HERE / "slow_link.py", front, port, SLOW_BYTES_PER_S)
    )
    wait_for_port(front)
    return front


def round_s(times: list[float]) -> float:
    """Return the median round time, without the first round where there are others: it warms up and
    connects.
    """
    durations = [after - before for before, after in pairwise(times)]
    return statistics.median(durations[1:] or durations)


def flower_rounds(flower: list[object], size: str, sites: int, rounds: int, slow: bool) -> Figures:
    (port,) = free_ports(1)
    with ExitStack() as children:
        server = children.enter_context(process(*flower, "server", port, size, sites, rounds))
        front = link_to(port, slow, children)
        for number in range(sites):
            children.enter_context(process(*flower, "site", front, size, number))
        result = result_of(server)
    return {"round_s": round_s(result["times"]), "rss_mb": result["rss_mb"]}


def our_rounds(size: str, sites: int, rounds: int, slow: bool) -> Figures:
    with ExitStack() as children:
        folder = Path(children.enter_context(tempfile.TemporaryDirectory()))
        cloud, *gateways = plan.tiers(0, [[]] * sites, iter(free_ports(1 + sites)), 1)
        for gateway in gateways:
            gateway.config["parent"] = {"every_s": 0}
        provision.write_folder(folder, [cloud, *gateways])
        stack = children.enter_context(Stack(folder, [cloud]))
        stack.start()
        front, client = link_to(cloud.port, slow, children), stack.client()
        first = {
            f"t{index:02}": tensor for index, tensor in enumerate(work.random_tensors(size, 0))
        }
        task = {"name": "t", "model": {"kind": "tensors"}, "stop": {"rounds": rounds}}
        task |= {"compression": {"codec": "auto" if slow else "none"}}
        client.create_task(task, safetensors.numpy.save(first))
        for number, gateway in enumerate(gateways):
            config = folder / f"{gateway.name}.toml"
            config.write_text(config.read_text().replace(cloud.url, f"http://127.0.0.1:{front}"))
            children.enter_context(process(*OURS, "site", config, size, number))
        stack.wait(lambda: client.task("t")["finished"], "the rounds", PATIENCE_S)
        times = [version["created"] for version in client.versions("t")]
        return {"round_s": round_s(times), "rss_mb": work.peak_rss_mb(stack.processes["cloud"].pid)}


def rounds(flower: list[object], row: str, figure: str, size: str, sites: int, count: int) -> dict:
    slow = row == "round_slow_link_s"  # one of Flower's takes over a minute
    ours = our_rounds(size, sites, count, slow)
    peer = flower_rounds(flower, size, sites, 1 if slow else count, slow)
    return {row: {"ours": ours[figure], "peer": peer[figure]}}


def computed(flower: list[object], suffix: str, *job: object) -> dict:
    sides = []
    for command in (OURS, flower):
        with process(*command, *job) as child:
            sides.append(result_of(child))
    return {name + suffix: {"ours": sides[0][name], "peer": sides[1][name]} for name in sides[0]}


def main(flower_python: str, *chosen: str) -> None:
    flower: list[object] = [flower_python, HERE / "flower_side.py"]
    jobs: dict[str, Callable[[], dict]] = {
        row: partial(rounds, flower, row, *settings)
        for row, settings in {
            "round_large_s": ("round_s", "large", 5, 10),
            "round_small_s": ("round_s", "small", 5, 100),
            "round_slow_link_s": ("round_s", "large", 5, 5),
            "server_rss_mb": ("rss_mb", "large", 10, 3),
        }.items()
    } | {
        "rules": partial(computed, flower, "", "rules", work.RULE_SITES),
        "rules_5": partial(computed, flower, "_5", "rules", 5),
        "rules_50": partial(computed, flower, "_50", "rules", 50),
        "mask_s": partial(computed, flower, "", "mask"),
        "model": partial(to_a_model.rows, flower_python),
    }
    rows = {}
    for name in chosen or jobs:
        progress(name)
        rows |= jobs[name]()
    lines = [
        [name, f"{row['ours']:.3g}", f"{row['peer']:.3g}", f"{row['peer'] / row['ours']:.1f}×"]
        for name, row in rows.items()
    ]
    print(table(["", "Spanwise", "Flower", "ratio"], lines))
    print(json.dumps({"rows": rows}))


if __name__ == "__main__":
    main(*sys.argv[1:])
