"""Flower's half of each row. Runs in Flower's own venv; results are its last line, as JSON."""

import json
import logging
import os
import sys
import time

import flwr
import work
from flwr.common import ndarrays_to_parameters
from flwr.common.secure_aggregation import ndarrays_arithmetic as arithmetic
from flwr.common.secure_aggregation.quantization import quantize
from flwr.common.secure_aggregation.secaggplus_utils import pseudo_rand_gen
from flwr.server.strategy import FedAvg, aggregate


def server(port: str, size: str, sites: str, rounds: str) -> None:
    starts = []

    class Timed(FedAvg):
        def configure_fit(self, server_round, parameters, client_manager):
            client_manager.wait_for(int(sites))
            starts.append(time.time())
            return super().configure_fit(server_round, parameters, client_manager)

        def evaluate(self, server_round, parameters):
            if server_round == int(rounds):
                starts.append(time.time())

    strategy = Timed(
        fraction_evaluate=0,
        min_fit_clients=int(sites),
        min_available_clients=int(sites),
        accept_failures=False,
        initial_parameters=ndarrays_to_parameters(work.random_tensors(size, 0)),
    )
    config = flwr.server.ServerConfig(num_rounds=int(rounds))
    flwr.server.start_server(server_address=f"127.0.0.1:{port}", config=config, strategy=strategy)
    print(json.dumps({"times": starts, "rss_mb": work.peak_rss_mb(os.getpid())}))


def site(port: str, size: str, number: str) -> None:
    change = work.random_tensors(size, 1 + int(number), 0.01)

    class Site(flwr.client.NumPyClient):
        def fit(self, parameters, config):
            return [w + c for w, c in zip(parameters, change, strict=True)], 100, {}

    flwr.client.start_client(server_address=f"127.0.0.1:{port}", client=Site().to_client())


def rules(sites: str) -> None:
    results = [(work.random_tensors("large", seed), 100) for seed in range(int(sites))]
    jobs = {
        "mean_s": lambda: aggregate.aggregate(results),
        "median_s": lambda: aggregate.aggregate_median(results),
        "trimmed_mean_s": lambda: aggregate.aggregate_trimmed_avg(results, work.TRIM),
        "krum_s": lambda: aggregate.aggregate_krum(results, int(work.TRIM * int(sites)), 0),
    }
    repeats = 7 if int(sites) <= work.RULE_SITES else 1
    print(json.dumps({name: work.median_s(job, repeats) for name, job in jobs.items()}))


def mask() -> None:
    """Mask an update as SecAgg+ does at its default ranges, without the key agreement."""
    update = work.random_tensors("large", 0)

    def job() -> None:
        masked = quantize(arithmetic.parameters_multiply(update, 0.1), 8.0, 2**22)
        for _ in range(1 + work.NEIGHBOURS):
            noise = pseudo_rand_gen(os.urandom(32), 2**32, [tensor.shape for tensor in masked])
            masked = arithmetic.parameters_addition(masked, noise)
        arithmetic.parameters_mod(masked, 2**32)

    print(json.dumps({"mask_s": work.median_s(job)}))


if __name__ == "__main__":
    logging.getLogger("flwr").setLevel(logging.ERROR)
    globals()[sys.argv[1]](*sys.argv[2:])
