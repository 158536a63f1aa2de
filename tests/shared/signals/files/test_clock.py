from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from spanwise.errors import BadInput
from spanwise.signals.files import Options, read_blocks, read_record, read_records, source

START = datetime(2027, 4, 13, 13, 30, tzinfo=UTC)
HOURS = [START + timedelta(hours=hour) for hour in range(14)]


@pytest.fixture
def log(tmp_path):
    def log(times, title="time"):
        path = tmp_path / "log.csv"
        rows = "".join(f"{time};{index}.5\n" for index, time in enumerate(times))
        path.write_text(f"{title};z (mm)\n{rows}", encoding="utf-8")
        return path

    return log


def times(path, **options):
    return np.hstack([block.t for block in read_blocks(path, Options(**options))])


@pytest.mark.parametrize(
    "style",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M",
        "%Y/%m/%d %H:%M:%S.%f",
        "%d.%m.%Y %H:%M:%S,000",
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%d-%b-%y %H:%M",
        "%B %d, %Y %H:%M UTC",
        "%Y%m%d%H%M%S",
    ],
)
def test_dates_read_in_each_style(log, style):
    assert times(log(f"{t:{style}}" for t in HOURS)).tolist() == [t.timestamp() for t in HOURS]


def test_date_and_time_may_have_a_column_each(log):
    path = log((f"{t:%d.%m.%Y;%H:%M}" for t in HOURS), "Datum;Zeit")
    assert times(path).tolist() == [t.timestamp() for t in HOURS]


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
def test_unix_times_read_at_each_scale(log, per_second):
    record = read_record(log(int(t.timestamp()) * per_second for t in HOURS))
    assert (record.start, record.rate_hz) == pytest.approx((START.timestamp(), 1 / 3600), abs=1e-6)


def test_a_spreadsheets_day_numbers_are_dates(log):
    assert times(log([46388.5, 46388.75], "date"))[0] == 1_798_804_800  # 2027-01-01 12:00


def test_an_ambiguous_date_names_the_option(log):
    path = log(["03/04/2027 10:00", "03/04/2027 11:00"])
    with pytest.raises(BadInput, match=r"03/04/2027 is ambiguous.*--date-order"):
        times(path)
    assert times(path, date_order="dmy")[0] == datetime(2027, 4, 3, 10, tzinfo=UTC).timestamp()
    assert times(path, date_order="mdy")[0] == datetime(2027, 3, 4, 10, tzinfo=UTC).timestamp()


