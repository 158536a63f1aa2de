from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import signal

from spanwise.errors import BadInput
from spanwise.federation.tasks.response import ResponseModel
from spanwise.settings import parse
from spanwise.signals.resample import resample
from spanwise.signals.types import Record
from spanwise_edge.learning.models.examples import Case, Examples
from spanwise_edge.learning.models.network import outputs_of
from spanwise_edge.learning.models.response.kind import ResponseKind
from spanwise_edge.learning.models.response.network import with_moving_poles
from spanwise_edge.learning.training.site_model import Preparer
from spanwise_edge.learning.training.trainer import Descent, fit
from support.shaking import MODEL, RATE_HZ, burst, oscillator, quake


def cases(records, structure="a"):
    return [Case(id(r), None, str(id(r)), structure, lambda r=r: r) for r in records]


def learned(records, **changes):
    kind = ResponseKind(parse(ResponseModel, MODEL | changes, "test"))
    kind.fit_reference(cases(records))
    return kind


def predict(kind, record, structure="a"):
    outputs = outputs_of(kind.network(False), kind.inputs(kind.attach_reference(record, structure)))
    return kind.answer(outputs).response.samples[0]


def error(predicted, true):
    return np.linalg.norm(predicted[: len(true)] - true) / np.linalg.norm(true)


@pytest.fixture(scope="module")
def kind():
    return learned([quake(seed) for seed in range(4)])


def test_an_oscillator_is_identified_from_four_events(kind):
    new = quake(9)
    assert error(predict(kind, new), new.samples[1]) < 0.03


def test_the_same_motion_in_other_units_at_another_rate_with_gravity_gives_the_same(kind):
    new = quake(9)
    other = Record(0, RATE_HZ, ("base/ground",), ("gal",), 100 * new.samples[:1] + 981)
    assert error(predict(kind, resample(other, 200)), predict(kind, new)) < 0.01


def test_each_structure_of_a_gateway_has_its_own_filters():
    kind = learned([])
    kind.fit_reference(cases([quake(0), quake(1)]) + cases([quake(2, hz=5), quake(3, hz=5)], "b"))
    assert error(predict(kind, quake(9), "b"), quake(9, hz=5).samples[1]) < 0.05
    assert error(predict(kind, quake(9), "a"), quake(9).samples[1]) < 0.05
    with pytest.raises(BadInput, match="not yet learned from a whole event of 'c'"):
        predict(kind, quake(9), "c")


def test_a_past_event_is_predicted_from_the_others_alone():
    odd = quake(1, hz=5)
    assert (
        error(predict(learned([quake(0), quake(2), quake(3), odd]), odd), quake(1).samples[1]) < 0.2
    )


def test_inputs_are_ranked_by_the_variance_that_they_explain():
    def event(seed):
        drives = [burst(seed), burst(seed + 50), burst(seed + 100)]
        roof = oscillator(2 * drives[1] + drives[2])
        return Record(0, RATE_HZ, (*"abc", "roof"), ("m/s2",) * 4, np.stack([*drives, roof]))

    kind = learned([event(seed) for seed in range(12)], inputs=list("abc"), memory_s=2)
    assert kind.history("a").worth == pytest.approx([0, 4 / 5, 1 / 5], abs=0.15)


def test_no_input_adds_more_than_all_of_the_variance():
    """Without the ground, the bystander predicts each event from one in which it had the other
    sign, and so does worse than predicting nothing. That must not count for the ground."""

    def event(seed):
        ground = burst(seed)
        samples = np.stack([ground, (-1) ** seed * ground, oscillator(ground)])
        return Record(0, RATE_HZ, ("a", "b", "roof"), ("m/s2",) * 3, samples)

    kind = learned([event(seed) for seed in range(4)], inputs=list("ab"), memory_s=2)
    assert 0.9 < kind.history("a").worth[0] <= 1


def test_moving_the_poles_matches_a_first_order_recursion():
    rng = np.random.default_rng(0)
    pole, x = -0.3 + 0.5j, rng.standard_normal(700)
    shifts = 0.02 * rng.random(700) + 0.1j * rng.random(700)
    expected, state = [], 0
    for value, shift in zip(x, shifts, strict=True):
        state = state * np.exp(pole - shift) + value
        expected.append(state)
    filters = np.r_[np.zeros(5), np.exp(pole * np.arange(95))]
    found = with_moving_poles(*map(torch.tensor, (filters[None], x[None], shifts)), lead=5)
    assert found.numpy() == pytest.approx(np.array(expected), abs=1e-8)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_the_extractor_learns_softening_that_the_linear_path_misses(cell):
    def softening(seed, peak):
        return quake(seed, peak, hz=3 - 0.1 * peak)

    torch.manual_seed(0)
    train = [softening(seed, peak) for seed, peak in enumerate([0.2, 0.3, 0.5, 2, 2.5, 3])]
    kind = learned(train, cell=cell)
    network = kind.network(False)
    rows, test = (
        Examples.join(Preparer(kind, network).prepare(cases(records)))
        for records in (train, [softening(9, 2.7)])
    )

    def rmse():
        return kind.score(outputs_of(network, test.inputs), test).figures["rmse"]

    before = rmse()
    fit(Descent(kind, network, rows, replace(kind.recipe(), epochs=12, batch_size=6), 0), 0)
    assert rmse() < 0.8 * before


def test_figures_are_the_median_r2_and_the_rmse_of_all_samples_in_the_output_unit():
    kind = learned([], outputs=[{"name": "roof", "unit": "g", "strong": 2, "limit": 1.5}])
    measured = torch.tensor([1.0, -1, 1, -1, torch.nan]).expand(3, 1, 5)
    predicted = measured.nan_to_num(7) * torch.tensor([1, 0.5, 0]).view(3, 1, 1)
    examples = Examples(predicted, measured, np.arange(3), np.arange(3))
    figures = kind.score(predicted, examples).figures
    assert figures["r2"] == pytest.approx(0.75)
    assert figures["rmse"] == pytest.approx(((0 + 1 + 4) / 3) ** 0.5)
    assert (figures["warnings_right"], figures["missed"]) == (pytest.approx(1 / 3), 2)


def test_a_static_load_is_measured_from_its_start_and_not_its_mean():
    def crossing(seed):
        load = np.pad(signal.windows.hann(200 + 40 * seed), (100, 300 - 40 * seed))
        return Record(0, RATE_HZ, ("axle", "gauge"), ("kN", "ue"), np.stack([load, 40 + 3 * load]))

    kind = learned(
        [crossing(seed) for seed in range(4)],
        inputs=[{"name": "axle", "unit": "kN", "strong": 1}],
        outputs=[{"name": "gauge", "unit": "ue", "strong": 3}],
    )
    assert predict(kind, crossing(5)).max() == pytest.approx(3, rel=0.03)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"units": ("mm", "m/s2")}, "ground is in mm"),
        ({"channels": ("a/ground", "b/ground")}, "could be a/ground or b/ground"),
        ({"channels": ("x", "y")}, "no data for 'ground'"),
        ({"samples": np.ones((2, 4))}, "lasts 0.08 s"),
        ({"samples": np.where(np.arange(100) < 50, np.nan, np.ones((2, 100)))}, "50% of ground"),
    ],
)
def test_an_unusable_motion_is_refused_with_its_cause(kind, changes, message):
    with pytest.raises(BadInput, match=message):
        predict(kind, replace(quake(9), **changes))
