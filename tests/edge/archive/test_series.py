import numpy as np
import pytest

from spanwise.errors import BadInput, NotFound
from spanwise_edge.archive import quota, rows, series, summaries
from spanwise_edge.archive.chunks import series_chunk
from support.sensors import T0, block, reading


def read(archive, channel, *args, **options):
    return series.read(archive, "bridge", channel, *args, **options)


def shake(archive, minutes):
    """Noise within 0.01 g at 50 Hz, with one sample of 1.5 g at 130 s."""
    samples = np.random.default_rng(0).uniform(-0.01, 0.01, 3000 * minutes)
    samples[130 * 50] = 1.5
    archive.add(
        block(t, samples[t * 50 : (t + 10) * 50], 50, unit="g") for t in range(0, 60 * minutes, 10)
    )
    return samples


def test_few_readings_come_back_as_they_were_sent(archive):
    archive.add(reading(t, v, "crack", "mm") for t, v in [(0, 0.5), (1, 0.6), (9000, 0.7)])
    found = read(archive, "crack", most=3)
    assert (found.unit, found.t.tolist()) == ("mm", [T0, T0 + 1, T0 + 9000])
    assert found.max == pytest.approx([0.5, 0.6, 0.7])
    assert archive.sent_unit("bridge", "crack") == "mm"
    assert [(s.units, s.sent_units) for s in archive.sensors()] == [(("m",), ("mm",))]
    assert read(archive, "crack", T0 + 1, T0 + 9000).mean == pytest.approx([0.6])
    assert read(archive, "crack", T0 + 9001).t.size == 0


def test_a_year_in_a_hundred_steps_loses_no_peak(archive):
    values = np.zeros(52_560)
    values[[777, 40_001]] = 9.5, -3
    t = T0 + 600.0 * np.arange(len(values))
    with archive.database.write() as db:
        archive.add_chunks(db, [series_chunk("bridge", "crack", "mm", t, values)])
    found = read(archive, "crack", most=100)
    assert len(found.t) == 100
    assert (found.max[1], found.min[76]) == pytest.approx((9.5, -3))
    assert found.mean @ found.count == pytest.approx(6.5)
    hourly = read(archive, "crack", T0, T0 + 7200, step_s=3600)
    assert (hourly.t.tolist(), hourly.count.tolist()) == ([T0, T0 + 3600], [6, 6])


def test_steps_from_the_summaries_of_rows_equal_those_of_the_readings(archive):
    rng = np.random.default_rng(0)
    pieces = [*np.split(T0 + np.arange(6000.0), 100), T0 + np.arange(1000.5, 1100), T0 + np.ones(2)]
    pieces.append(T0 + 6000 + np.array([0.0, 1, 1, 2]))  # of two at one time, the first counts
    chunks = [series_chunk("bridge", "crack", "m", t, rng.normal(size=len(t))) for t in pieces]
    with archive.database.write() as db:
        archive.add_chunks(db, chunks)
    archive.add([reading(3000.25, 9, "crack", "m"), reading(4000, 9, "crack", "m")])
    t, values = archive.readings("bridge", "crack", T0 + 130, T0 + 6500)
    steps = np.split(values, np.flatnonzero(np.diff(t // 500)) + 1)
    found = read(archive, "crack", T0 + 130, T0 + 6500, step_s=500)
    assert found.count.tolist() == list(map(len, steps))
    for name in ("min", "mean", "max"):
        assert getattr(found, name) == pytest.approx([getattr(each, name)() for each in steps])


def test_vibration_reads_alike_before_and_after_it_is_summarised_and_dropped(archive):
    by_minute = shake(archive, 70).reshape(70, -1)
    for change in (int, lambda: summaries.advance(archive.database), lambda: drop(archive)):
        change()
        found = read(archive, "deck/z", T0, T0 + 4200, step_s=60)
        assert found.unit == "g"
        assert found.max == pytest.approx(by_minute.max(axis=1), rel=1e-5)
        assert found.min == pytest.approx(by_minute.min(axis=1), rel=1e-5)
        assert found.mean == pytest.approx(by_minute.mean(axis=1), abs=1e-7)
        assert read(archive, "deck").max.max() == pytest.approx(1.5)
    assert archive.record("bridge", T0, T0 + 600) is None


def drop(archive):
    quota.enforce(archive.database, archive.counts()["used_bytes"] - 300_000)


def test_a_close_look_shows_the_samples(archive):
    samples = shake(archive, 3)
    found = read(archive, "deck/z", T0 + 129, T0 + 131)
    assert found.mean == pytest.approx(samples[129 * 50 : 131 * 50], rel=1e-6)


def test_a_late_block_joins_its_minute(archive):
    archive.add([block(30, [1.0] * 100)])
    summaries.advance(archive.database)
    archive.add([block(10, [4.0] * 200)])
    summaries.advance(archive.database)
    found = read(archive, "deck", step_s=60)
    assert (found.min[0], found.mean[0], found.max[0], found.count[0]) == (1, 3, 4, 300)


def test_a_wrong_channel_is_told_the_right_ones(archive):
    archive.add([block(0, np.zeros((2, 10)))])
    with pytest.raises(NotFound, match="deck/x, deck/y"):
        read(archive, "dek/x")
    with pytest.raises(BadInput, match="deck/x, deck/y"):
        read(archive, "deck")
    assert archive.sent_unit("bridge", "deck") is None


def test_compacted_readings_are_whole_and_still_known_as_repeats(archive):
    sent = [reading(60 * n, n % 7 / 10) for n in range(1500)]
    archive.add(sent)
    before = archive.counts()["used_bytes"]
    with archive.database.write() as db:
        assert rows.compact(db, 1, T0 + 1e6)
    assert archive.counts()["used_bytes"] < before - 1500 * 50
    assert archive.add(sent[100:110]) == []
    assert len(archive.add([reading(60 * 100, 55.0)])) == 1
    t, values = archive.readings("bridge", "air", T0, T0 + 1e6)
    assert list(zip(t, values, strict=True)) == [(m.value.t, m.value.value) for m in sent]


def test_a_removed_name_keeps_its_history_and_returns_when_it_sends(archive):
    archive.add([reading(0, 20)])
    with archive.database.write() as db:
        archive.remove_sensor(db, "bridge", "air")
        with pytest.raises(NotFound):
            archive.remove_sensor(db, "bridge", "air")
    assert archive.sensors() == []
    assert read(archive, "air").mean.tolist() == [20]
    archive.add([reading(60, 21)])
    assert [sensor.samples for sensor in archive.sensors()] == [2]
