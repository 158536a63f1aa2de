import numpy as np
import pytest

from spanwise.signals.files import read_record


def read(tmp_path, header, *columns, notify=print):
    path = tmp_path / "a.csv"
    np.savetxt(path, np.transpose(columns), "%.3f", ",", header=header, comments="")
    return read_record(path, notify=notify)


@pytest.mark.parametrize(
    ("title", "rate_hz"), [("Time/ms", 50), ("timeMs", 50), ("minutes", 1 / 1200)]
)
def test_the_unit_of_time_may_be_part_of_its_name(tmp_path, title, rate_hz):
    record = read(tmp_path, f"{title},a", 20 * np.arange(50), np.ones(50))
    assert (record.channels, record.rate_hz) == (("a",), pytest.approx(rate_hz))


def test_an_axis_in_brackets_is_no_unit(tmp_path):
    record = read(tmp_path, "t,acc (X),acc (Y) (g)", *np.tile(np.arange(9) / 10, (3, 1)))
    assert (record.channels, record.units) == (("acc (X)", "acc (Y)"), ("", "g"))
