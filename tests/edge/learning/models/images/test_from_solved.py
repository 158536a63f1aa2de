"""A task that trains its stages starts from a solved model, through the command and a cloud."""

import numpy as np
import pytest

from spanwise.errors import BadInput
from spanwise.federation.tasks.task import Task
from spanwise_edge.learning.training.first_model import first_model
from support.command import spanwise, spanwise_json
from support.served import served_cloud

MODEL = {"kind": "images", "labels": ["sound", "crack"], "train": "solve", "size_px": 32}
TUNED = 'name = "tuned"\n[model]\nkind = "images"\nlabels = ["sound", "crack"]\ntrain = "{}"\n'


def test_the_task_takes_its_network_and_head_from_the_file_and_keeps_them(tmp_path, weights):
    solved = first_model(Task(name="solved", model=MODEL | {"weights": weights}))
    solved.tensors["head.bias"][:] = 20, -20
    (model := tmp_path / "solved.safetensors").write_bytes(solved.to_bytes())
    with served_cloud(tmp_path / "cloud") as cloud, cloud.client() as client:
        file, where = tmp_path / "tuned.toml", ("--url", cloud.url, "--token", "admin")
        file.write_text(TUNED.format("head"))
        with pytest.raises(BadInput, match='"later" or "full"'):
            spanwise("task", "create", file, "--model", model, *where)
        file.write_text(TUNED.format("later"))
        spanwise("task", "create", file, "--model", model, *where)
        settings = spanwise_json("task", "update", file, *where)["settings"]["model"]
        first = client.model("tuned", "latest")
    assert (settings["first_head"], settings["size_px"]) == ("solved", 32)
    assert np.allclose(first.tensors["head.bias"], [1, -1])
