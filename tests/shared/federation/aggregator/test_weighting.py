import numpy as np
import pytest

from spanwise.durations import DAY_S
from spanwise.federation.aggregator import status
from spanwise.federation.model_file import ModelDescription, ModelFile
from spanwise_lab.experiment.fleet import Fleet
from support.fleet import gateway, head, play, queue, tensor_fleet, tensor_task


def latest(fleet):
    with fleet.cloud.database.read() as db:
        return status.version_history(db, "t", "cloud", 1)[0]


def test_weights_follow_samples_priority_and_quality_and_the_version_records_them():
    fleet = tensor_fleet("abc", regions=2, merge={"priorities": {"viaduct": 3}})
    queue(fleet, "a", 1, 100)
    queue(fleet, "b", 1, 100, structures={"viaduct": 1, "shed": 1})
    queue(fleet, "c", 1, 200, quality=0.5)
    play(fleet, {})
    expected = {"region-1/a": 0.25, "region-1/b": 0.5, "region-2/c": 0.25}
    assert latest(fleet)["shares"] == pytest.approx(expected)


@pytest.mark.parametrize("regions", [0, 1, 4])
def test_no_site_weighs_more_than_three_medians(regions):
    fleet = tensor_fleet("abcd", regions)
    merged = play(fleet, dict.fromkeys("abc", (1, 10)) | {"d": (-1, 1e15)})
    assert merged == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("regions", [0, 1, 4])
@pytest.mark.parametrize(("sent", "counted"), [(-3, -2), (-1e9, -1)])
def test_a_long_update_is_clipped_to_two_typical_lengths_and_a_huge_one_to_one(
    regions, sent, counted
):
    fleet = tensor_fleet("abcd", regions)
    merged = play(fleet, dict.fromkeys("abc", (1, 1)) | {"d": (sent, 1)})
    assert merged == pytest.approx((3 + counted) / 4)


def test_sites_that_join_a_model_which_fits_them_do_not_silence_one_with_news():
    fleet = tensor_fleet("abcd")
    play(fleet, {"a": (1, 1)})
    play(fleet, {"a": (0, 1), "b": (1e-6, 1), "c": (1e-6, 1)})
    play(fleet, {"a": (0, 1), "b": (0, 1), "c": (0, 1), "d": (1.5, 1)})
    assert [each["clipped_to"] for each in latest(fleet)["contributors"]] == [1] * 4


def test_an_update_past_the_most_staleness_is_dropped_and_its_sender_gets_the_new_base(caplog):
    fleet = tensor_fleet("ab", merge={"max_staleness": 1, "rule": "fedavg"})
    queue(fleet, "b", 100)
    for _ in range(2):
        play(fleet, {"a": (1, 1)}, cut=["b"])
    assert play(fleet, {}).tolist() == [2] * 4
    assert "2 versions old, and 1 is the limit; retrain" in caplog.text
    assert head(gateway(fleet, "b").database).tolist() == [2] * 4


@pytest.mark.parametrize(("days", "share"), [(29, 1 / 2), (45, 1 / 3), (61, 0)])
def test_a_slot_counts_for_a_month_and_then_fades(days, share):
    fleet = tensor_fleet("ab")
    play(fleet, {"a": (1, 1), "b": (1, 1)})
    fleet.now += days * DAY_S
    play(fleet, {"a": (1, 1)}, cut=["b"])
    assert latest(fleet)["shares"].get("b", 0) == pytest.approx(share, abs=1e-3)


def pooled(values, weights, regions):
    tensors = {"w": np.zeros(1, np.float32), "statistics.mean": np.zeros(1, np.float32)}
    names = "abcd"[: len(values)]
    fleet = Fleet(tensor_task(), ModelFile(ModelDescription(), tensors), names, regions)
    for name, value, weight in zip(names, values, weights, strict=True):
        queue(fleet, name, [0, value], weight, rounds=0)
    return play(fleet, {})[1]


@pytest.mark.parametrize("regions", [0, 1, 2])
def test_statistics_are_the_weighted_mean_of_unlike_sites(regions):
    assert pooled([2, 3, 5, 6], [1, 1, 1, 2], regions) == pytest.approx(22 / 5)


@pytest.mark.parametrize("regions", [0, 1, 2])
@pytest.mark.parametrize("wild", [1e9, -50])
def test_wild_statistics_are_left_out(regions, wild):
    assert pooled([4, 5, 6, wild], [1] * 4, regions) == pytest.approx(5)


def test_a_claim_of_countless_examples_does_not_take_over_the_statistics():
    assert pooled([4, 4, 4, 6], [1, 1, 1, 1e15], 1) == pytest.approx(5)
