"""The Compose demo's incidents, judged against the simulator's own schedule of damage.

python benchmarks/compose_demo.py [MINUTES]

It runs docker-compose.yml as local processes, in real time, so it needs the servers that the tests
do. It ends with status 1 unless no incident is false, and real damage is found on each structure.
"""

import sys
import time
from pathlib import Path

import numpy as np

from spanwise import Client
from spanwise.settings import load, parse
from spanwise_cli.deploy.plan import DeploymentPlan
from spanwise_sim.config import SimulatorConfig

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.compose import REPOSITORY, Compose

PLAN = load(DeploymentPlan, REPOSITORY / "deploy/compose/plan.toml")
SCHEDULES = {s.name: s.damage for s in parse(SimulatorConfig, PLAN.simulator, "").structures}
SLACK_S = 15
"""A window of vibration that overlaps damage may end this long after it."""


def is_true(incident, began):
    """Whether the damage that it names was there when it opened."""
    if incident["kind"] != "structure":
        return False
    part = "shows" if incident["source"] == "camera" else "zone"
    opened_s = incident["first"]["t"] - began
    for damage in SCHEDULES.get(incident["structure"], ()):
        name = getattr(damage, part)
        # The incident's own label is that of its worst finding, which may be of later damage.
        is_named = name is not None and f"shows {name}," in incident["first"]["summary"]
        if is_named and any(map(damage.holds, np.linspace(opened_s - SLACK_S, opened_s + 1))):
            return True
    return False


def main(minutes=30.0):
    false = unfound = 0
    with Compose() as compose:
        compose.up()
        time.sleep(60 * minutes)
        for name, node in PLAN.nodes.items():
            if node.role != "gateway":
                continue
            folder = compose.path(name, "/etc/spanwise")
            token = (folder / "admin.token").read_text().strip()
            url = f"https://localhost:{compose.ports[node.port]}"
            with Client(url, token, folder / "ca.pem") as gateway:
                began = min(each["first"] for each in gateway.request("GET", "/v1/sensors"))
                incidents = gateway.request("GET", "/v1/incidents")["incidents"]
                serving = {task: its["serving"] for task, its in gateway.status()["tasks"].items()}
            print(f"{node.structures[0]} serves {serving}")
            verdicts = [is_true(incident, began) for incident in incidents]
            for incident, verdict in zip(incidents, verdicts, strict=True):
                at_s, summary = incident["first"]["t"] - began, incident["first"]["summary"]
                print(f"  {'true ' if verdict else 'FALSE'} at {at_s:4.0f} s: {summary}")
            false += verdicts.count(False)
            unfound += not any(verdicts)
    print(f"In {minutes:g} minutes: {false} false incidents; no damage found on {unfound} of 4")
    return bool(false or unfound)


if __name__ == "__main__":
    sys.exit(main(*map(float, sys.argv[1:])))
