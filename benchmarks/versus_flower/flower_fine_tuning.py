"""Flower's FedAvg fine-tunes a ResNet-18. Runs in Flower's venv; its last line is JSON.

    flower_fine_tuning.py JOB.json [SITE]

Both sides use one build of PyTorch: the job names the folder that holds it.
"""

import json
import logging
import os
import subprocess
import sys
import time
from pathlib import Path

import flwr
import numpy as np

JOB = json.loads(Path(sys.argv[1]).read_text())
sys.path += JOB["paths"]

import safetensors.torch  # noqa: E402
import torch  # noqa: E402
from PIL import Image  # noqa: E402

from support.plain_resnet import PlainResNet  # noqa: E402

ADDRESS = f"127.0.0.1:{JOB['port']}"
SIDE_PX, BATCH, LR = 128, 32, 1e-3
MEAN, SPREAD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
HAS_BFLOAT16 = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
NETWORK = PlainResNet(JOB["classes"]).to(memory_format=torch.channels_last)


def read(files):
    images = [Image.open(path).convert("RGB").resize((SIDE_PX,) * 2, 2) for path, _ in files]
    pixels = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)
    return pixels, torch.tensor([label for _, label in files])


def outputs(pixels):
    with torch.autocast("cpu", torch.bfloat16, enabled=HAS_BFLOAT16):
        scaled = (pixels / 255 - MEAN) / SPREAD
        return NETWORK(scaled.contiguous(memory_format=torch.channels_last)).float()


def weights():
    return [tensor.numpy() for tensor in NETWORK.state_dict().values()]


def load(arrays):
    for own, values in zip(NETWORK.state_dict().values(), arrays, strict=True):
        own.copy_(torch.as_tensor(values))


def site(name):
    pixels, labels = read(JOB["sites"][name])

    class Site(flwr.client.NumPyClient):
        def fit(self, parameters, config):
            load(parameters)
            optimiser = torch.optim.AdamW(NETWORK.train().parameters(), LR, fused=True)
            for rows in torch.randperm(len(labels)).tensor_split(-(-len(labels) // BATCH)):
                mirror = torch.rand(len(rows), 1, 1, 1) < 0.5
                images = torch.where(mirror, pixels[rows].flip(3), pixels[rows])
                optimiser.zero_grad()
                torch.nn.functional.cross_entropy(outputs(images), labels[rows]).backward()
                optimiser.step()
            return weights(), len(labels), {"cpu_s": time.process_time()}

    flwr.client.start_client(server_address=ADDRESS, client=Site().to_client())


def server():
    """Train until the test accuracy reaches the goal, or the CPU time its cap. Scoring is free."""
    published = safetensors.torch.load_file(JOB["weights"])
    NETWORK.load_state_dict({k: v for k, v in published.items() if k[:3] != "fc."}, strict=False)
    first = flwr.common.ndarrays_to_parameters(weights())
    spent, rounds = {"sites_s": 0.0, "scoring_s": 0.0}, []

    def note_cpu(metrics):
        spent["sites_s"] = sum(own["cpu_s"] for _, own in metrics)
        return {}

    @torch.no_grad()
    def score(number, arrays, config):
        if not number:
            return
        started, (pixels, truth) = time.process_time(), read(JOB["test"])
        load(arrays)
        NETWORK.eval()
        said = torch.cat([outputs(part) for part in pixels.split(BATCH)]).argmax(1)
        cpu_s = spent["sites_s"] + started - spent["scoring_s"]
        rounds.append({"accuracy": float((said == truth).float().mean()), "cpu_s": cpu_s})
        print(f"  Flower's round {number}: {rounds[-1]}", file=sys.stderr, flush=True)
        spent["scoring_s"] += time.process_time() - started
        if rounds[-1]["accuracy"] >= JOB["goal"] or cpu_s >= JOB["most_cpu_s"]:
            model_bytes = sum(map(len, first.tensors))
            print(json.dumps({"rounds": rounds, "model_bytes": model_bytes}), flush=True)
            for child in children:
                child.kill()
            os._exit(0)  # Flower has no way to stop before its last round

    strategy = flwr.server.strategy.FedAvg(
        fraction_evaluate=0,
        min_fit_clients=len(JOB["sites"]),
        min_available_clients=len(JOB["sites"]),
        initial_parameters=first,
        evaluate_fn=score,
        fit_metrics_aggregation_fn=note_cpu,
    )
    children = [subprocess.Popen([sys.executable, *sys.argv, name]) for name in JOB["sites"]]
    try:
        config = flwr.server.ServerConfig(num_rounds=100)
        flwr.server.start_server(server_address=ADDRESS, config=config, strategy=strategy)
    finally:
        for child in children:
            child.kill()


if __name__ == "__main__":
    logging.getLogger("flwr").setLevel(logging.ERROR)
    site(sys.argv[2]) if sys.argv[2:] else server()
