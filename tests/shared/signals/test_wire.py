import json
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanwise.errors import BadInput
from spanwise.signals import wire
from spanwise.signals.types import Frame, Measurement, Reading, Record
from spanwise.signals.values import Label
from support.pictures import photo
from support.sensors import T0

TOPIC = "spanwise/bridge/deck/vibration"
GOOD = {"t": T0, "rate_hz": 100, "unit": "m/s2", "channels": {"z": [0.01, None]}}


def decoded(topic=TOPIC, **changes):
    return wire.decode(topic, json.dumps(GOOD | changes).encode(), 0).value


@pytest.mark.parametrize("t", [T0, "1768464000", "2026-01-15T08:00:00", "2026-01-15T09:00+01:00"])
def test_the_documented_block_decodes(t):
    record = decoded(t=t)
    assert (record.start, record.rate_hz, record.channels) == (T0, 100, ("z",))
    np.testing.assert_equal(record.samples, [[0.01, np.nan]])


def test_the_packed_form_is_as_documented():
    header = json.dumps(GOOD | {"channels": ["x", "z"]}).encode()
    payload = b"SPW1" + struct.pack("<I", len(header)) + header + struct.pack("<4f", 1, 2, 3, 4)
    assert wire.decode(TOPIC, payload, 0).value.samples.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("packed", [False, True])
def test_a_record_with_mixed_units_and_nan_comes_back(packed):
    sent = Record(T0, 31.21, ("z", "ε"), ("g", "um/m"), np.array([[0.5, np.nan], [1, 2]]))
    back = wire.decode(*wire.encode(Measurement("桥", "deck", sent), packed), 0)
    assert back.structure == "桥"
    np.testing.assert_equal(vars(back.value), vars(sent))


def test_readings_frames_and_labels_come_back():
    for value in (Reading(T0, 3.5, "degC"), Frame(T0, photo(0))):
        sent = Measurement("bridge", "a", value)
        assert wire.decode(*wire.encode(sent, packed=True), 0) == sent
    assert wire.decode(*wire.encode(sent), 7).value == Frame(7, photo(0))
    label = Label(task="state", label="sound", start=T0, end=T0 + 1)
    assert wire.decode(*wire.encode_label("bridge", label), 0) == ("bridge", label)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"t": T0 * 1000}, "milliseconds"),
        ({"t": "03/04/2027"}, "ISO 8601"),
        ({"rate_hz": 0}, "rate"),
        ({"unit": None}, "unit is required"),
        ({"unit": "furlong"}, "unknown unit"),
        ({"channels": {}}, "channels"),
        ({"channels": {"z": []}}, "at least one sample"),
        ({"channels": {"x": [1], "z": [1, 2]}}, "equally long"),
        ({"channels": {"a/b": [1]}}, "cannot be a name"),
        ({"topic": "spanwise/bridge/deck/sound"}, "topic"),
        ({"topic": "spanwise/bridge/deck/image"}, "neither JPEG nor PNG"),
    ],
)
def test_a_bad_message_names_its_fault(changes, reason):
    with pytest.raises(BadInput, match=reason):
        decoded(**changes)


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
)


@pytest.mark.parametrize("key", GOOD)
@given(value=ANY_JSON)
def test_any_value_gives_a_record_or_a_reason(key, value):
    try:
        assert decoded(**{key: value}).samples.ndim == 2
    except BadInput as error:
        assert len(str(error)) < 300


@pytest.mark.parametrize(
    "written", [1_768_435_200, "1768435200", "20260115", "2026-01-15T01:00+01:00"]
)
def test_a_label_and_a_block_read_a_time_alike(written):
    label = Label.model_validate({"task": "t", "label": "sound", "from": written, "to": 2e9})
    assert label.start == decoded(t=written).start == 1_768_435_200


def test_a_label_in_milliseconds_is_refused():
    label = b'{"task": "t", "label": "sound", "from": 1800000000000, "to": 1800000060000}'
    with pytest.raises(BadInput, match=r"from: .* milliseconds"):
        wire.decode("spanwise/bridge/label", label, 0)
