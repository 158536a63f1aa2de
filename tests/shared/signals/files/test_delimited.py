import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from spanwise.errors import BadInput
from spanwise.signals.files import Options, delimited, read_blocks, read_record, source, write_csv
from spanwise.signals.types import Record

CLEAN = "time (s),strain (µm/m),air (°C)\n0,1234.5,-0.25\n0.5,-2,3\n1,7.75,4\n1.5,8,5\n"
VALUES = [[1234.5, -2, 7.75, 8], [-0.25, 3, 4, 5]]
BODY = CLEAN.split("\n", 1)[1]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")

SAVED = {
    "clean": CLEAN.encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "windows": CLEAN.replace("\n", "\r\n").encode(),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "nul": CLEAN.replace("-0.25", "-0.25\0").encode(),
    "no last line end": CLEAN.strip().encode(),
    "decimal comma": GERMAN.encode(),
    "thousands points": GERMAN.replace("1234", "1.234").encode(),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').encode(),
    "typeset minus": CLEAN.replace("-", "−").encode(),
    "brackets": CLEAN.replace("-0.25", "(0.25)").encode(),
    "spaces": CLEAN.replace(",", ", ").encode(),
    "aligned": CLEAN.replace(",", "   ").encode(),
    "title": f"sep=,\nPier 3\nRate,2\n\n{CLEAN}".encode(),
    "units row": f"time,strain,air\ns,µm/m,°C\n{BODY}".encode(),
    "square brackets": CLEAN.replace("(", "[").replace(")", "]").encode(),
    "totals": f"{CLEAN},,\nTotal,1248.25,11.75\n,,\n".encode(),
    "trailing separator": CLEAN.replace("\n", ",\n").encode(),
    "joined files": CLEAN.replace("1,7.75", CLEAN.split("\n")[0] + "\n1,7.75").encode(),
    "cut by a power failure": f"{CLEAN}2,9".encode(),
    "remarks": CLEAN.replace("\n", ',"seen,\nok"\n').replace('"seen,\nok"', "note", 1).encode(),
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "log.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_record(path, options=Options(**options))

    return read


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(read, form):
    record = read(SAVED[form])
    assert (record.channels, record.units) == (("strain", "air"), ("µm/m", "°C"))
    assert (record.start, record.rate_hz) == (0, 2)
    assert_array_equal(record.samples, VALUES)


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp1252", "Träger"), ("utf-16", "橋"), ("gbk", "应变")]
)
def test_text_that_is_not_utf8_needs_its_encoding(read, encoding, name):
    content = f"time,{name} (°C)\n0,1.5\n1,2.5\n".encode(encoding)
    with pytest.raises(BadInput, match=r"not UTF-8.*--encoding"):
        read(content)
    record = read(content, encoding=encoding)
    assert (record.channels, record.units) == ((name,), ("°C",))


@pytest.mark.parametrize("name", ["橋 #3", "Träger", "µε", "мост", "é"])
@pytest.mark.parametrize("rows", [2, 500])
def test_valid_utf8_is_never_taken_for_another_encoding(read, name, rows):
    record = read(f"time,{name}\n" + "".join(f"{row},−1.5\n" for row in range(rows)))
    assert (record.channels, record.samples[0, 0]) == ((name,), -1.5)


