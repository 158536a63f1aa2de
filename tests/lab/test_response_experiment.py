from dataclasses import replace

import numpy as np
import pytest

from spanwise.datasets import Dataset, Item, load_dataset, write_dataset
from spanwise.errors import BadInput
from spanwise.signals.files import write_csv
from spanwise.signals.resample import resample
from spanwise.signals.types import Record
from spanwise_lab.experiment.suggest import task_for
from support import grades
from support.command import spanwise_json
from support.shaking import quake

QUICK = "--rounds", 2, "--set", "task.model.memory_s=3"


def written(folder, sites, change=lambda record: record, outputs=("roof",)):
    """Four events of each site, of which the last is for testing."""
    items = []
    for place, (site, hz) in enumerate(sites):
        for number in range(4):
            path = folder / f"{place}-{number}.csv"
            write_csv(path, change(quake(10 * place + number, hz=hz)))
            items.append(Item(path, None, path.stem, site, "test" if number == 3 else "train"))
    write_dataset(folder, Dataset("sway", "response", tuple(items), None, ("ground",), outputs))
    return folder


@pytest.mark.parametrize("sites", [3, 2])
def test_unlike_structures_are_each_scored_on_their_own_records(tmp_path, sites):
    folder = written(tmp_path, [("a", 2), ("b", 3), ("c", 5)])
    result = spanwise_json("experiment", folder, "--sites", sites, *QUICK)
    assert len(result["per_site"]) == sites
    for arm in ("federated", "local", "pooled"):
        assert (result[arm]["records"], result[arm]["unit"]) == (3, "m/s2")
        assert result[arm]["r2"] > 0.95


def test_files_with_no_site_and_no_unit_are_dealt_out(tmp_path):
    folder = written(tmp_path, [(None, 3)] * 2, lambda record: replace(record, units=("", "")))
    assert spanwise_json("experiment", folder, "--sites", 4, *QUICK)["federated"]["r2"] > 0.9


def test_a_needlessly_high_rate_is_lowered(tmp_path):
    folder = written(tmp_path, [("a", 3)], lambda record: resample(record, 200))
    assert task_for(load_dataset(folder), {}).model.rate_hz == 50


def test_a_misspelt_channel_and_too_many_sites_are_named(tmp_path):
    with pytest.raises(BadInput, match="no file has a channel 'rof'"):
        spanwise_json("experiment", written(tmp_path, [("a", 3)], outputs=("rof",)))
    with pytest.raises(BadInput, match="1 cannot fill 2 sites"):
        spanwise_json("experiment", written(tmp_path, [("a", 3)]), "--sites", 2)


def test_a_fused_data_set_is_learned_from_its_files(tmp_path):
    rng, items, labels = np.random.default_rng(0), [], tuple(grades.MODEL["labels"])
    for number in range(72):
        pair, event = divmod(number % 9, 3), f"event-{number}"
        vibration, slow = grades.signs(*pair, rng)
        twice = Record(0, 1, slow.channels, slow.units, slow.samples.repeat(2, axis=1))
        for name, record in (("fast", vibration), ("slow", twice)):
            write_csv(path := tmp_path / f"{event}-{name}.csv", record)
            split = "test" if number < 9 else "train"
            items.append(Item(path, labels[max(pair)], event, None, split, event))
    write_dataset(tmp_path, Dataset("ring", "fused", tuple(items), "good", order=labels))
    result = spanwise_json("experiment", tmp_path, "--sites", 2, "--no-baselines")
    assert result["federated"]["accuracy"] >= 8 / 9
    assert max(result["federated"]["without"].values()) <= 6 / 9


def test_real_bridges_beat_a_plain_linear_filter(data):
    result = spanwise_json(
        "experiment", data / "bridge-earthquakes", "--rounds", 2, "--no-baselines"
    )
    assert result["federated"]["r2"] > 0.65
