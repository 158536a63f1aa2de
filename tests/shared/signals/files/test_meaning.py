"""What a table's columns mean: what its header states, and what the options overrule."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from spanwise.errors import BadInput
from spanwise.signals.files import Options, read_blocks, read_record

START = datetime(2026, 5, 19, 9, 30, tzinfo=UTC)
T0 = START.timestamp()


@pytest.fixture
def notices():
    return []


@pytest.fixture
def read(tmp_path, notices):
    """Return the blocks of a table by channel name. `row` gives the text of row `i`."""

    def read(header, row, count=40, **options):
        path = tmp_path / "log.csv"
        lines = [*([header] if header else []), *map(row, range(count))]
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")
        blocks = read_blocks(path, Options(**options), notices.append)
        return {name: block for block in blocks for name in block.channels}

    return read


def stamp(seconds, style="%Y-%m-%d %H:%M:%S"):
    return f"{START + timedelta(seconds=seconds):{style}}"


def test_a_label_before_the_titles_shifts_no_column(read):
    header = ";Start_time, 2026-05-19, 09:30:00.000\n;SampleRate, 50,Hz\n;Headers, time,Ax,Ay"
    block = read(header, lambda i: f"{i / 50},{i % 3},7")["Ax"]
    assert (block.channels, block.rate_hz, block.t[0]) == (("Ax", "Ay"), 50, T0)
    assert block.samples[:, 2].tolist() == [2, 7]


@pytest.mark.parametrize(
    ("header", "row", "columns"),
    [
        ("time,a", lambda i: f"{i + 1},{i / 10},{i % 3}", "-,time,a"),
        ("Rate: 10 Hz\nscale 2", lambda i: f"{i % 3} {i % 5} {i % 7}", "a,-,-"),
        ("the north pier in May 2026 again", lambda i: f"{i % 3} {i % 5} {i % 7}", "a,-,-"),
    ],
)
def test_titles_that_do_not_fit_the_columns_are_refused(read, header, row, columns):
    with pytest.raises(BadInput, match="--columns"):
        read(header, row, rate_hz=10)
    (block,) = read(header, row, rate_hz=10, columns=columns).values()
    assert block.samples[0, :4].tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize(
    ("title", "label"), [("sensor", "S{}"), ("where", "S{}"), ("node id", "{}")]
)
def test_sensors_in_rows_are_never_merged(read, title, label):
    def row(i):
        return f"{stamp(i // 3 * 600 + i % 3 * 2)},{label.format(i % 3)},{400 * (i % 3 + 1)}"

    with pytest.raises(BadInput, match=f"--sensor-column '{title}'"):
        read(f"time,{title},strain", row)
    found = read(f"time,{title},strain", row, sensor_column=title)
    assert {name: (b.samples.mean(), b.rate_hz) for name, b in found.items()} == {
        f"{label.format(n)} strain": (400 * (n + 1), 1 / 600) for n in range(3)
    }


def test_a_second_sensor_far_down_the_file_is_not_merged(read):
    with pytest.raises(BadInput, match="--sensor-column"):
        read("time (s),tag,z", lambda i: f"{i % 900},d{i // 900},0.5", 1000)


def test_a_slowly_rising_t_is_a_channel(read):
    assert list(read("time (s),z,T", lambda i: f"{i / 100},1,{21 + i // 10}")) == ["z", "T"]
    assert list(read("T,z", lambda i: f"{21 + i // 10},1", rate_hz=100)) == ["T", "z"]


def test_every_column_that_is_left_out_is_named(read, notices):
    header = "timestamp,record,elapsed (s),note,z"
    assert list(read(header, lambda i: f"{stamp(i)},{i},{i},ok,0.5")) == ["z"]
    left_out = [notice.split("'")[1] for notice in notices if "left out" in notice]
    assert left_out == ["record", "elapsed", "note"]


def test_a_channel_in_every_fourth_row_has_its_own_rate(read, tmp_path):
    found = read("time (s),fast,slow", lambda i: f"{i / 128},1,{'' if i % 4 else i}")
    assert (found["fast"].rate_hz, found["slow"].rate_hz) == (128, 32)
    assert_array_equal(found["slow"].samples, [np.arange(0, 40, 4)])
    with pytest.raises(BadInput, match="128 Hz and at 32 Hz"):
        read_record(tmp_path / "log.csv")


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("time 1 (s),a,time 2 (s),b", lambda i: f"{i / 100},1,{i / 50},2"),
        ("t,a,t,b", lambda i: f"{i / 100},1,{i / 50},2"),
        ("a,time a (s),b,time b (ms)", lambda i: f"1,{i / 100},2,{i * 20}"),
    ],
)
def test_each_channel_keeps_its_own_time_column(read, header, row):
    assert {name: b.rate_hz for name, b in read(header, row).items()} == {"a": 100, "b": 50}


def test_the_user_may_choose_the_clock_or_have_none(read):
    table = ("time (s),tick,z", lambda i: f"{i},{i * 20},0.5")
    assert read(*table, time_column="tick", time_unit="ms")["z"].rate_hz == 50
    assert read(*table, time_column="none", rate_hz=7)["z"].t[7] == 1
    with pytest.raises(BadInput, match="no column 'tock'"):
        read(*table, time_column="tock")


@pytest.mark.parametrize("uptime_ns", [3 * 10**13, 1_234_567 * 10**9, 1_780_000 * 10**9])
def test_time_since_boot_is_never_taken_for_a_date(read, uptime_ns):
    table = ("timestamp,x", lambda i: f"{uptime_ns + i * 10**7},0.5")
    with pytest.raises(BadInput, match="--time-unit"):
        read(*table)
    for options in ({"rate_hz": 100}, {"time_unit": "ns"}):
        block = read(*table, **options)["x"]
        assert (block.dated, block.rate_hz) == (False, 100)


def test_labviews_seconds_count_from_1904(read):
    assert read("time,x", lambda i: f"{3_862_027_800 + i},0.5")["x"].t[0] == T0


@pytest.mark.parametrize(
    ("header", "hours"),
    [
        ('"Timezone","Australia/Perth"\ntime,z', 8),
        ("# time_zone: UTC+05:30\ntime,z", 5.5),
        ('"Date Time, GMT-05:00",z', -5),
        ("time (UTC+8),z", 8),
    ],
)
def test_a_stated_zone_is_believed_and_the_option_overrules_it(read, notices, header, hours):
    table = (header, lambda i: f"{stamp(i)},0.5")
    assert read(*table)["z"].t[0] == T0 - hours * 3600
    assert read(*table, time_zone="UTC")["z"].t[0] == T0
    assert not notices


@pytest.mark.parametrize("zone", ["Local", "-300"])
def test_a_stated_zone_that_is_unknown_needs_the_option(read, zone):
    with pytest.raises(BadInput, match=f"'{zone}'.*--time-zone"):
        read(f"Time zone,{zone}\ntime,z", lambda i: f"{stamp(i)},0.5")


def test_a_zone_that_a_title_abbreviates_is_not_taken_for_utc(read):
    table = ("Timestamp (AEST),z", lambda i: f"{stamp(i)},0.5")
    with pytest.raises(BadInput, match=r"'AEST'.*--time-zone"):
        read(*table)
    assert read(*table, time_zone="Australia/Brisbane")["z"].t[0] == T0 - 10 * 3600


@pytest.mark.parametrize("line", ["# NoData = -7777", "Missing data code,-7777"])
def test_a_stated_mark_is_no_value(read, line):
    block = read(f"{line}\ntime,z", lambda i: f"{stamp(i)},{-7777 if i == 4 else 0.5}")["z"]
    assert np.flatnonzero(np.isnan(block.samples)).tolist() == [4]


def test_rows_from_before_a_column_was_added_are_not_dropped(read):
    def row(i):
        return f"{stamp(i)},0.5" if i < 10 else "time,b,a" if i == 10 else f"{stamp(i)},7,0.5"

    with pytest.raises(BadInput, match="columns change at line 13"):
        read("time,a", row)


@pytest.mark.parametrize(
    ("header", "date", "day"),
    [
        ("time,z", "05/19/26", 19),
        ("DateTimeFormat,MM/DD/YY h:mm\ntime,z", "05/04/26", 4),
        ("time (dd/mm/yyyy),z", "04/05/2026", 4),
    ],
)
def test_a_date_order_is_stated_or_the_only_one_possible(read, header, date, day):
    block = read(header, lambda i: f"{date} 09:30:{i:02},0.5")["z"]
    assert block.t[0] == START.replace(day=day).timestamp()


@pytest.mark.parametrize(
    "line", ["Sample rate: 200", "# fs = 0.2 kHz", "SAMPLING_INTERVAL_S: 0.005", "dt (ms),5"]
)
def test_a_stated_rate_is_believed_and_the_option_overrules_it(read, line):
    table = (f"{line}\na,b", lambda i: f"0.5,{i % 3}")
    assert (read(*table)["a"].rate_hz, read(*table, rate_hz=50)["a"].rate_hz) == (200, 50)


def test_a_stated_start_dates_an_elapsed_clock(read):
    header = "Start date: 5/19/2026\nStart time: 09:30:00.000\nTime\tz\ns\tg"
    block = read(header, lambda i: f"{i / 100}\t0.5")["z"]
    assert (block.dated, block.t[0]) == (True, T0)


def test_titles_are_not_statements_nor_statements_titles(read):
    assert read("timezone,time,z", lambda i: f"UTC,{stamp(i)},0.5")["z"].t[0] == T0
    assert list(read("Sample rate: 100\nOperator: none", lambda i: f"{i * 3 % 7}")) == ["column 1"]


def test_a_remark_in_brackets_is_no_unit(read):
    assert read('time,"air, °C (S/N: 12)"', lambda i: f"{i},0.5")["air"].units == ("°C",)


def test_a_row_of_details_under_the_units_is_not_the_titles(read):
    block = read("TIMESTAMP,a,b\nTS,mm,degC\n,Avg,Smp", lambda i: f"{stamp(i)},0.5,2")["a"]
    assert (block.channels, block.units) == (("a", "b"), ("mm", "degC"))


def test_times_need_no_padding(read):
    block = read("time,z", lambda i: f"2026-5-19 9:30:{i / 100:.3f},0.5")["z"]
    assert (block.t[0], block.rate_hz) == (T0, 100)


def test_year_day_and_hhmm_need_no_titles(read):
    found = read("", lambda i: f"LC2,{stamp(3600 * i, '%Y,%j,%H%M')},0,8501.5")
    assert_allclose(found.pop("column 6").t, T0 + 3600 * np.arange(40), rtol=0)
    assert not found


def test_a_title_in_brackets_is_no_row_of_units(read):
    block = read("Project,Test bridge\n[time],deck", lambda i: f"{stamp(i)},0.5")["deck"]
    assert block.units == ("",)


def test_letters_of_axes_are_not_units_but_volts_and_amperes_are(read):
    header = "time,tilt (A),pier (N),pier (E),pier (V),supply (V),supply (A),load (N)"
    block = read(header, lambda i: f"{i},1,1,1,1,1,1,1")["tilt (A)"]
    assert block.units == ("", "", "", "", "V", "A", "N")


@pytest.mark.parametrize(
    ("unit", "mark"), [("um/m", -9999), ("um/m", -999999), ("mm", -888.888), ("degC", -99)]
)
def test_a_mark_for_no_value_is_no_measurement(read, notices, unit, mark):
    table = (f"time (s),z ({unit})", lambda i: f"{i},{mark if i == 3 else 20}")
    assert np.isnan(read(*table)["z"].samples[0]).nonzero()[0].tolist() == [3]
    assert [f"{mark} in 'z'" in notice for notice in notices] == [True]
    assert read(*table, missing=np.nan)["z"].samples[0, 3] == mark


def test_a_gauge_that_passes_through_a_mark_keeps_its_reading(read):
    assert read("time (s),z", lambda i: f"{i},{-9990 - i * 3}")["z"].samples[0, 3] == -9999


def test_a_point_that_may_mark_thousands_is_named(read, notices):
    table = ("time (s);load", lambda i: f"{i};{'1.234' if i % 2 else 987}")
    assert read(*table)["load"].samples[0, 1] == 1.234
    assert ["--decimal" in notice for notice in notices] == [True]
    assert read(*table, decimal=",")["load"].samples[0, 1] == 1234