def test_a_date_far_down_the_file_settles_the_order(log, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_BYTES", 1000)
    hours = [datetime(2027, 4, 1, tzinfo=UTC) + timedelta(hours=hour) for hour in range(320)]
    path = log(f"{t:%m/%d/%Y %H:%M}" for t in hours)
    assert times(path).tolist() == [t.timestamp() for t in hours]


def test_the_hour_that_autumn_repeats_is_kept_twice(log):
    clocks = ["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"]
    t = times(log(f"2026-10-25 {clock}" for clock in clocks), time_zone="Europe/Berlin")
    assert t[0] == datetime(2026, 10, 24, 23, 30, tzinfo=UTC).timestamp()
    assert np.diff(t).tolist() == [1800] * 5


def test_a_time_of_day_runs_past_midnight(log):
    assert times(log(["23:59:58", "23:59:59", "00:00:00"])).tolist() == [86398, 86399, 86400]


def test_an_impossible_date_is_named(log):
    with pytest.raises(BadInput, match="2027-02-30"):
        times(log(["2027-02-27 10:00", "2027-02-28 10:00", "2027-02-30 10:00"]))


@pytest.mark.parametrize("rate_hz", [128, 256, 400, 31.25])
def test_stamps_rounded_to_milliseconds_give_the_true_rate_and_no_gaps(log, rate_hz):
    record = read_record(log(f"{index / rate_hz:.3f}" for index in range(3000)))
    assert record.rate_hz == rate_hz
    assert_array_equal(record.samples[0], np.arange(3000) + 0.5)


def test_stamps_in_whole_seconds_need_the_rate_and_keep_their_gaps(log):
    path = log(1_800_000_000 + second for second in [0] * 4 + [1] * 4 + [5] * 4)
    with pytest.raises(BadInput, match="--rate"):
        times(path)
    assert (times(path, rate_hz=4) - 1_800_000_000).tolist()[6:10] == [1.5, 1.75, 5, 5.25]


def test_a_rate_that_the_clock_contradicts_is_refused(log):
    with pytest.raises(BadInput, match="10 Hz, not 100 Hz"):
        times(log([0, 0.1, 0.2], "time (s)"), rate_hz=100)


def test_a_gap_splits_records_and_is_missing_on_the_grid(log):
    path = log([0, 1, 2, 5, 6])
    assert [(record.start, record.end) for record in read_records(path)] == [(0, 3), (5, 7)]
    assert_array_equal(read_record(path).samples, [[0.5, 1.5, 2.5, np.nan, np.nan, 3.5, 4.5]])


def test_rows_may_run_newest_first(log):
    assert read_record(log([3, 2, 1, 0])).samples.tolist() == [[3.5, 2.5, 1.5, 0.5]]


def test_a_change_of_rate_moves_no_sample_by_more_than_a_step(log):
    t = np.concatenate([np.arange(600) / 100, 6 + np.arange(400) / 128])
    records = list(read_records(log(t)))
    placed = np.hstack([r.start + np.arange(r.samples.shape[1]) / r.rate_hz for r in records])
    assert np.abs(placed - t).max() <= 0.0101


@pytest.mark.parametrize(("rate_hz", "style"), [(200, ".4g"), (1024, ".3f")])
def test_times_saved_with_too_few_digits_lose_no_sample(log, monkeypatch, rate_hz, style):
    monkeypatch.setattr(source, "CHUNK_BYTES", 60_000)
    record = read_record(log(f"{index / rate_hz:{style}}" for index in range(9000)))
    assert record.rate_hz == pytest.approx(rate_hz, rel=1e-3)
    assert_array_equal(record.samples[0], np.arange(9000) + 0.5)


def test_a_number_that_may_be_seconds_or_a_date_needs_a_title_or_a_rate(log):
    path = log(range(40_000, 40_100, 10), "timestamp")
    with pytest.raises(BadInput, match="--time-unit s or excel"):
        times(path)
    assert times(path, rate_hz=100)[0] == 40


def test_rows_written_twice_do_not_raise_the_rate(tmp_path):
    rows = [f"{index / 100},{index % 7}.5\n" * (1 + (index % 10 == 5)) for index in range(500)]
    (tmp_path / "a.csv").write_text("time,z\n" + "".join(rows))
    record = read_record(tmp_path / "a.csv")
    assert (record.rate_hz, record.samples.shape) == (100, (1, 500))


@pytest.mark.parametrize("rate_hz", [512, 640, 800, 960])
def test_a_rate_that_falls_between_the_stamps_milliseconds_is_found(tmp_path, rate_hz):
    path = tmp_path / "a.csv"
    path.write_text("time (s),a\n" + "".join(f"{i / rate_hz:.3f},{i % 7}\n" for i in range(6000)))
    record = read_record(path)
    assert (record.rate_hz, record.samples.shape) == (rate_hz, (1, 6000))


@pytest.mark.parametrize(
    ("title", "style"),
    [
        ("Year;Month;Day;Hour;Minute", "%Y;%-m;%-d;%-H;%-M"),
        ("Tag;Monat;Jahr;Stunde;Minute;Sekunde", "%d;%m;%Y;%H;%M;%S"),
        ("#YY;MM;DD;hh;mm", "%y;%m;%d;%H;%M"),
        ("year;month;day;time", "%Y;%m;%d;%H:%M"),
        ("date;hour;min", "%d.%m.%Y;%H;%M"),
        ("year;doy;hhmm", "%Y;%j;%H%M"),
        ("date;time", "%Y%m%d;%H:%M"),
        ("date;hhmmss", "%Y%m%d;%H%M%S"),
        ("date;hhmm", "%d.%m.%Y;%H%M"),
        ("date;time;half", "%m/%d/%Y;%I:%M;%p"),
        ("Year;Day;Hour_Minute", "%Y;%j;%H%M"),
        ("year;month;day;hour;timestamp", "%Y;%m;%d;%H;%Y-%m-%d %H:%M"),
    ],
)
def test_a_clock_may_have_a_column_for_each_part(log, title, style):
    path = log((f"{t:{style}}" for t in HOURS), title)
    assert read_record(path).channels == ("z",)
    assert times(path).tolist() == [t.timestamp() for t in HOURS]
    assert times(path, time_zone="Europe/Berlin")[0] == START.timestamp() - 7200


@pytest.mark.parametrize(("title", "style"), [("sec", "{}.{:03}"), ("sec;ms", "{};{}")])
def test_parts_keep_fractions_of_a_second(log, title, style):
    rows = (f"2027;4;13;13;30;{style.format(*divmod(5 * n, 1000))}" for n in range(3000))
    record = read_record(log(rows, f"year;month;day;hour;min;{title}"))
    assert (record.start, record.rate_hz) == (START.timestamp(), 200)
    assert_array_equal(record.samples[0], np.arange(3000) + 0.5)


@pytest.mark.parametrize("date", ["%Y%m%d", "%Y-%m-%d"])
def test_digits_beside_a_date_are_not_taken_for_seconds(log, date):
    path = log((f"{t:{date};%H%M}" for t in HOURS), "date;time")
    with pytest.raises(BadInput, match="hhmm or hhmmss"):
        times(path)
    assert times(path, columns="date,hhmm,z").tolist() == [t.timestamp() for t in HOURS]


def test_a_column_of_dates_never_counts_seconds(log):
    assert times(log([20270413, 20270414], "date"))[0] == START.timestamp() - 13.5 * 3600
    with pytest.raises(BadInput, match="no date"):
        times(log([2027.25, 2027.5, 2027.75], "date"))


def test_a_row_of_totals_does_not_hide_the_parts(log):
    path = log([*(f"{t:%Y;%m;%d;%H;%M}" for t in HOURS), "Total;56;185;161;420"], "yr;mo;dy;hr;mn")
    assert times(path).tolist() == [t.timestamp() for t in HOURS]


@pytest.mark.parametrize("measured", [("min", "max"), ("mm", "wind")])
def test_a_minimum_and_millimetres_are_not_minutes(log, measured):
    rows = (f"2027;4;13;{hour};{hour * 7 % 5};9" for hour in range(20))
    record = read_record(log(rows, ";".join(("year;month;day;hour", *measured))))
    assert (record.channels, record.rate_hz) == ((*measured, "z"), 1 / 3600)


@pytest.mark.parametrize(
    ("title", "rows", "named"),
    [
        ("year;month;day", ["2027;2;27", "2027;2;28", "2027;2;30"], "2027-02-30"),
        ("year;doy", ["2027;364", "2027;365", "2027;366"], "2027-00-366"),
    ],
)
def test_parts_that_make_no_date_are_named(log, title, rows, named):
    with pytest.raises(BadInput, match=named):
        times(log(rows, title))
