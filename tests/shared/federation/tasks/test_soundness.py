import pytest

from spanwise.errors import BadInput
from spanwise.federation.tasks.task import Task, may_compress, may_sparsify
from spanwise.settings import overlay, parse

MODEL = {"kind": "vibration", "labels": ["sound", "loose"], "normal": "sound", "hidden": 8}
PRIVATE = {"privacy": {"epsilon": 1}}
BY_SITE = {"privacy": {"epsilon": 1, "unit": "site"}}
TRUSTING = overlay(BY_SITE, {"privacy": {"noise_at": "aggregator"}, "merge": {"rule": "fedavg"}})


def task(*changes):
    settings = {"name": "t", "model": MODEL}
    for change in changes:
        settings = overlay(settings, change)
    return parse(Task, settings, "task")


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ({"merge": {"rule": "median"}}, {"compression": {"codec": "top-k"}}, "so is their median"),
        ({"cloud_merge": {"rule": "trimmed-mean"}}, {"compression": {"codec": "tight"}}, "zero"),
        ({"merge": {"attackers": 2}}, {}, "choose a robust rule"),
        ({"method": {"scaffold": True}}, {"merge": {"quorum": 1}}, "synchronous"),
        (PRIVATE, {"method": {"scaffold": True}}, "variates"),
        (BY_SITE, {"method": {"align": "mmd"}}, "class means"),
        (PRIVATE, {"merge": {"rule": "fednova"}}, "count of steps"),
        (PRIVATE, {"model": {"features": "relative"}}, "against the healthy ones"),
        (PRIVATE, {"method": {"meta_lr": 0.1}}, "meta_lr"),
        (PRIVATE, {"method": {"personal": "head", "freeze_encoder": True}}, "twice"),
        (BY_SITE, {"privacy": {"sample_rate": 0.5}}, "sample_rate"),
        (TRUSTING, {"privacy": {"unit": "file"}}, "every step"),
        (TRUSTING, {"merge": {"rule": "slots"}}, "used once"),
        (TRUSTING, {"merge": {"clip": 2}}, "used once"),
        (TRUSTING, {"compression": {"codec": "int8"}}, "between clipping and noise"),
        (TRUSTING, {"privacy": {"schedule": "adaptive"}}, "uniform"),
        ({"privacy": {"unit": "group"}}, {}, "set epsilon too"),
        ({"privacy": {"epsilon": 0}}, {}, "privacy.epsilon"),
    ],
)
def test_an_unsound_combination_is_refused_with_the_reason(first, second, reason):
    with pytest.raises(BadInput, match=reason):
        task(first, second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (PRIVATE, {"compression": {"codec": "tight"}}),
        (PRIVATE, {"merge": {"rule": "median", "quorum": 1}, "method": {"proximal": 0.1}}),
        (BY_SITE, {"model": {"features": "relative"}}),
        (PRIVATE, {"model": {"features": "relative"}, "privacy": {"hide_healthy": False}}),
    ],
)
def test_a_sound_combination_survives_the_trip_to_a_gateway(first, second):
    sound = task(first, second)
    assert parse(Task, sound.model_dump_json(), "task") == sound


def test_a_budget_is_refused_where_no_gateway_would_keep_it():
    with pytest.raises(BadInput, match="your own clients"):
        parse(Task, {"name": "t", "model": {"kind": "tensors"}} | PRIVATE, "task")


def test_the_automatic_codec_is_held_to_what_is_sound_at_each_tier():
    robust_below = task({"merge": {"rule": "krum"}, "cloud_merge": {"rule": "slots"}})
    assert [may_sparsify(robust_below, tier) for tier in (False, True)] == [False, True]
    assert [may_compress(task(TRUSTING), tier) for tier in (False, True)] == [False, True]
