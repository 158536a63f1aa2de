"""Strong-motion records, general containers, and formats that are refused by name."""

import gzip
import wave
import zipfile
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pymseed
import pytest
import scipy.io
from nptdms import ChannelObject, TdmsWriter
from numpy.testing import assert_allclose, assert_array_equal

from spanwise.errors import BadInput
from spanwise.signals.files import Options, read_blocks, read_record
from spanwise.signals.inspection import inspect_blocks

START = datetime(2026, 5, 19, 9, 30, tzinfo=UTC)
T0 = START.timestamp()
VALUES = np.array([1.5, -122.25, -300.125, 4, 5, -6, 7, 8, 9, -10] * 10)


def fields(values, style, per_line=8):
    cells = [f"{value:{style}}" for value in values]
    return "".join("".join(cells[i : i + per_line]) + "\n" for i in range(0, len(cells), per_line))


KNET = """Origin Time       2026/05/19 18:29:50
Lat.              35.000
Long.             139.000
Depth. (km)       10
Mag.              4.0
Station Code      TST001
Station Lat.      35.1000
Station Long.     139.1000
Station Height(m) 10
Record Time       2026/05/19 18:30:15
Sampling Freq(Hz) 100Hz
Duration Time(s)  1
Dir.              E-W
Scale Factor      2000(gal)/16000
Max. Acc. (gal)   300.125
Last Correction   2026/05/19 18:00:00
Memo.
""" + fields(VALUES * 8, "9.0f")
V2 = (
    "Corrected accelerogram   12345-A       Chan  1:  90 Deg     from\n"
    "12345-A        Start time:  5/19/26, 09:30: 0.0 UTC (GPS)\n    1  100    1\n"
    "   100 points of accel data equally spaced at  .010 sec, in cm/sec2. (8f10.5)\n"
    + fields(VALUES, "10.5f")
    + "   100 points of veloc data equally spaced at  .010 sec, in cm/sec.  (8f10.5)\n"
    + fields(VALUES * 0, "10.5f")
    + "/&  ----------  End of data for channel  1  ----------\n"
)
SMC = (
    "2 CORRECTED ACCELEROGRAM\n"
    + "*\n" * 10
    + fields([-32768, 2026, 139, 9, 30, *[-32768] * 10, 1, 100, *[-32768] * 31], "10d")
    + fields([1.7e38, 100, *[1.7e38] * 48], "15.7E", 5)
    + "| a comment\n"
    + fields(VALUES, "10.5f")
)
ESM = (
    "EVENT_NAME: TEST\nDATE_TIME_FIRST_SAMPLE_YYYYMMDD_HHMMSS: 20260519_093000.000\n"
    "SAMPLING_INTERVAL_S: 0.010000\nNDATA: 100\nUNITS: cm/s^2\nUSER5: \n" + fields(VALUES, "f", 1)
)
SLIST = (
    "TIMESERIES XX_TEST__HNZ_R, 100 samples, 100 sps, 2026-05-19T09:30:00.000000, SLIST, FLOAT, g\n"
    + fields(VALUES, "12.4f", 6)
)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("text", "unit"),
    [(KNET, "gal"), (V2, "cm/s2"), (SMC, "cm/s2"), (ESM, "cm/s2"), (SLIST, "g")],
    ids=["K-NET", "V2", "SMC", "ESM", "SLIST"],
)
def test_a_strong_motion_record_is_one_dated_channel(tmp_path, text, unit, ending):
    (tmp_path / "record.txt").write_text(text, newline=ending)
    record = read_record(tmp_path / "record.txt")
    assert (record.start, record.rate_hz, record.units) == (T0, 100, (unit,))
    assert_allclose(record.samples, [VALUES])


def test_a_v2_file_may_hold_several_channels(tmp_path):
    (tmp_path / "a.v2").write_text(V2 + V2.replace("1:  90 Deg", "2:  Up").upper())
    assert read_record(tmp_path / "a.v2").channels == ("chan 1 90 Deg", "chan 2 UP")


def test_gzip_holds_any_format_and_errors_name_the_users_file(tmp_path):
    path = tmp_path / "a.smc.gz"
    path.write_bytes(gzip.compress(SMC.encode()))
    assert_allclose(read_record(path).samples, [VALUES])
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(BadInput, match=r"a\.smc\.gz: cannot unpack"):
        read_record(path)


@pytest.mark.parametrize("width", [2, 3])
def test_wav_gives_its_counts(tmp_path, width):
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((2, width, 500, 0, "NONE", ""))
        file.writeframes(
            b"".join(n.to_bytes(width, "little", signed=True) for n in (1, -9999, 3, 4))
        )
    record = read_record(tmp_path / "a.wav")
    assert (record.rate_hz, record.samples.tolist()) == (500, [[1, 3], [-9999, 4]])


@pytest.mark.parametrize("kind", [pa.timestamp("ms", "Asia/Tokyo"), pa.timestamp("ns")])
def test_parquet_keeps_its_times_and_units(tmp_path, kind):
    times = pa.array([START + timedelta(seconds=i / 10) for i in range(100)], kind)
    table = pa.table({"deck (g)": VALUES, "when": times, "tags": [[1]] * 100})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    record = read_record(tmp_path / "a.parquet")
    assert (record.start, record.rate_hz, record.units) == (T0, 10, ("g",))
    assert_array_equal(record.samples, [VALUES])