@pytest.mark.parametrize("mark", ["", "NaN", "n/a", "#DIV/0!", "inf", "-9999"])
def test_marks_for_no_value_are_missing(read, mark):
    record = read(CLEAN.replace("1234.5", mark), missing=-9999)
    assert_array_equal(record.samples, [[np.nan, -2, 7.75, 8], VALUES[1]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows of numbers"),
        ("a,b\n0.1,0.2\n0.3,0.1\n", "--rate HZ"),
        (CLEAN.replace("7.75", "about 8"), "line 4, column 'strain': 'about 8'"),
        (CLEAN.replace("1234.5", "about 8"), "line 2, column 'strain': 'about 8'"),
        (CLEAN.replace("7.75", "7,75"), "line 4 has 4 cells"),
        (GERMAN.replace("7,75", "7.75"), "line 4.*',' as the decimal mark"),
        ("time,gap\n0,1.5 mm\n1,1.6 mm\n", "units in its cells"),
        ('time,load\n0,"1,234"\n1,"2,345"\n', "--decimal"),
        (
            "time,sensor,v\n" + "".join(f"{i // 2},s{i % 2},{i}.5\n" for i in range(9)),
            "--sensor-column",
        ),
        (b"\x89PNG\r\n\x1a\n\0\0\0\x81\x8d", "an image"),
        (b"\x01a\0b\x02c\0d\x03", "neither text"),
        pytest.param("1," * 600_000, "line of over", id="endless line"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(read, content, message):
    with pytest.raises(BadInput, match=message):
        read(content)


def test_counters_are_not_channels_but_a_temperature_named_t_is(read):
    record = read("Record,T,z\n7,20.5,0.5\n8,20.1,0.25\n9,20.7,1\n10,20.2,2\n", rate_hz=10)
    assert record.channels == ("T", "z")


def test_one_column_with_decimal_commas_is_not_two_columns(read):
    assert_array_equal(read("z\n0,5\n-1,25\n2,5\n", rate_hz=1).samples, [[0.5, -1.25, 2.5]])


def test_with_no_header_a_steady_first_column_is_time(read):
    record = read("0.00 5.5\n0.01 -1\n0.02 3\n0.03 2\n")
    assert (record.rate_hz, record.samples.tolist()) == (100, [[5.5, -1, 3, 2]])


def test_repeated_names_take_their_group(read):
    record = read(",pier,,deck,\ntime,x,y,x,y\n0,1,2,3,4\n1,5,3,1,2\n")
    assert record.channels == ("pier x", "pier y", "deck x", "deck y")


def test_with_no_clock_an_empty_row_is_a_missing_sample_unless_it_is_last(read):
    record = read("a,b\n1,5\n,\n7,4\n,\n,\n", rate_hz=1)
    assert_array_equal(record.samples, [[1, np.nan, 7], [5, np.nan, 4]])


def test_a_large_file_streams_and_an_error_names_its_line(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_BYTES", 5000)
    monkeypatch.setattr(delimited, "SLOW_PATH_BYTES", 300)
    rows = [f"{i / 100},{i % 7}.5" for i in range(5000)]
    rows[2500] = "25.0,−3"
    path = tmp_path / "long.csv"
    path.write_text("time,z\n\n" + "\n".join(rows), encoding="utf-8")
    blocks = list(read_blocks(path))
    expected = np.where(np.arange(5000) == 2500, -3, np.arange(5000) % 7 + 0.5)
    assert max(len(block.t) for block in blocks) < 700
    assert_array_equal(np.hstack([block.samples[0] for block in blocks]), expected)
    rows[1000], rows[4000] = "", "40.0,oops"
    path.write_text("time,z\n\n" + "\n".join(rows), encoding="utf-8")
    with pytest.raises(BadInput, match="line 4003,"):
        list(read_blocks(path))


@given(
    samples=arrays(np.float64, (2, 40), elements=st.floats(-1e9, 1e9) | st.just(np.nan)),
    rate_hz=st.sampled_from([1 / 3600, 31.25, 100, 256, 1024]),
    start=st.sampled_from([0, 12.5, 1_800_000_000.25]),
)
def test_what_is_written_reads_back(tmp_path_factory, samples, rate_hz, start):
    path = tmp_path_factory.mktemp("written") / "record.csv"
    write_csv(path, Record(start, rate_hz, ("deck, east", "=cmd(x)"), ("m/s2", ""), samples))
    record = read_record(path, options=Options(missing=np.nan))
    assert (record.channels, record.units) == (("deck, east", "=cmd(x)"), ("m/s2", ""))
    assert ",'=cmd" in path.read_text()
    assert_allclose([record.start, record.rate_hz], [start, rate_hz], rtol=1e-4)
    assert_array_equal(record.samples, samples)
