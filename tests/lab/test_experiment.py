import csv
import html
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from spanwise.datasets import Dataset, Item, load_dataset, write_dataset
from spanwise.errors import BadInput
from spanwise.signals.files import write_csv
from spanwise_lab.experiment import suggest
from spanwise_lab.experiment.partition import partition, without_newcomers
from spanwise_lab.experiment.plan import assignment, plan_from
from spanwise_lab.experiment.run import run
from spanwise_lab.experiment.study import ExperimentCache, for_validation
from support.command import spanwise, spanwise_json
from support.ringing import HZ, ringing

SITES = ["=A1", "<b>$x^$", "橋 #3"]


def write(folder, scales):
    """Each site trains on two classes, and is tested on all three."""
    items = []
    for index, (site, scale) in enumerate(zip(SITES, scales, strict=True)):
        for label, hz in HZ.items():
            unseen = label == list(HZ)[1 + index % 2]
            for n, split in enumerate(["test"] * 2 + ["train"] * (0 if unseen else 6)):
                path = folder / f"{index}{label}{n}.csv"
                write_csv(path, ringing(scale * hz, len(items), seconds=8))
                items.append(Item(path, label, path.stem, site, split))
    write_dataset(folder, Dataset("rings", "vibration", tuple(items), "healthy"))
    return folder


@pytest.fixture(scope="module")
def like(tmp_path_factory):
    return write(tmp_path_factory.mktemp("like"), [1, 1, 1])


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_sites_learn_from_each_other_what_they_cannot_alone(like):
    result = spanwise_json("experiment", like, "--rounds", 5)
    assert result["federated"]["accuracy"] == result["pooled"]["accuracy"] == 1
    assert result["local"]["accuracy"] == pytest.approx(2 / 3)
    assert result["federated"]["false_alarm_rate"] == 0
    for site in result["per_site"].values():
        assert (site["gain"], site["share"]) == pytest.approx((1 / 3, 1 / 3))
    assert result["bytes_up"] == sum(site["bytes_up"] for site in result["per_site"].values())


def test_a_solved_model_says_how_much_each_site_counted(like):
    result = run(plan_from(like, {"task.model.train": "solve", "task.training.held_out": 0}))
    assert [site["share"] for site in result["per_site"].values()] == pytest.approx([1 / 3] * 3)


def test_the_same_seed_gives_the_same_numbers_and_another_does_not(like):
    options = {"sites": 3, "skew": 0.3, "rounds": 3, "task.merge.sample": 0.6}
    first, again, other = (
        run(plan_from(like, options | {"seed": seed}), history=True) for seed in (1, 1, 2)
    )
    assert first == again
    assert first["history"] != other["history"]


def test_a_sweep_is_reported_in_one_page_that_keeps_names_as_text(like, tmp_path):
    plan = tmp_path / "plan.toml"
    plan.write_text(
        f"data = '{like}'\nrounds = 3\nseeds = 2\nnewcomers = 1\n"
        "[sweep]\ntask.method.proximal = [0, 0.1]\n"
    )
    result = spanwise_json("experiment", plan, "--report", tmp_path / "out")
    runs = rows_of(tmp_path / "out/runs.csv")
    assert [(run["task.method.proximal"], run["seed"]) for run in runs] == [
        (mu, seed) for mu in ("0", "0.1") for seed in "01"
    ]
    assert result["means"][1]["federated"]["accuracy"] == pytest.approx(
        np.mean([float(run["federated"]) for run in runs[2:]])
    )
    assert [row["site"] for row in rows_of(tmp_path / "out/sites.csv")] == [SITES[1], "'=A1"]
    page = (tmp_path / "out/index.html").read_text(encoding="utf-8")
    assert html.escape(SITES[1]) in page
    assert "<b>" not in page
    assert page.count("src=") == page.count('src="data:') == len([*tmp_path.glob("out/*.png")]) == 8


def test_a_newcomer_with_only_healthy_labels_knows_damage_from_the_fleet(like):
    result = spanwise_json("experiment", like, "--rounds", 5, "--set", "newcomers=1")
    first = result["newcomers"][0]
    assert result["sites"] == sorted(SITES)[:2]
    assert (first["labels"], first["local"], first["federated"]) == pytest.approx((3, 1 / 3, 1))


def test_newcomers_are_the_last_that_the_data_set_lists(like):
    dataset = load_dataset(like)
    backwards = replace(dataset, items=dataset.items[::-1])
    early, late = without_newcomers(backwards, partition(backwards, None, None, 0), 1)
    assert (set(early), set(late)) == (set(SITES[1:]), {SITES[0]})


def test_validation_never_touches_the_test_split(like):
    dataset = load_dataset(like)
    aside = for_validation(dataset).items
    assert {item.path for item in aside} == {i.path for i in dataset.items if i.split == "train"}
    assert {item.label for item in aside if item.split == "test"} == set(HZ)


def test_relative_features_are_suggested_for_unlike_structures_only(like, tmp_path):
    assert "features" not in suggest.vibration_model(load_dataset(like))
    unlike = load_dataset(write(tmp_path, [0.4, 0.7, 1.2]))
    assert suggest.vibration_model(unlike)["features"] == "relative"


@pytest.mark.parametrize("name", ["starter", "bridges"])
def test_an_example_names_a_fleet_that_can_be_simulated(name):
    example = Path(__file__).parents[2] / "examples" / f"{name}.toml"
    plan = plan_from(example, {"simulate.sites": 1})
    with closing(ExperimentCache()) as cache:
        assert cache.task(plan, plan.task).merge.sample == 0.6
        assert cache.dataset(plan).simulated


def test_values_on_the_command_line_are_toml_or_plain_words():
    assert assignment("a.b = 0.1") == ("a.b", 0.1)
    assert assignment("rule=fedavg, trimmed-mean", many=True)[1] == ["fedavg", "trimmed-mean"]
    assert assignment('offline=[],["a","b"]', many=True)[1] == [[], ["a", "b"]]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--set", "rounds"], "is not KEY=VALUE"),
        (["--set", "task.method.proximl=1"], "proximl: no such setting"),
        (["--set", "task.merge=3"], "merge"),
        (["--set", "task.model=3"], "model"),
        (["--sweep", "task.merge.rule=fedavg,best"], "no rule 'best'"),
        (["--sweep", "skew=1,-1"], "skew"),
        (["--seeds", "5000"], "more than 1000 runs"),
        (["--set", "simulate=spans"], "either `data`"),
        (["--set", "newcomers=3"], "leave none"),
        (["--set", "task.model.window_s=60"], "no usable file"),
    ],
)
def test_a_mistake_is_named_before_anything_is_trained(like, options, cause):
    with pytest.raises(BadInput, match=cause):
        spanwise("experiment", like, *options)
