import pytest

from spanwise.signals.display import amount, difference, duration


@pytest.mark.parametrize(
    ("value", "unit", "sent", "text"),
    [
        (0.000552, "m", "mm", "0.552 mm"),
        (0.0007034, "rad", "deg", "0.0403 deg"),
        (25e6, "Pa", "MPa", "25 MPa"),
        (320_000, "Pa", None, "320000 Pa"),
        (20, "degC", "degF", "68 degF"),
        (1.5e-4, "m/m", "ue", "150 µε"),
        (2, "m", "kPa", "2 m"),
        (2, "widgets", "mm", "2 widgets"),
    ],
)
def test_a_value_is_written_in_the_unit_that_was_sent(value, unit, sent, text):
    assert amount(value, unit, sent) == text


def test_a_difference_of_temperatures_has_no_offset():
    assert difference(5, "degC", "degF") == "9 degF"


def test_a_duration_takes_a_unit_that_suits_its_length():
    seconds = (45, 600, 3 * 3600, 77760 * 60)
    assert list(map(duration, seconds)) == ["45 s", "10 min", "3 h", "54 days"]
