"""Each codec's size and speed on a ResNet-18 of random values, and its effect on training.

python benchmarks/compression.py [DATA_SET] [--size-px 64] [--rounds 8] [--seeds 1]
"""

import argparse
import time
from pathlib import Path

import numpy as np

from spanwise.federation import payload
from spanwise.federation.codecs import CODECS
from spanwise.federation.layout import Layout
from spanwise.federation.tasks.compression import Compression
from spanwise.federation.tasks.images import ImageModel
from spanwise_edge.learning.models.kinds import kind_of
from spanwise_lab.experiment.plan import Plan
from spanwise_lab.experiment.run import run
from spanwise_lab.experiment.study import ExperimentCache


def speeds():
    network = kind_of(ImageModel(labels=("a", "b"), train="full")).network(False)
    layout = Layout({name: values.shape for name, values in network.changing().items()})
    vector = np.random.default_rng(0).standard_normal(layout.size, np.float32)
    print(f"{layout.size:,} values\n| Codec | Times smaller | Encode, ms | Decode, ms |")
    for codec in CODECS:
        times = []
        for _ in range(3):
            started = time.process_time()
            arrays = payload.encode(vector, layout, Compression(codec=codec))
            encoded = time.process_time()
            payload.decode(codec, arrays, layout)
            times.append((encoded - started, time.process_time() - encoded))
        ratio = vector.nbytes / len(payload.pack(payload.Encoded(), arrays))
        print(
            "| {} | {:.1f} | {:.0f} | {:.0f} |".format(codec, ratio, *1e3 * np.min(times, axis=0))
        )


def training(options):
    cache, model = ExperimentCache(), {"train": "full", "size_px": options.size_px}
    for seed in range(options.seeds):
        for codec in options.codecs:
            task = {"model": model, "compression": {"codec": codec}, "gate": {"enabled": False}}
            baselines = options.baselines and codec == "none"
            plan = Plan(
                data=options.data, rounds=options.rounds, seed=seed, baselines=baselines, task=task
            )
            result = run(plan, cache=cache)
            arms = {
                arm: result[arm]["accuracy"]
                for arm in ("federated", "local", "pooled")
                if result[arm]
            }
            print(seed, codec, arms, result["bytes_up"], result["bytes_down"], flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--codecs", nargs="+", default=["tight", "none"])
    parser.add_argument("--size-px", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--baselines", action="store_true")
    options = parser.parse_args()
    training(options) if options.data else speeds()
