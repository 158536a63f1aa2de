import numpy as np
import pytest

from spanwise.analysis import events
from spanwise.analysis.trigger import Trigger
from spanwise.signals.types import Record

T = np.arange(20_000) / 50


def shaken(*bursts, start=0.0):
    """Quiet noise, with five seconds of a 4 Hz sine at each (time, size in g)."""
    g = 1e-4 * np.random.default_rng(0).normal(size=len(T))
    for at, size in bursts:
        g += size * np.sin(2 * np.pi * 4 * T) * (abs(T - at - 2.5) < 2.5)
    return Record(start, 50, ("deck",), ("g",), g[None])


def ended(news):
    return [event for event in news if event.over]


def test_traffic_is_counted_and_an_earthquake_is_extreme_within_two_seconds():
    lorry, quake = ended(Trigger().add(shaken((100, 0.01), (200, 0.5))))
    assert (lorry.start, lorry.end, lorry.extreme_at) == (100, 105, None)
    assert 200 < quake.extreme_at <= 202


def test_not_even_the_first_heavy_train_is_extreme_and_what_is_far_beyond_them_is():
    found = ended(Trigger().add(shaken(*((30 * k, 0.3) for k in range(1, 9)), (300, 1.2))))
    assert [bool(event.extreme_at) for event in found] == [False] * 8 + [True]


def test_after_a_day_a_train_like_one_seen_before_is_ordinary_and_a_small_earthquake_is_not():
    trigger = Trigger()
    trigger.add(shaken((100, 0.03)))
    trigger.watched_s = 86_400
    train, quake = ended(trigger.add(shaken((100, 0.035), (200, 0.08), start=86_400)))
    assert (train.extreme_at, bool(quake.extreme_at)) == (None, True)


def test_a_spike_a_step_and_a_gap_are_no_event():
    record = shaken()
    record.samples[0, 5000] = 16
    record.samples[0, 9020:] += 1
    record.samples[0, 12_000:13_000] = np.nan
    assert Trigger().add(record) == []


def test_events_do_not_depend_on_cuts_restarts_or_repeats():
    record, trigger, news = shaken((100, 0.01), (200, 0.5), start=1.7e9), Trigger(), []
    for start in record.start + np.arange(0, 400, 0.74):
        news += trigger.add(events.between(record, start, start + 0.74))
        trigger = Trigger.model_validate_json(trigger.model_dump_json())
    assert news == Trigger().add(record)
    assert trigger.add(events.between(record, 1.7e9, 1.7e9 + 300)) == []


def test_peak_velocity_is_that_of_a_known_wave_packet():
    velocity = 0.05 * np.exp(-((T - 100) ** 2) / 4) * np.cos(2 * np.pi * 2 * T)
    slope = np.fft.irfft(np.fft.rfft(velocity) * 2j * np.pi * np.fft.rfftfreq(len(T), 0.02))
    found = events.peaks(Record(0, 50, ("a",), ("cm/s2",), 100 * slope[None] + 981), 94, 106)["a"]
    assert (found.velocity_mm_s, found.dominant_hz) == pytest.approx((50, 2), rel=0.02)
    assert found.acceleration_ms2 == pytest.approx(abs(slope).max(), rel=1e-3)


def test_a_residual_offset_needs_readings_on_both_sides():
    values = 3 + 0.4 * (T > 102)
    assert events.residual_offset(T, values, 100, 105) == pytest.approx(0.4)
    assert events.residual_offset(T, values, 0, 105) is None
