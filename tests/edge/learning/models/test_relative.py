from dataclasses import replace

import numpy as np
import pytest

from spanwise.errors import BadInput
from spanwise.signals.types import Measurement
from spanwise.signals.values import Label
from spanwise_edge.archive import Archive
from spanwise_edge.learning.models.vibration.kind import VibrationKind
from spanwise_edge.learning.models.vibration.references import Reference
from spanwise_edge.learning.models.vibration.resonances import COUNT, Measured, departures
from spanwise_edge.learning.predictor import Predictor
from spanwise_edge.learning.training.worker import ArchiveSource
from spanwise_edge.schema import open_database
from spanwise_sim.physics.structure import deck, shear_building
from spanwise_sim.physics.vibration import Exposure
from spanwise_sim.physics.vibration import Vibration as Motion
from support.fleet import gateway
from support.ringing import cases, learning_fleet, ringing, ringing_task, rounds, serving
from support.sensors import T0

MODES_HZ = np.array([3.0, 7.0, 13.0])
SECONDS = 40


def record(seed, factor=1.0, **options):
    return ringing(factor * MODES_HZ, seed, **({"seconds": SECONDS, "channels": 3} | options))


def healthy(**options):
    return [record(n, factor, **options) for n, factor in enumerate(np.linspace(0.96, 1.04, 10))]


def test_a_reference_finds_the_modes_through_changes_of_temperature():
    reference = Reference.learn(healthy(), 20)
    assert np.exp(reference.peaks) == pytest.approx(MODES_HZ, rel=0.015)
    coldest = np.exp(reference.healthy.log_hz[-1])
    assert coldest == pytest.approx(1.04 * MODES_HZ, rel=0.015)


def test_features_have_no_unit_of_time_or_amplitude():
    def features(faster, louder):
        records = [
            replace(r, rate_hz=faster * r.rate_hz, samples=louder * r.samples)
            for r in [*healthy(), record(99, 0.9, bend=0.2)]
        ]
        return Reference.learn(records[:-1], 1e6).features(records[-1])

    assert features(7, 1e-4) == pytest.approx(features(1, 1), abs=1e-3)


def test_a_record_is_never_measured_against_itself():
    records = healthy()
    reference = Reference.learn(records, 20)
    rest = Measured(*(values[1:] for values in reference.healthy))
    first = Measured(*(values[0] for values in reference.healthy))
    assert reference.features(records[0]) == pytest.approx(
        departures(first, rest, np.ones(3, bool))
    )


def test_the_errors_that_a_spectrum_implies_are_near_the_scatter_of_many_records():
    structure = deck([30], 4e10, 1e4, [0.15, 0.4, 0.6, 0.75])
    motion = Motion(structure, Exposure(), 100, np.random.default_rng(0))
    like = ringing(1, 0, 1, 100, 4)
    records = [replace(like, samples=motion.block(SECONDS * 100)) for _ in range(40)]
    found = Reference.learn(records, 40).healthy
    turns = 1 - np.einsum("rmc,smc->rsm", found.shapes, found.shapes) ** 2
    for scatter, implied in (
        (found.log_hz.std(axis=0), found.frequency_stderr),
        (np.sqrt(turns.mean(axis=(0, 1)) / 2), found.shape_stderr),
    ):
        assert 0.5 < np.median(scatter / np.sqrt(np.mean(implied**2, axis=0))) < 2.5


@pytest.mark.parametrize("channels", [1, 2, 12])
def test_any_number_of_channels_gives_the_same_list_of_features(channels):
    found = Reference.learn(healthy(channels=channels), 20).features(record(99, channels=channels))
    assert found.shape == (COUNT,)
    assert np.isfinite(found).all()


def test_a_dead_channel_does_not_pass_for_a_changed_shape():
    reference, whole = Reference.learn(healthy(channels=4), 20), record(99, channels=4)
    holed = replace(whole, samples=whole.samples * [[1], [np.nan], [1], [1]])
    bent = record(99, channels=4, bend=0.2)
    turn = [reference.features(one)[0] for one in (whole, holed, bent)]
    assert max(turn[:2]) < 1.2 < 2 < turn[2]


def test_too_few_healthy_records_are_refused():
    with pytest.raises(BadInput, match="needs 3 sound healthy records, and has 2"):
        Reference.learn(healthy()[:2], 20)


@pytest.mark.parametrize(("count", "assessed"), [(7, 0), (8, 1)])
def test_a_structure_is_assessed_live_once_it_has_eight_healthy_records(count, assessed):
    kind = VibrationKind(ringing_task(model={"features": "relative"}).model)
    kind.fit_reference(cases("bridge", {"healthy": count}))
    archive = Archive(open_database(None))
    arrived = archive.add([Measurement("bridge", "deck", ringing(12, 0, start=T0))])
    assert len(list(kind.subjects(archive, arrived))) == assessed


def test_what_bridges_learn_finds_damage_in_a_building_that_has_only_healthy_labels():
    sites = {
        "short": (deck([30], 4e10, 1e4, [0.15, 0.4, 0.75]), 100, "quarter"),
        "long": (deck([40, 55, 38], 9e10, 1.5e4, [0.1, 0.3, 0.45, 0.6, 0.9]), 50, "middle"),
        "building": (shear_building(8, 3e5, 6e8, channels=4), 40, "lower"),
    }
    model = {"labels": ["healthy", "damaged"], "features": "relative", "window_s": SECONDS}
    task = ringing_task(model=model | {"max_hz": 40})
    random = np.random.default_rng(0)

    def shaken(name, number, label):
        structure, rate_hz, zone = sites[name]
        damage = {zone: 0.3} if label == "damaged" else {}
        motion = Motion(structure, Exposure(), rate_hz, random)
        samples = motion.block(SECONDS * rate_hz, random.uniform(5, 25), damage)
        like = ringing(1, 0, 1, rate_hz, len(samples), start=T0 + 100 * number)
        return Measurement(name, "deck", replace(like, samples=samples))

    def source(node):
        archive = Archive(node.database)
        for number, label in enumerate(
            ["healthy"] * 10 + ["damaged"] * 6 * (node.name != "building")
        ):
            (one,) = archive.add([shaken(node.name, number, label)])
            about = Label(task="t", label=label, start=one.value.start, end=one.value.end)
            with node.database.write() as db:
                archive.add_label(db, node.name, about)
        return ArchiveSource(archive, VibrationKind(task.model), "t")

    fleet = learning_fleet(task, dict.fromkeys(sites, source))
    latest = rounds(fleet, 8)
    archive = Archive(gateway(fleet, "building").database)
    predictor, truth = Predictor(serving(fleet, "building")[1]), ["healthy", "damaged"] * 4
    said = [
        predictor.predict(subject.value, subject.structure).label
        for number, label in enumerate(truth, 100)
        for subject in predictor.kind.subjects(
            archive, archive.add([shaken("building", number, label)])
        )
    ]
    assert said == truth
    with pytest.raises(BadInput, match="only that structure's gateway"):
        Predictor(latest).predict(record(0))
