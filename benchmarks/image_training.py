"""CPU time and memory of a gateway's training, beside a plain float32 PyTorch loop.

    PYTHONPATH=tests python benchmarks/image_training.py DATA ARM [--epochs N]

ARM is plain, full, later or head: run each in its own process. All of them start from the same
ImageNet weights, read the same files, and are scored on groups set aside from the training split.
Reading and embedding are in the time, and scoring is not.
"""

import argparse
import itertools
import resource
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from spanwise.datasets import load_dataset
from spanwise.federation.tasks.images import ImageModel
from spanwise_edge.learning.models.images.networks import scaled
from spanwise_edge.learning.models.images.resnet import published_weights
from spanwise_edge.learning.training.first_model import first_model
from spanwise_lab.experiment.study import Study, for_validation
from spanwise_lab.experiment.suggest import task_for
from support.plain_resnet import PlainResNet

SIDE_PX = 128


def plain(dataset):
    """Train with plain PyTorch, and yield a function that scores the model after each epoch."""

    def tensors(split):
        items = [item for item in dataset.items if item.split == split]
        images = [Image.open(i.path).convert("RGB").resize((SIDE_PX,) * 2, 2) for i in items]
        pixels = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)
        return pixels, torch.tensor([dataset.labels.index(item.label) for item in items])

    @torch.no_grad()
    def accuracy():
        pixels, truth = tensors("test")
        outputs = [network.eval()(scaled(part).contiguous()) for part in pixels.split(32)]
        return float((torch.cat(outputs).argmax(1) == truth).float().mean())

    torch.manual_seed(0)
    network = PlainResNet()
    network.load_state_dict(published_weights(ImageModel.model_fields["weights"].default))
    network.fc = torch.nn.Linear(512, len(dataset.labels))
    optimiser = torch.optim.AdamW(network.parameters(), 1e-3)
    pixels, labels = tensors("train")
    while True:
        network.train()
        for rows in torch.randperm(len(labels)).split(32):
            images = scaled(pixels[rows]).contiguous()
            images = torch.where(torch.rand(len(rows), 1, 1, 1) < 0.5, images.flip(3), images)
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(network(images), labels[rows]).backward()
            optimiser.step()
        yield accuracy


def one_site(dataset, model, solved=None):
    model |= {"size_px": SIDE_PX}
    task = task_for(dataset, {"model": model, "training": {"held_out": 0}})
    site_items = {"site": [item for item in dataset.items if item.split == "train"]}
    return Study(dataset, task, site_items, first_model(task, solved))


def gateway(dataset, train, from_solved):
    if from_solved:
        study = one_site(dataset, {"train": "solve"})
        solved, head = first_model(study.task), study.together(1)
        print(f"solved: {study.score(head)['accuracy']:.1%}")
        solved.tensors.update(head)
        study = one_site(dataset, {"train": train, "first_head": "solved"}, solved)
    else:
        study = one_site(dataset, {"train": train})
    site = study.sites["site"]
    for number in itertools.count():
        site.observe_statistics()
        tensors = site.descend(range(number, number + 1))
        yield lambda tensors=tensors: study.score(tensors)["accuracy"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("arm", choices=["plain", "full", "later", "head"])
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--from-solved", action="store_true")
    given = parser.parse_args()
    data = for_validation(load_dataset(given.data))
    epochs = plain(data) if given.arm == "plain" else gateway(data, given.arm, given.from_solved)
    spent_s = 0.0
    for epoch in range(1, given.epochs + 1):
        started = time.process_time()
        score = next(epochs)
        spent_s += time.process_time() - started
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        print(
            f"{given.arm} epoch {epoch}: {score():.1%}, {spent_s:.0f} CPU-s, {peak_mb:.0f} MB",
            flush=True,
        )
