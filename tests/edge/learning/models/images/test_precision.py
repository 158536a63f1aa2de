"""DINOv2 in fewer bits: its rounded weights, and its attention in bfloat16."""

import torch

from spanwise.federation import versions
from spanwise.federation.tasks.task import Task
from spanwise_edge.learning.models.images.dinov2 import attend
from spanwise_edge.learning.models.kinds import kind_of, network_of
from spanwise_edge.learning.training.first_model import first_model

MODEL = {"kind": "images", "labels": ["sound", "crack"], "network": "dinov2-small", "size_px": 56}


def test_the_frozen_weights_travel_in_a_fifth_of_their_bytes_and_change_by_a_fiftieth():
    task = Task(name="t", model=MODEL | {"train": "solve"})
    first, published = first_model(task), kind_of(task.model).first_network(False).backbone
    exact, loaded = published.state_dict(), network_of(first)[1].backbone.cpu().state_dict()
    assert len(versions.fixed_part(task, first)) < sum(each.nbytes for each in exact.values()) / 5
    for name, weight in exact.items():
        assert (loaded[name] - weight).norm() <= 0.025 * weight.norm()


def test_attention_in_bfloat16_is_near_the_exact_one_though_the_keys_share_a_large_part():
    heads = torch.randn(3, 2, 6, 17, 64, generator=torch.Generator().manual_seed(0))
    heads[1] += 30
    heads = heads.bfloat16()
    exact = torch.nn.functional.scaled_dot_product_attention(*heads.double())
    assert (attend(heads) - exact).norm() < 0.01 * exact.norm()
