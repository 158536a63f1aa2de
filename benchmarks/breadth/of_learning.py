"""Data sets, experiments and prediction, with no service running."""

from spanwise.datasets import load_dataset
from spanwise.federation.tasks.task import Task
from spanwise_edge import Predictor
from spanwise_edge.learning.training.first_model import first_model
from spanwise_sim.datasets import generate

LINING = {
    "name": "lining",
    "model": {
        "kind": "images",
        "network": "small-cnn",
        "size_px": 64,
        "labels": ["sound", "crack"],
        "normal": "sound",
    },
    "merge": {"quorum": 1},
}


def measure(watch, folder, scale):
    spans, photos, model = folder / "spans", folder / "photos", folder / "lining.safetensors"
    sites = ("--sites", 2 * scale, "--seed", 77)
    watch.command("`generate spans`, 2 sites", "generate", "spans", spans, *sites)
    watch.time("Python", "`load_dataset`, 304 files", lambda: load_dataset(spans), 3)
    watch.command("`experiment` on them, 3 rounds", "experiment", spans, "--rounds", 3)
    watch.command(
        "`experiment --train solve`", "experiment", spans, "--train", "solve", "--rounds", 1
    )
    generate("lining", photos, scale, seed=77)
    model.write_bytes(first_model(Task.model_validate(LINING)).to_bytes())
    watch.command("`predict`, 200 small photos", "predict", model, *photos.glob("*/"))
    predictor, paths = Predictor(model), sorted(photos.glob("*/*.jpg"))[: 100 * scale]
    predictor.predict(paths[0])
    watch.time("Python", "`predict`, 100 photos", lambda: list(map(predictor.predict, paths)))