@pytest.mark.parametrize(
    ("head", "name"),
    [
        (b'"TOB1","1","CR1000"\r\n', "TOB.*CardConvert"),
        (b"\x89HDF\r\n", "HDF5"),
        (b"\x93NUMPY", "NumPy"),
        (b'[{"t": 1, "z": 2},\n', "JSON"),
        (b"Corrected acceleration    (Format v01.20 with 13 text lines)\n", "COSMOS"),
        (b"Uncorrected Accelerogram Data\n", "CSMIP V1"),
    ],
)
def test_another_format_is_refused_by_its_name(tmp_path, head, name):
    (tmp_path / "a.dat").write_bytes(head + b"1 2 3\n" * 20)
    with pytest.raises(BadInput, match=name):
        read_record(tmp_path / "a.dat", 100)


def test_sac_is_known_without_its_suffix(tmp_path):
    import obspy

    trace = obspy.Trace(VALUES, {"sampling_rate": 100, "starttime": T0})
    trace.write(str(tmp_path / "pier.HNZ"), "SAC")
    record = read_record(tmp_path / "pier.HNZ")
    assert (record.start, record.rate_hz) == (T0, 100)
    assert_array_equal(record.samples, [VALUES])


def test_a_zip_is_no_workbook(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", "t,z\n0,1\n")
    with pytest.raises(BadInput, match=r"zip archive.*unpack"):
        read_record(tmp_path / "a.zip")


def write_tdms(path, *segments):
    with TdmsWriter(path) as writer:
        for segment in segments:
            writer.write_segment([ChannelObject("g", *channel) for channel in segment])
    return path


def test_each_triggered_tdms_record_keeps_its_start(tmp_path):
    starts = [np.datetime64("2026-05-19T09:30:00") + seconds for seconds in (0, 1, 3600)]
    segments = ([("z", VALUES, {"wf_start_time": t, "wf_increment": 0.01})] for t in starts)
    blocks = read_blocks(write_tdms(tmp_path / "a.tdms", *segments))
    assert [(block.t[0] - T0, len(block.t)) for block in blocks] == [(0, 200), (3600, 100)]


def test_a_tdms_time_channel_may_carry_its_unit_and_t_may_be_a_temperature(tmp_path):
    channels = [("Time (ms)", np.arange(100.0) * 10), ("z", VALUES), ("T", VALUES * 0 + 20)]
    record = read_record(write_tdms(tmp_path / "a.tdms", channels))
    assert (record.channels, record.rate_hz) == (("z", "T"), 100)


def test_labviews_default_step_needs_the_rate(tmp_path):
    path = write_tdms(tmp_path / "a.tdms", [("z", VALUES, {"wf_increment": 1.0})])
    with pytest.raises(BadInput, match="--rate"):
        read_record(path)
    assert read_record(path, 100).rate_hz == 100


def test_each_mat_signal_takes_the_time_vector_named_for_it(tmp_path):
    t = np.arange(100.0)
    arrays = {"D_AI_1": VALUES, "D_time_AI_1": t / 100, "D_AI_2": VALUES, "D_time_AI_2": t / 50}
    scipy.io.savemat(tmp_path / "a.mat", arrays)
    rates = {block.channels: block.rate_hz for block in read_blocks(tmp_path / "a.mat")}
    assert rates == {("D_AI_1",): 100, ("D_AI_2",): 50}


def test_an_lvm_file_may_be_separated_by_commas(tmp_path):
    (tmp_path / "a.lvm").write_text(
        "LabVIEW Measurement,\nSeparator,Comma\nX_Columns,One\n***End_of_Header***,\n,\n"
        "Channels,1,\nDelta_X,0.5,\n***End_of_Header***,,\nX_Value,z,Comment\n0,1.5\n0.5,2.5\n"
    )
    record = read_record(tmp_path / "a.lvm")
    assert (record.rate_hz, record.samples.tolist()) == (2, [[1.5, 2.5]])


@pytest.mark.parametrize(("starts", "gaps"), [([1330, 0], 1), ([0, 20, 10, 10], 0)])
def test_miniseed_records_may_be_out_of_order(tmp_path, starts, gaps):
    content = b""
    for start in starts:
        traces = pymseed.MS3TraceList()
        traces.add_data("FDSN:XX_P__H_N_Z", [start] * 100, "i", 10.0, starttime_seconds=T0 + start)
        traces.to_file(tmp_path / "part", overwrite=True)
        content += (tmp_path / "part").read_bytes()
    (tmp_path / "a.mseed").write_bytes(content)
    (channel,) = inspect_blocks(read_blocks(tmp_path / "a.mseed")).summary()["channels"]
    assert (channel["gaps"], channel["samples"]) == (gaps, 100 * len(set(starts)))


def test_toa5_has_two_marks_for_nan_and_7999_is_a_value(tmp_path):
    rows = "".join(
        f'"2026-05-19 09:30:0{i}",{n}\n' for i, n in enumerate((-2147483648, 7999, -7999))
    )
    (tmp_path / "a.dat").write_text(f'"TOA5","p"\n"TIMESTAMP","n"\n"TS","counts"\n"","Smp"\n{rows}')
    record = read_record(tmp_path / "a.dat", options=Options(time_zone="UTC"))
    assert_array_equal(record.samples, [[np.nan, 7999, np.nan]])
