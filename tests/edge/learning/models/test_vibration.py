from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.signal import periodogram

from spanwise.errors import BadInput
from spanwise.signals.types import Measurement
from spanwise.signals.values import Label
from spanwise_edge.archive import Archive
from spanwise_edge.learning.models.vibration import kind
from spanwise_edge.learning.models.vibration.kind import VibrationKind
from spanwise_edge.schema import open_database
from support.ringing import ringing, ringing_task
from support.sensors import T0, block, tone


def settings(**changes):
    return ringing_task(model=changes).model


def windows_assessed(blocks, archive=None, **changes):
    """The start, in seconds, and the number of whole channels of each."""
    kind, archive = VibrationKind(settings(**changes)), archive or Archive(open_database(None))
    return [
        (round(subject.t - T0, 1), int(np.isfinite(subject.value.samples).all(axis=1).sum()))
        for one in blocks
        for subject in kind.subjects(archive, archive.add([one]))
    ]


def sent(at_s, seconds, sensor="deck", rate_hz=100.0):
    return block(at_s, tone(8, seconds, rate_hz, at_s), rate_hz, sensor)


def test_bands_one_line_wide_are_scipys_periodogram():
    record = ringing(8, 0)
    *shape, level = kind.spectral_features(record, settings(bands=256))[0]
    power = periodogram(record.samples[0], 50, np.hanning(200))[1][1 : len(shape) + 1]
    assert np.add(shape, level) == pytest.approx(np.log10(power / 2), abs=1e-4)


def test_the_same_motion_in_any_unit_gives_the_same_features():
    record = ringing(8, 0)
    for unit, size in (("g", 9.80665), ("gal", 0.01)):
        other = replace(record, units=(unit,), samples=record.samples / size)
        expected = kind.spectral_features(record, settings())
        assert kind.spectral_features(other, settings()) == pytest.approx(expected, abs=1e-4)


def test_a_tone_falls_in_the_same_band_at_any_rate():
    records = [block(0, tone(8, 4, rate), rate).value for rate in (50, 64, 333)]
    assert len({kind.spectral_features(r, settings())[0, :-1].argmax() for r in records}) == 1


def test_a_gap_costs_only_its_windows_and_a_dead_channel_only_itself():
    record = ringing(8, 0, seconds=12, channels=2)
    alone = replace(record, channels=("a0",), units=("m/s2",), samples=record.samples[:1].copy())
    record.samples[1], record.samples[0, 10] = 0, np.nan
    assert np.array_equal(
        kind.spectral_features(record, settings()), kind.spectral_features(alone, settings())[1:]
    )


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (ringing(8, 0, seconds=2, channels=2), "lasts 2 s"),
        (ringing(8, 0, rate_hz=25), "under twice max_hz"),
        (ringing(8, 0, channels=3), "has 3 channels"),
    ],
)
def test_a_record_that_does_not_fit_is_refused_with_the_cause(record, cause):
    with pytest.raises(BadInput, match=cause):
        kind.spectral_features(record, settings(channels=2))


def test_normal_odds_turn_a_doubtful_alarm_into_none():
    outputs = torch.tensor([[0.3, 0.6, 0.1]]).log()
    assert VibrationKind(settings()).answer(outputs).label == "loose"
    answer = VibrationKind(settings(normal_odds=3)).answer(outputs)
    assert (answer.label, answer.scores["healthy"]) == ("healthy", pytest.approx(0.9 / 1.6))


def test_a_stream_is_assessed_once_a_window():
    assert windows_assessed([sent(at, 1) for at in range(13)]) == [(0, 1), (4, 1), (8, 1)]


@pytest.mark.parametrize(
    ("seconds", "lag_s", "rate_hz"), [(1, 0, 100), (4, 0, 100), (1, 0.3, 100), (1, 0, 64)]
)
def test_a_window_waits_for_every_sensor(seconds, lag_s, rate_hz):
    blocks = [
        one
        for at in range(0, 24, seconds)
        for one in (sent(at, seconds), sent(at + lag_s, seconds, "pier", rate_hz))
    ]
    found = windows_assessed(blocks)[1:]  # the first may come before the pier is known
    assert len(found) >= 4
    assert {channels for _, channels in found} == {2}


def test_a_sensor_that_falls_silent_holds_assessment_up_for_two_windows_at_most():
    found = windows_assessed([sent(0, 4, "pier"), *(sent(at, 1) for at in range(18))])
    assert found[-2:] == [(9, 1), (13, 1)]


def test_other_sensors_are_ignored_when_the_model_names_its_own():
    blocks = [sent(0, 4, "fan"), sent(0, 4), sent(4, 4, "fan")]
    assert windows_assessed(blocks, sensors=["deck"]) == [(0, 1)]


def test_a_range_that_is_labelled_again_is_the_same_recording_and_so_is_not_paid_for_twice():
    archive, recordings = Archive(open_database(None)), []
    for start, label in ((T0, "loose"), (T0 + 8, "loose"), (T0, "healthy"), (T0 + 8, "loose")):
        with archive.database.write() as db:
            about = Label(task="t", label=label, start=start, end=start + 8)
            label_id = archive.add_label(db, "bridge", about)
        recordings += [case.recording for case in VibrationKind(settings()).cases(archive, "t")]
        with archive.database.write() as db:
            archive.withdraw_label(db, label_id)
    assert recordings[:2] == recordings[2:] and recordings[0] != recordings[1]


def test_a_long_label_is_read_in_pieces_that_stay_together():
    archive = Archive(open_database(None))
    archive.add([Measurement("bridge", "deck", ringing(8, 0, seconds=96, start=T0))])
    with archive.database.write() as db:
        archive.add_label(db, "bridge", Label(task="t", label="loose", start=T0, end=T0 + 96))
    found = VibrationKind(settings()).cases(archive, "t")
    assert [case.read().start - T0 for case in found] == [0, 32, 64]
    assert len({case.group for case in found}) == 1
