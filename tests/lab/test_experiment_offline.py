import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from spanwise.datasets import load_dataset, write_dataset
from spanwise_cli.main import app

RARE = "pos4"


@pytest.fixture(scope="module")
def with_a_tunnel(data, tmp_path_factory):
    """The measured beam, where only `tunnel` has seen one of the classes."""
    beam, folder = load_dataset(data / "beam"), tmp_path_factory.mktemp("sites")
    sites = ["north", "south", "west", "tunnel"]
    items = [
        replace(item, site="tunnel" if item.label == RARE else sites[place % 4])
        if item.split == "train"
        else item
        for place, item in enumerate(beam.items)
    ]
    write_dataset(folder, replace(beam, items=tuple(items)))
    return folder


def recall(folder, *options):
    offline = ["--offline", "tunnel", "--connect-every", "7", "--rounds", "28"]
    words = ["experiment", str(folder), *offline, "--no-baselines", "--json", *options]
    return json.loads(CliRunner().invoke(app, words).stdout)["federated"]["recall"][RARE]


def test_a_class_that_only_a_weekly_site_holds_is_learned_where_fedbuff_loses_it(with_a_tunnel):
    assert recall(with_a_tunnel) >= 0.95
    assert recall(with_a_tunnel, "--rule", "fedbuff") <= 0.5
