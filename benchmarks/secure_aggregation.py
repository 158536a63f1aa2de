"""What secure aggregation costs: `python benchmarks/secure_aggregation.py [PARAMETERS [SITES]]`.

It times a whole round of each scheme, with every node in one process.
"""

import sys
import time

import numpy as np

from spanwise.federation.model_file import ModelDescription, ModelFile
from spanwise.federation.tasks.task import Task
from spanwise.federation.update import Update
from spanwise.federation.uplink.outbox import Outbox
from spanwise_lab.experiment.fleet import DEADLINE_S, Fleet


def one_round(scheme: str | None, parameters: int, sites: int) -> str:
    settings = {
        "name": "cost",
        "model": {"kind": "tensors"},
        "merge": {"rule": "fedavg", "deadline_s": DEADLINE_S},
        "compression": {"codec": "none"},
        "secure": {"scheme": scheme},
    }
    first = ModelFile(ModelDescription(), {"w": np.zeros(parameters, np.float32)})
    fleet = Fleet(Task.model_validate(settings), first, [f"site-{n}" for n in range(sites)], 0)
    rng, expected = np.random.default_rng(0), np.zeros(parameters)
    for weight, gateway in enumerate(fleet.gateways, 1):
        vector, state = rng.standard_normal(parameters, np.float32), fleet.state(gateway.database)
        expected += np.float64(weight / (sites * (sites + 1) / 2)) * vector
        with gateway.database.write() as db:
            Outbox(db, state).put(Update(base=state.head, weight=weight), vector)
    started = time.process_time()
    fleet.round()
    cpu_s = time.process_time() - started
    sent = fleet.gateways[0].uplink.traffic.up / parameters
    error = np.abs(fleet.latest().tensors["w"] - expected).max()
    return (
        f"{scheme or 'plain':7} {cpu_s:6.2f} CPU-s {sent:6.2f} bytes/parameter, error {error:.1e}"
    )


def main(parameters: int = 1_000_000, sites: int = 10) -> None:
    print(f"one round of {sites} sites and {parameters:,} parameters:")
    for scheme in (None, "masks", "shamir", "ckks"):
        print(one_round(scheme, parameters, sites), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
