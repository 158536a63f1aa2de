"""Every Python example in the docs runs. A page's examples run in order, and share their names."""

import re
from pathlib import Path

import numpy as np
import pytest

from spanwise.signals.files import write_csv
from spanwise_edge.learning.training.first_model import first_model
from support import pictures
from support.fleet import zeros
from support.ringing import ringing, ringing_task
from support.served import served_cloud

ROOT = Path(__file__).parents[2]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))) if examples(page)
]


def write_readers_files(folder):
    """Write the files that the examples take a reader to have."""
    for name in ("pier-3.csv", "deck.csv", "year.dat"):
        write_csv(folder / name, ringing(12.0, seed=0, seconds=60, rate_hz=100))
    for number in range(8):
        path = folder / "photos" / ["sound", "crack"][number % 2] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pictures.photo(number, cracked=number % 2))


def create_readers_tasks(client):
    task = ringing_task(name="state")
    client.create_task(task.model_dump(mode="json"), first_model(task).to_bytes())
    client.promote("state", 0)
    client.create_task({"name": "my-task", "model": {"kind": "tensors"}}, zeros().to_bytes())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, mosquitto, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_readers_files(tmp_path)
    with served_cloud(tmp_path / "cloud") as cloud, cloud.client() as admin:
        create_readers_tasks(admin)
        names = {
            "__name__": "example",
            "url": cloud.url,
            "token": "reader",
            "admin_token": "admin",
            "gateway_token": "a",
            "tensors": {"w": np.zeros(4, np.float32)},
            "examples": range(10),
            "train": lambda tensors: {name: value + 1 for name, value in tensors.items()},
        }
        for example in examples(page):
            code = example.replace("http://127.0.0.1:8000", cloud.url)
            code = code.replace("port=1883", f"port={mosquitto.port}")
            exec(compile(code, str(page), "exec"), names)
